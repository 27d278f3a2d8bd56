//! Finds a config's errors and warnings by the steps that write its layer, and packs nothing.

use std::collections::BTreeSet;
use std::path::Path;

use machinist_ignition::{Config, Resource, Storage};

use crate::index::{BaseFile, Filesystem};
use crate::install::CONFIG_DIRECTORY;
use crate::tree::Tree;
use crate::{Effect, Inputs, Remark, Stage, Subject, Supplied, apply};

/// Each error costs one more pass over the config.
const MAX_ERRORS: usize = 20;

/// The result of [`check`].
pub enum CheckOutcome {
    /// What [`write`](crate::write) would refuse or warn of.
    Checked(BTreeSet<Remark>),
    /// The contents of these files are needed. Add them to the [`Supplied`] and try again.
    Needs(Vec<BaseFile>),
}

/// Applies `inputs` as [`write`](crate::write) does, but goes on after an error where it can.
/// A remote source that is not supplied counts as empty.
pub fn check(filesystem: &Filesystem, inputs: &Inputs, supplied: &Supplied) -> CheckOutcome {
    let (mut config, mut arguments) = (inputs.config.clone(), inputs.kernel_arguments.to_vec());
    empty_unfetched(&mut config, supplied);
    let mut remarks = BTreeSet::new();
    loop {
        let mut tree = Tree::new(filesystem, inputs.stage, supplied);
        let rest = Inputs { config: &config, kernel_arguments: &arguments, ..*inputs };
        let applied = apply(&mut tree, &rest, supplied);
        let needs = tree.take_needs();
        if !needs.is_empty() {
            return CheckOutcome::Needs(needs);
        }
        if let Err(error) = applied {
            let subject = declared(&tree, &config.storage, error.subject()).swap_remove(0);
            // A known base would go on to refuse the files of an account that is removed here.
            let may_remove = matches!(inputs.stage, Stage::Incomplete)
                || !matches!(subject, Subject::Account { .. });
            let goes_on = may_remove && remove(&subject, &mut config, &mut arguments);
            // A position in the merged list is not the position in the user's file.
            let message =
                if subject.kernel_argument().is_some() { error.cause } else { error.to_string() };
            let is_new = remarks.insert(Remark { message, effect: Effect::Refused, subject });
            if goes_on && is_new && remarks.len() < MAX_ERRORS {
                continue;
            }
        }
        for warning in tree.take_remarks() {
            let subjects = declared(&tree, &config.storage, warning.subject.clone());
            remarks
                .extend(subjects.into_iter().map(|subject| Remark { subject, ..warning.clone() }));
        }
        return CheckOutcome::Checked(remarks);
    }
}

pub(crate) fn empty_unfetched(config: &mut Config, supplied: &Supplied) {
    let mut unknown = BTreeSet::new();
    for file in &mut config.storage.files {
        for part in std::iter::once(&mut file.contents).chain(&mut file.append) {
            if part.remote().is_some_and(|url| supplied.remote(url, part).is_none()) {
                *part = Resource { source: Some(String::new()), ..Resource::default() };
                unknown.extend(file.path.rsplit('/').next().map(str::to_owned));
            }
        }
    }
    // An empty unit would count as masked.
    for unit in config.systemd.units.iter_mut().filter(|unit| unknown.contains(&unit.name)) {
        unit.enabled = None;
    }
}

/// Turns a place in the image into the entries of the config that lead there or below it, or into
/// the unit that it belongs to. The result is never empty.
fn declared(tree: &Tree, storage: &Storage, subject: Subject) -> Vec<Subject> {
    let Subject::Path(place) = &subject else { return vec![subject] };
    let paths = || {
        let files = storage.files.iter().map(|file| &file.path);
        let directories = storage.directories.iter().map(|directory| &directory.path);
        files.chain(directories).chain(storage.links.iter().map(|link| &link.path))
    };
    if paths().any(|path| path == place) {
        return vec![subject];
    }
    let leads_there = |path: &&String| tree.resolve(path).is_ok_and(|it| it.starts_with(place));
    let entries: Vec<_> = paths().filter(leads_there).map(Subject::path).collect();
    if !entries.is_empty() {
        return entries;
    }
    let name = Path::new(place).strip_prefix(CONFIG_DIRECTORY).ok().and_then(|it| it.iter().next());
    let unit = name.map(|name| Subject::unit(name.to_string_lossy().trim_end_matches(".d")));
    vec![unit.unwrap_or(subject)]
}

/// Takes a refused part out, and says whether that was possible.
fn remove(subject: &Subject, config: &mut Config, arguments: &mut [String]) -> bool {
    fn remove_from<T>(list: &mut Vec<T>, is_refused: impl Fn(&T) -> bool) -> bool {
        list.iter().position(is_refused).map(|position| list.remove(position)).is_some()
    }
    let Config { storage, systemd, passwd, .. } = config;
    match subject {
        Subject::Path(path) => {
            remove_from(&mut storage.files, |it| it.path == *path)
                || remove_from(&mut storage.directories, |it| it.path == *path)
                || remove_from(&mut storage.links, |it| it.path == *path)
        }
        Subject::Unit(name) => remove_from(&mut systemd.units, |it| it.name == *name),
        Subject::Account { list: "users", name, .. } => {
            remove_from(&mut passwd.users, |it| it.name == *name)
        }
        Subject::Account { name, .. } => remove_from(&mut passwd.groups, |it| it.name == *name),
        // An empty item keeps the positions of the others.
        Subject::Field(_) => {
            let item = subject.kernel_argument().and_then(|index| arguments.get_mut(index));
            item.map(String::clear).is_some()
        }
    }
}
