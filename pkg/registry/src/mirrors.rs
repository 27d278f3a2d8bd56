//! `registries.conf`: where an image may be pulled from, as containers-registries.conf(5) defines it.

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;

use crate::{Error, Reference, Result};

const MAX_BYTES: usize = 1 << 20;

/// The `[[registry]]` tables of a `registries.conf` and its drop-ins. The default has none.
///
/// ```
/// # use machinist_registry::RegistriesConf;
/// let conf = RegistriesConf::parse(b"[[registry]]\nprefix = 'quay.io'\nlocation = 'r.example/quay'")?;
/// let sources = conf.sources(&"quay.io/os/base:42".parse()?)?;
/// assert_eq!(sources[0].reference.to_string(), "r.example/quay/os/base:42");
/// # Ok::<(), machinist_registry::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RegistriesConf {
    by_prefix: Arc<BTreeMap<String, Table>>,
}

/// One place to pull an image from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullSource {
    /// The image's name in that place.
    pub reference: Reference,
    /// Whether plain HTTP is allowed.
    pub insecure: bool,
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    registry: Vec<Table>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Table {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror_by_digest_only: bool,
    mirror: Vec<Mirror>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mirror {
    location: String,
    #[serde(default)]
    insecure: bool,
    #[serde(default)]
    pull_from_mirror: Pulls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Pulls {
    #[default]
    #[serde(alias = "")]
    All,
    DigestOnly,
    TagOnly,
}

impl RegistriesConf {
    /// The system's file. Its drop-ins are the `*.conf` files in this path with `.d` appended.
    pub const SYSTEM_PATH: &str = "/etc/containers/registries.conf";

    /// Reads one file's contents. Settings that concern no mirror are ignored.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_BYTES {
            return Err(Error::invalid(format!("larger than {} MiB", MAX_BYTES >> 20)));
        }
        let file: File = toml::from_slice(bytes).map_err(|error| {
            let before = bytes.iter().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| **byte == b'\n').count();
            Error::invalid(format!("line {line}: {:.200}", error.message()))
        })?;
        let mut by_prefix = BTreeMap::new();
        for (position, table) in file.registry.into_iter().enumerate() {
            let name = format!("[[registry]] number {}", position + 1);
            let table = table.checked().map_err(|error| error.context(name))?;
            by_prefix.entry(table.prefix.clone()).or_insert(table);
        }
        Ok(Self { by_prefix: Arc::new(by_prefix) })
    }

    /// Whether a machine's file at `path` is its `registries.conf` or a drop-in of it.
    pub fn is_system_file(path: &str) -> bool {
        let drop_in = |rest: &str| {
            rest.strip_prefix(".d/")
                .is_some_and(|name| name.ends_with(".conf") && !name.contains('/'))
        };
        path.strip_prefix(Self::SYSTEM_PATH).is_some_and(|rest| rest.is_empty() || drop_in(rest))
    }

    /// Reads `registries.conf` and its drop-ins from a machine's files, given by path and contents.
    pub fn from_system_files(files: &[(String, Vec<u8>)]) -> Result<Self> {
        // The main file sorts first, since its path is a prefix of each drop-in's.
        let mut files = Vec::from_iter(files.iter().filter(|(path, _)| Self::is_system_file(path)));
        files.sort_unstable();
        let mut conf = Self::default();
        for (path, contents) in files {
            conf.merge(&Self::parse(contents).map_err(|error| error.context(path))?);
        }
        Ok(conf)
    }

    /// Reads one file, without drop-ins. This blocks.
    pub fn from_file(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(Error::invalid);
        bytes.and_then(|bytes| Self::parse(&bytes)).map_err(|error| error.context(path.display()))
    }

    /// Reads the user's files, or else the system's, as Podman does. This blocks.
    pub fn from_environment() -> Result<Self> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(chosen) = variable("CONTAINERS_REGISTRIES_CONF") {
            return Self::from_file(&chosen);
        }
        let own = variable("HOME").map(|home| home.join(".config/containers/registries.conf"));
        Self::from_files(Path::new(Self::SYSTEM_PATH), own.as_deref())
    }

    fn from_files(system: &Path, own: Option<&Path>) -> Result<Self> {
        let system = (!own.is_some_and(Path::exists)).then_some(system);
        let mut conf = Self::default();
        for main in system.into_iter().chain(own) {
            let folder = main.with_added_extension("d");
            let drop_ins = drop_ins(&folder)
                .map_err(|error| Error::invalid(error).context(folder.display()))?;
            for path in [main.to_owned()].iter().chain(&drop_ins).filter(|path| path.is_file()) {
                conf.merge(&Self::from_file(path)?);
            }
        }
        Ok(conf)
    }

    /// Adds the tables of a drop-in, which replace those with the same prefix.
    pub fn merge(&mut self, drop_in: &Self) {
        Arc::make_mut(&mut self.by_prefix).extend(BTreeMap::clone(&drop_in.by_prefix));
    }

    /// The places to try, in order: the mirrors, then the registry itself. Blocked places are left
    /// out, and it is an error if none remains.
    pub fn sources(&self, image: &Reference) -> Result<Vec<PullSource>> {
        let Some((table, matched)) = self.table(image) else {
            return Ok(vec![PullSource { reference: image.clone(), insecure: false }]);
        };
        let by_digest = image.digest().is_some();
        let mirrors = table.mirror.iter().filter(|mirror| match mirror.pull_from_mirror {
            Pulls::All => by_digest || !table.mirror_by_digest_only,
            Pulls::DigestOnly => by_digest,
            Pulls::TagOnly => !by_digest,
        });
        let places = mirrors.map(|mirror| (&mirror.location, mirror.insecure));
        let name = image.to_string();
        let mut sources = Vec::new();
        for (location, insecure) in places.chain([(&table.location, table.insecure)]) {
            let reference = match location.as_str() {
                "" => image.clone(),
                _ => relocated(location, &name[matched..])?,
            };
            if !self.table(&reference).is_some_and(|(table, _)| table.blocked) {
                sources.push(PullSource { reference, insecure });
            }
        }
        if sources.is_empty() {
            let prefix = &table.prefix;
            return Err(Error::refused(format!(
                "registries.conf blocks {prefix}, and has no mirror for {image}"
            )));
        }
        Ok(sources)
    }

    /// The table with the longest matching prefix, and the length of the name's matched part.
    fn table(&self, image: &Reference) -> Option<(&Table, usize)> {
        let name = image.to_string();
        let host = image.registry().split(':').next().unwrap_or_default();
        let matching = self.by_prefix.iter().filter_map(|(prefix, table)| {
            let matched = match prefix.strip_prefix('*') {
                Some(domain) => host.ends_with(domain).then_some(host.len()),
                None => {
                    let rest = name.strip_prefix(prefix)?;
                    (rest.is_empty() || rest.starts_with([':', '/', '@'])).then_some(prefix.len())
                }
            };
            Some((table, matched?))
        });
        matching.min_by_key(|(table, _)| std::cmp::Reverse(table.prefix.len()))
    }
}

impl Table {
    fn checked(mut self) -> Result<Self> {
        let locations = self.mirror.iter_mut().map(|mirror| &mut mirror.location);
        for name in locations.chain([&mut self.prefix, &mut self.location]) {
            if name.contains("://") {
                return Err(Error::invalid("write prefix and location without a scheme"));
            }
            name.truncate(name.trim_end_matches('/').len());
        }
        if self.prefix.is_empty() {
            self.prefix.clone_from(&self.location);
        }
        let is_wildcard = self.prefix.starts_with('*');
        if is_wildcard && (!self.prefix.starts_with("*.") || self.prefix.contains(['/', ':', '@']))
        {
            return Err(Error::invalid("a prefix with a wildcard has the form *.example.com"));
        }
        if self.location.is_empty() && !is_wildcard {
            return Err(Error::invalid("location is missing"));
        }
        if self.mirror.iter().any(|mirror| mirror.location.is_empty()) {
            return Err(Error::invalid("a mirror's location is empty"));
        }
        Ok(self)
    }
}

fn relocated(location: &str, rest: &str) -> Result<Reference> {
    let name = format!("{location}{rest}");
    let reference: Reference =
        name.parse().map_err(|error: Error| error.context("registries.conf"))?;
    // Without this, a location such as `mirror` would name a stranger's account on Docker Hub.
    if !name.split_once('/').is_some_and(|(host, _)| crate::reference::looks_like_host(host)) {
        return Err(Error::invalid(format!(
            "registries.conf: {name} does not begin with a host name that has a dot or a port"
        )));
    }
    Ok(reference)
}

fn drop_ins(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "conf"));
    paths.sort_unstable();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Digest;

    const CONF: &str = r#"
unqualified-search-registries = ["docker.io"]
[aliases]
fedora = "registry.fedoraproject.org/fedora"

[[registry]]
location = "a.example"
mirror = [
  {location = "all.example/a/", insecure = true},
  {location = "digests.example", pull-from-mirror = "digest-only"},
  {location = "tags.example", pull-from-mirror = "tag-only"},
  {location = "blocked.example"},
]
[[registry]]
prefix = "a.example/team"
location = "moved.example/x"
[[registry]]
prefix = "a.example/team"
location = "second.example"
[[registry]]
prefix = ""
location = "blocked.example"
blocked = true
mirror-by-digest-only = true
[[registry.mirror]]
location = "m.example"
[[registry]]
prefix = "*.wild.example"
[[registry.mirror]]
location = "m.example/wild"
[[registry]]
prefix = "docker.io/library"
location = "hub.example"
[[registry]]
prefix = "slip.example"
location = "mirror"
"#;

    fn sources(conf: &RegistriesConf, image: &str) -> String {
        let digest = format!("@{}", Digest::of(b""));
        let show = |source: &PullSource| {
            format!("{}{}", source.reference, if source.insecure { "!" } else { "" })
        };
        match conf.sources(&image.replace('@', &digest).parse().unwrap()) {
            Ok(sources) => Vec::from_iter(sources.iter().map(show)).join(" ").replace(&digest, "@"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_longest_prefix_gives_the_sources() {
        let saved_on_windows = format!("\u{feff}{}", CONF.replace('\n', "\r\n"));
        let conf = RegistriesConf::parse(CONF.as_bytes()).unwrap();
        assert_eq!(RegistriesConf::parse(saved_on_windows.as_bytes()).unwrap(), conf);
        for (image, expected) in [
            ("a.example/os:1", "all.example/a/os:1! tags.example/os:1 a.example/os:1"),
            ("a.example/os@", "all.example/a/os@! digests.example/os@ a.example/os@"),
            ("a.example/team/os:1", "moved.example/x/os:1"),
            ("a.example/team:1", "moved.example/x:1"),
            ("a.example/teams", "all.example/a/teams! tags.example/teams a.example/teams"),
            ("a.example.org/os", "a.example.org/os"),
            ("blocked.example/os@", "m.example/os@"),
            (
                "blocked.example/os:1",
                "registries.conf blocks blocked.example, and has no mirror for blocked.example/os:1",
            ),
            ("x.y.wild.example/os", "m.example/wild/os x.y.wild.example/os"),
            ("wild.example/os", "wild.example/os"),
            ("fedora:42", "hub.example/fedora:42"),
            (
                "slip.example/os",
                "registries.conf: mirror/os does not begin with a host name that has a dot or a port",
            ),
        ] {
            assert_eq!(sources(&conf, image), expected, "{image}");
        }
    }

    #[test]
    fn a_slip_is_named_and_placed() {
        for (text, cause) in [
            ("[[registry]]\nlocation = a.example", "line 2"),
            ("[[registry]]\nlocation = 'a.example'\ninsecure = 'true'", "line 3"),
            ("[[registry]]\nprefix = 'a.example'", "number 1: location is missing"),
            ("[[registry]]\nlocation = 'https://a.example'", "without a scheme"),
            ("[[registry]]\nprefix = '*.example/os'", "*.example.com"),
            ("[[registry]]\nlocation = 'a.example'\n[[registry.mirror]]", "`location`"),
            (&format!("a = {}", "[".repeat(100_000)), "line 1"),
            (&" ".repeat(2 << 20), "larger than 1 MiB"),
        ] {
            let error = RegistriesConf::parse(text.as_bytes()).unwrap_err();
            assert!(error.is_permanent() && error.to_string().contains(cause), "{cause}: {error}");
        }
    }

    #[test]
    fn a_machines_drop_ins_follow_its_main_file() {
        let files = [(".d/1.conf", "drop"), ("", "main"), (".d/x/2.conf", "deep"), (".bak", "old")]
            .map(|(suffix, location)| {
                let table = format!("[[registry]]\nprefix = 'a.x'\nlocation = '{location}.x'");
                (format!("{}{suffix}", RegistriesConf::SYSTEM_PATH), table.into())
            });
        assert_eq!(
            sources(&RegistriesConf::from_system_files(&files).unwrap(), "a.x/os"),
            "drop.x/os"
        );
    }

    #[test]
    fn later_drop_ins_win_and_the_users_file_hides_the_systems() {
        let folder = tempfile::tempdir().unwrap();
        let [system, own] = ["system.conf", "own.conf"].map(|name| folder.path().join(name));
        let write = |file: &str, prefix: &str, location: &str| {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let table = format!("[[registry]]\nprefix = '{prefix}.x'\nlocation = '{location}.x'");
            fs::write(path, table).unwrap();
        };
        let read = || {
            let conf = RegistriesConf::from_files(&system, Some(&own)).unwrap();
            ["a.x/os", "b.x/os"].map(|image| sources(&conf, image))
        };
        assert_eq!(read(), ["a.x/os", "b.x/os"]);
        write("system.conf", "a", "main");
        write("system.conf.d/20.conf", "b", "late");
        write("system.conf.d/10.conf", "b", "early");
        write("system.conf.d/30.conf.bak", "b", "backup");
        assert_eq!(read(), ["main.x/os", "late.x/os"]);
        write("own.conf.d/00.conf", "b", "own");
        assert_eq!(read(), ["main.x/os", "own.x/os"]);
        write("own.conf", "c", "c");
        assert_eq!(read(), ["a.x/os", "own.x/os"]);
    }
}
