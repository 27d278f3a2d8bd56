//! Changes that no update can bring to a machine that is already installed.

use std::collections::BTreeMap;

use machinist_api::machineconfiguration::MachineConfig;
use machinist_ignition::{self as ignition, Config, FieldPath, User};
use serde_json::value::{RawValue, to_raw_value};

use crate::Problem;
use crate::provenance::Inputs;

/// Its presence makes OpenShift's node daemon skip its own checks.
const FORCE_FILE: &str = "/run/machine-config-daemon-force";

/// A section that is applied only at installation, and how to tell that two configs differ in it.
type Section = (&'static [&'static str], fn(&Config, &Config) -> bool);

const SECTIONS: [Section; 6] = [
    (&["kernelArguments"], |a, b| a.kernel_arguments != b.kernel_arguments),
    (&["passwd", "groups"], |a, b| a.passwd.groups != b.passwd.groups),
    (&["passwd", "users"], |old, new| {
        old.passwd.users != new.passwd.users && !new.passwd.users.iter().all(is_core_login)
    }),
    (&["storage", "disks"], |a, b| a.storage.disks != b.storage.disks),
    (&["storage", "filesystems"], |a, b| a.storage.filesystems != b.storage.filesystems),
    (&["storage", "raid"], |a, b| a.storage.raid != b.storage.raid),
];

/// Whether this is the user core, with keys or a password and nothing else.
fn is_core_login(user: &User) -> bool {
    let login = User {
        name: "core".to_owned(),
        password_hash: user.password_hash.clone(),
        ssh_authorized_keys: user.ssh_authorized_keys.clone(),
        ..Default::default()
    };
    *user == login && (user.password_hash.is_some() || !user.ssh_authorized_keys.is_empty())
}

/// Files are most of a render, and may always change.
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

/// What keeps `new`, merged from `inputs`, from following `current`.
pub(crate) fn changes(
    current: &MachineConfig,
    new: &Config,
    inputs: &[&MachineConfig],
) -> Vec<Problem> {
    let name = current.metadata.name.as_deref().unwrap_or_default();
    let message = format!("differs from {name}, but cannot change on installed machines");
    let mut problems = Vec::new();
    // A section that was removed has no input to name.
    let mut report = |problem: Problem, culprits: Vec<&MachineConfig>| {
        problems.extend(culprits.iter().map(|input| problem.clone().of(input)));
        problems.extend(culprits.is_empty().then_some(problem));
    };

    let with_fips: Vec<_> = inputs.iter().copied().filter(|input| input.spec.fips).collect();
    if current.spec.fips == with_fips.is_empty() {
        report(Problem::in_spec("fips", &message), with_fips);
    }

    let parsed = std::cell::LazyCell::new(|| Inputs::new(inputs));
    let unset = Config::default();
    // A current render that cannot be read must not stand in the way of a good one.
    let old = current.spec.config.as_ref().and_then(|raw| read_without_files(raw.get()));
    for (keys, differs) in SECTIONS {
        if old.as_ref().is_some_and(|old| differs(old, new)) {
            let path = FieldPath(keys.iter().map(|&key| key.into()).collect());
            let culprits = parsed.0.iter().filter(|(_, input)| differs(&unset, &input.config));
            let problem = Problem::in_config(ignition::Problem { path, message: message.clone() });
            report(problem, culprits.map(|(input, _)| *input).collect());
        }
    }

    if let Some(index) = new.storage.files.iter().position(|file| file.path == FORCE_FILE) {
        let path = FieldPath::default().join("storage").join("files").join(index).join("path");
        let message = format!("{FORCE_FILE} is reserved for the node's own use");
        problems.push(parsed.attribute(new, ignition::Problem { path, message }));
    }
    problems
}
