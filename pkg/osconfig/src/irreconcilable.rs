//! Changes that no update can bring to a machine that is already installed.

use std::collections::{BTreeMap, HashMap};

use machinist_api::machineconfiguration::MachineConfig;
use machinist_ignition::{self as ignition, Config, FieldPath, Passwd, User};
use serde_json::value::{RawValue, to_raw_value};

use crate::Diagnostic;
use crate::provenance::Inputs;

/// Its presence makes OpenShift's node daemon skip its own checks.
const FORCE_FILE: &str = "/run/machine-config-daemon-force";

/// A section that is applied only at installation, and how to tell that two configs differ in it.
type Section = (&'static [&'static str], fn(&Config, &Config) -> bool);

const SECTIONS: [Section; 4] = [
    (&["kernelArguments"], |a, b| a.kernel_arguments != b.kernel_arguments),
    (&["storage", "disks"], |a, b| a.storage.disks != b.storage.disks),
    (&["storage", "filesystems"], |a, b| a.storage.filesystems != b.storage.filesystems),
    (&["storage", "raid"], |a, b| a.storage.raid != b.storage.raid),
];

/// Hosts make accounts with `systemd-sysusers`, which adds users, groups and members, and never
/// changes or removes one.
fn account_changes(old: &Passwd, new: &Passwd, current: &str) -> Vec<ignition::FieldError> {
    let mut problems = Vec::new();
    let mut refuse = |list: &'static str, index: usize, field: &'static str, message: String| {
        let path = FieldPath::default().join("passwd").join(list).join(index).join(field);
        problems.push(ignition::FieldError { path, message });
    };
    let cannot_change = |kind: &str, name: &str| {
        format!(
            "differs from {current}, but systemd-sysusers cannot change the {kind} {name} on hosts \
             that have it; add a {kind} with another name or, if no host has this one yet, delete \
             {current}"
        )
    };
    let old_users = || old.users.iter().filter(|user| user.should_exist != Some(false));
    let by_name: HashMap<_, _> = old_users().map(|user| (&user.name, user)).collect();
    let by_uid: HashMap<_, _> = old_users().filter_map(|it| Some((it.uid?, &it.name))).collect();
    for (index, user) in new.users.iter().enumerate() {
        if user.should_exist == Some(false) {
            continue;
        }
        let Some(before) = by_name.get(&user.name) else {
            if let Some(holder) = user.uid.and_then(|uid| by_uid.get(&uid)) {
                refuse("users", index, "uid", format!("hosts keep it for the user {holder}"));
            }
            continue;
        };
        for field in changed_fields(before, user) {
            refuse("users", index, field, cannot_change("user", &user.name));
        }
        if let Some(left) = before.groups.iter().find(|group| !user.groups.contains(group)) {
            let message = format!(
                "lacks {left}, which {current} has, but systemd-sysusers cannot take a user out \
                 of a group; to end the access of {}, remove the user or its keys",
                user.name
            );
            refuse("users", index, "groups", message);
        }
    }
    let old_groups = || old.groups.iter().filter(|group| group.should_exist != Some(false));
    let by_name: HashMap<_, _> = old_groups().map(|group| (&group.name, group)).collect();
    let by_gid: HashMap<_, _> = old_groups().filter_map(|it| Some((it.gid?, &it.name))).collect();
    for (index, group) in new.groups.iter().enumerate() {
        match by_name.get(&group.name) {
            _ if group.should_exist == Some(false) => {}
            Some(before) if before.gid != group.gid => {
                refuse("groups", index, "gid", cannot_change("group", &group.name));
            }
            Some(before) if is_set(before.system) != is_set(group.system) => {
                refuse("groups", index, "system", cannot_change("group", &group.name));
            }
            Some(_) => {}
            None => {
                if let Some(holder) = group.gid.and_then(|gid| by_gid.get(&gid)) {
                    refuse("groups", index, "gid", format!("hosts keep it for the group {holder}"));
                }
            }
        }
    }
    problems
}

/// The fields that differ, of those that are fixed when a user is made.
fn changed_fields(old: &User, new: &User) -> impl Iterator<Item = &'static str> {
    let differs = |a: &Option<String>, b: &Option<String>| {
        a.as_deref().unwrap_or_default() != b.as_deref().unwrap_or_default()
    };
    let fields = [
        ("uid", old.uid != new.uid),
        ("primaryGroup", differs(&old.primary_group, &new.primary_group)),
        ("homeDir", differs(&old.home_dir, &new.home_dir)),
        ("shell", differs(&old.shell, &new.shell)),
        ("gecos", differs(&old.gecos, &new.gecos)),
        ("system", is_set(old.system) != is_set(new.system)),
        ("noUserGroup", is_set(old.no_user_group) != is_set(new.no_user_group)),
    ];
    fields.into_iter().filter(|(_, differs)| *differs).map(|(field, _)| field)
}

fn is_set(flag: Option<bool>) -> bool {
    flag == Some(true)
}

/// Parses a config without its files, which are most of a render and may always change.
fn read_without_files(json: &str) -> Option<Config> {
    let members = |json| serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok();
    let without_files;
    let mut config = members(json)?;
    if let Some(mut storage) = config.get("storage").and_then(|storage| members(storage.get())) {
        storage.remove("files");
        without_files = to_raw_value(&storage).ok()?;
        config.insert("storage".into(), &without_files);
    }
    ignition::parse_unchecked(&serde_json::to_string(&config).ok()?)
}

/// Why the render controller would not let the render `new`, merged from `inputs`, follow `current`.
pub fn refused_changes(
    current: &MachineConfig,
    new: &MachineConfig,
    inputs: &[&MachineConfig],
) -> Vec<Diagnostic> {
    let config = new.spec.config.as_ref().and_then(|raw| ignition::parse_unchecked(raw.get()));
    changes(current, &config.unwrap_or_default(), inputs)
}

/// The changes from `current` to `new` that installed machines cannot follow. `new` was merged from
/// `inputs`.
pub(crate) fn changes(
    current: &MachineConfig,
    new: &Config,
    inputs: &[&MachineConfig],
) -> Vec<Diagnostic> {
    let name = current.metadata.name.as_deref().unwrap_or_default();
    let message = format!("differs from {name}, but cannot change on installed machines");
    let mut problems = Vec::new();
    // A section that was removed has no input to name.
    let mut report = |problem: Diagnostic, culprits: Vec<&MachineConfig>| {
        problems.extend(culprits.iter().map(|input| problem.clone().of(input)));
        problems.extend(culprits.is_empty().then_some(problem));
    };

    let with_fips: Vec<_> = inputs.iter().copied().filter(|input| input.spec.fips).collect();
    if current.spec.fips == with_fips.is_empty() {
        report(Diagnostic::in_spec("fips", &message), with_fips);
    }

    let parsed = std::cell::LazyCell::new(|| Inputs::new(inputs));
    let unset = Config::default();
    // A current render that cannot be read must not stand in the way of a good one.
    let old = current.spec.config.as_ref().and_then(|raw| read_without_files(raw.get()));
    for (keys, differs) in SECTIONS {
        if old.as_ref().is_some_and(|old| differs(old, new)) {
            let path = FieldPath(keys.iter().map(|&key| key.into()).collect());
            let culprits = parsed.0.iter().filter(|(_, input)| differs(&unset, &input.config));
            let problem =
                Diagnostic::in_config(ignition::FieldError { path, message: message.clone() });
            report(problem, culprits.map(|(input, _)| *input).collect());
        }
    }

    if let Some(old) = &old {
        let changes = account_changes(&old.passwd, &new.passwd, name);
        problems.extend(changes.into_iter().map(|problem| parsed.attribute_account(new, problem)));
    }

    if let Some(index) = new.storage.files.iter().position(|file| file.path == FORCE_FILE) {
        let path = FieldPath::default().join("storage").join("files").join(index).join("path");
        let message = format!("{FORCE_FILE} is reserved for the node's own use");
        problems.push(parsed.attribute(new, ignition::FieldError { path, message }));
    }
    problems
}
