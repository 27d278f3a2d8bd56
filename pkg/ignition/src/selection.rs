//! Picks the files and units of a config by their paths.

use std::collections::BTreeMap;

use glob::{MatchOptions, Pattern};
use serde_json::{Value, json};

use crate::{Config, Group, Owner, Unit, User};

const UNIT_DIRECTORY: &str = "/etc/systemd/system";

/// Some or all of the paths that a config writes. A unit has its path in `/etc/systemd/system`.
///
/// ```
/// let selection = machinist_ignition::Selection::new(["/etc/pki/**", "/etc/*.conf"])?;
/// assert!(selection.contains("/etc/pki/tls/ca.pem") && selection.contains("/etc/a.conf"));
/// assert!(!selection.contains("/etc/ssh/a.conf"));
/// # Ok::<(), machinist_ignition::InvalidGlob>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// `None` selects everything.
    patterns: Option<Vec<Pattern>>,
}

/// A glob that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{glob:?} is not a valid glob: {cause}")]
pub struct InvalidGlob {
    glob: String,
    cause: &'static str,
}

impl Selection {
    /// Selects every path.
    pub const ALL: Self = Self { patterns: None };

    /// Selects the paths that match a glob. `*` stays within one component, and `**` crosses any
    /// number of them. A path with no wildcard also selects all that is below it.
    pub fn new<'a>(globs: impl IntoIterator<Item = &'a str>) -> Result<Self, InvalidGlob> {
        let mut patterns = Vec::new();
        for glob in globs {
            let invalid = |cause| InvalidGlob { glob: glob.to_owned(), cause };
            // Read literally, these would silently select nothing.
            if glob.contains('{') {
                return Err(invalid("braces are not expanded; list each path"));
            }
            let mut forms = vec![glob.to_owned()];
            if let Some(directory) = glob.strip_suffix("/**") {
                forms.push(directory.to_owned());
            } else if !glob.contains(['*', '?', '[']) {
                forms.push(format!("{glob}/**"));
            }
            for form in forms {
                patterns.push(Pattern::new(&form).map_err(|error| invalid(error.msg))?);
            }
        }
        Ok(Self { patterns: Some(patterns) })
    }

    /// Whether the path is selected.
    pub fn contains(&self, path: &str) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = |pattern: &Pattern| pattern.matches_with(path, options);
        self.patterns.as_ref().is_none_or(|patterns| patterns.iter().any(matches))
    }

    /// The selected files, directories, links, units and drop-ins, and the IDs of their owners.
    /// Nothing else of the config is kept: no SSH key, no disk, no kernel argument.
    pub fn apply(&self, config: &Config) -> Config {
        let mut selected = Config::default();
        selected.ignition.version.clone_from(&config.ignition.version);
        let (all, storage) = (&config.storage, &mut selected.storage);
        storage.files = self.pick(&all.files, |file| file.path.clone());
        storage.directories = self.pick(&all.directories, |directory| directory.path.clone());
        storage.links = self.pick(&all.links, |link| link.path.clone());
        selected.systemd.units = config.systemd.units.iter().filter_map(|u| self.unit(u)).collect();

        let owners = (storage.files.iter().map(|it| (&it.user, &it.group)))
            .chain(storage.directories.iter().map(|it| (&it.user, &it.group)))
            .chain(storage.links.iter().map(|it| (&it.user, &it.group)));
        let owners: Vec<&Owner> = owners.flat_map(|(user, group)| [user, group]).collect();
        // A user's own group has the user's name.
        let owns = |name: &String| owners.iter().any(|owner| owner.name.as_ref() == Some(name));
        let users = config.passwd.users.iter().filter(|user| owns(&user.name));
        selected.passwd.users = users
            .map(|user| User { name: user.name.clone(), uid: user.uid, ..User::default() })
            .collect();
        let groups = config.passwd.groups.iter().filter(|group| owns(&group.name));
        selected.passwd.groups = groups
            .map(|group| Group { name: group.name.clone(), gid: group.gid, ..Group::default() })
            .collect();
        selected
    }

    fn pick<T: Clone>(&self, entries: &[T], path: impl Fn(&T) -> String) -> Vec<T> {
        entries.iter().filter(|entry| self.contains(&path(entry))).cloned().collect()
    }

    fn unit(&self, unit: &Unit) -> Option<Unit> {
        let dropins = self.pick(&unit.dropins, |dropin| dropin_path(unit, &dropin.name));
        if self.contains(&unit_path(unit)) {
            return Some(Unit { dropins, ..unit.clone() });
        }
        (!dropins.is_empty()).then(|| Unit { name: unit.name.clone(), dropins, ..Unit::default() })
    }
}

fn unit_path(unit: &Unit) -> String {
    format!("{UNIT_DIRECTORY}/{}", unit.name)
}

fn dropin_path(unit: &Unit, name: &str) -> String {
    format!("{}.d/{name}", unit_path(unit))
}

impl Config {
    /// What the config says about each path, user and group. Two configs that differ only in the
    /// order of their lists give the same map.
    pub fn entries(&self) -> BTreeMap<String, Value> {
        let mut entries = BTreeMap::new();
        let (storage, passwd) = (&self.storage, &self.passwd);
        // A file with no source and a directory would otherwise look alike.
        let mut add = |name: String, kind: &str, entry: Value| {
            entries.insert(name, json!([kind, entry]));
        };
        storage.files.iter().for_each(|it| add(it.path.clone(), "file", json!(it)));
        for directory in &storage.directories {
            // The same mode gives another directory when its special bits count.
            let is_special = self.keeps_special_mode_bits()
                && directory.mode.is_some_and(|mode| mode & crate::SPECIAL_MODE_BITS != 0);
            let kind = if is_special { "special directory" } else { "directory" };
            add(directory.path.clone(), kind, json!(directory));
        }
        storage.links.iter().for_each(|it| add(it.path.clone(), "link", json!(it)));
        passwd.users.iter().for_each(|it| add(format!("user {}", it.name), "user", json!(it)));
        passwd.groups.iter().for_each(|it| add(format!("group {}", it.name), "group", json!(it)));

        // A unit and a file may have the same path, so neither replaces the other.
        let mut extend = |path: String, entry: Value| {
            let earlier = entries.remove(&path);
            entries.insert(path, json!(["unit", entry, earlier]));
        };
        for unit in &self.systemd.units {
            if unit.contents.is_some() || unit.enabled.is_some() || unit.mask.is_some() {
                extend(unit_path(unit), json!([unit.contents, unit.enabled, unit.mask]));
            }
            unit.dropins.iter().for_each(|it| extend(dropin_path(unit, &it.name), json!(it)));
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_select_what_a_shell_would() {
        for (glob, path, expected) in [
            ("/etc/pki/**", "/etc/pki/a/b/.c", true),
            ("/etc/pki/**", "/etc/pki", true),
            ("/etc/pki/**", "/etc/pkix/a", false),
            ("/etc/pki/*", "/etc/pki/.a", true),
            ("/etc/pki/*", "/etc/pki/a/b", false),
            ("/etc/pki", "/etc/pki/a/b", true),
            ("/etc/pki", "/etc/pkix", false),
            ("/**/*.crt", "/a.crt", true),
            ("/**", "/etc/motd", true),
            ("/etc/[a-m]ot?", "/etc/motd", true),
            ("/etc/MOTD", "/etc/motd", false),
        ] {
            assert_eq!(Selection::new([glob]).unwrap().contains(path), expected, "{glob} {path}");
        }
        assert!(!Selection::new([]).unwrap().contains("/etc/motd"));
        for glob in ["/etc/[a", "/etc/**.crt", "/etc/{a,b}"] {
            assert!(Selection::new([glob]).unwrap_err().to_string().contains(glob));
        }
    }

    #[test]
    fn a_selection_keeps_its_entries_and_their_owners_but_no_key() {
        let config = json!({
            "ignition": {"version": "3.5.0"},
            "kernelArguments": {"shouldExist": ["quiet"]},
            "passwd": {"users": [
                {"name": "svc", "uid": 1234, "sshAuthorizedKeys": ["KEY"]},
                {"name": "core", "sshAuthorizedKeys": ["KEY"]},
            ]},
            "storage": {
                "files": [{"path": "/etc/a", "user": {"name": "svc"}}, {"path": "/etc/b"}],
                "directories": [{"path": "/etc/d"}],
                "links": [{"path": "/etc/l", "target": "a"}],
            },
            "systemd": {"units": [
                {"name": "u.service", "enabled": true, "dropins": [{"name": "1.conf", "contents": ""}]},
            ]},
        });
        let config = crate::parse_value(config).unwrap().config;
        let names = |selection: Selection| {
            let selected = selection.apply(&config);
            assert!(!json!(selected).to_string().contains("KEY"));
            assert_eq!(selected.kernel_arguments, Default::default());
            Vec::from_iter(selected.entries().into_keys()).join(" ").replace(UNIT_DIRECTORY, "")
        };
        let everything = "/etc/a /etc/b /etc/d /etc/l /u.service /u.service.d/1.conf user svc";
        assert_eq!(names(Selection::ALL), everything);
        for (glob, expected) in [
            ("/etc/[bd]", "/etc/b /etc/d"),
            ("/etc/a", "/etc/a user svc"),
            ("/etc/systemd/system/*", "/u.service"),
            ("/etc/systemd/system/*.d/*", "/u.service.d/1.conf"),
        ] {
            assert_eq!(names(Selection::new([glob]).unwrap()), expected);
        }
    }
}
