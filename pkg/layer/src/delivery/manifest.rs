//! The manifest: a line for each entry under `/var` and for each of its parents, parents first.
//!
//! A line is `ACTION RECORD MODE USER GROUP STATED SHA256 PATH`, separated by tabs.
//!
//! - `ACTION` is `directory`, `home`, `file` or `link`.
//! - `RECORD` names the file in which a host notes what it wrote there.
//! - `USER` and `GROUP` are names or IDs. A dash is the parent's owner, or a home's login group.
//! - `STATED` is what an entry that exists must be given: `c`ontents, `m`ode, `u`ser, `g`roup.
//! - `SHA256` names the file in [`PAYLOADS`] that has the contents, or the link's target.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::accounts::{self, Accounts, Database};
use crate::contents::Contents;
use crate::index::Metadata;
use crate::storage::{ConfiguredPaths, StatedFields};
use crate::tree::{Body, EntryRole, Shape, Tree};
use crate::{LayerError, Stage, StepResult, Subject, about};

pub(crate) const PAYLOADS: &str = "/usr/lib/machinist/files";
const STATE: &str = "/var/lib/machinist/delivery";
const AGENT_STATE: [&str; 2] = ["/var/lib/machinist/agent", "/var/lib/machinist/rollback"];
/// A host checks each line at every boot, with a few processes.
const MAX_LINES: usize = 10_000;
/// The setuid and setgid bits.
const SET_ID_BITS: u32 = 0o6000;

pub(super) type Lines = BTreeMap<PathBuf, Line>;

pub(super) struct Line {
    pub is_directory: bool,
    pub text: String,
}

pub(super) fn lines(
    tree: &mut Tree,
    accounts: &mut Accounts,
    listed: &ConfiguredPaths,
    homes: &BTreeSet<PathBuf>,
) -> Result<Lines, LayerError> {
    let mut wanted: Vec<PathBuf> = tree.entries().map(|(path, _)| path.into()).collect();
    if let Stage::AfterJob { overridden, .. } = tree.stage {
        wanted.extend(overridden.iter().map(PathBuf::from).filter(|path| {
            // A Job may also have replaced a parent with a link.
            listed.contains_key(path) && tree.stat(path).is_some()
        }));
    }
    let with_parents = wanted.iter().chain(homes).flat_map(|path| path.ancestors());
    let is_under_var = |path: &&Path| path.parent().is_some_and(|it| it.starts_with("/var"));
    let paths: BTreeSet<&Path> = with_parents.filter(is_under_var).collect();
    if paths.len() > MAX_LINES {
        let cause = format!("it has over {MAX_LINES} files, links and directories under /var");
        return Err(about("config", "storage")(cause));
    }
    let mut lines = Lines::new();
    for path in paths {
        let line = line(tree, accounts, path, listed.get(path));
        let line = line.map_err(about("path", path.display()))?;
        lines.extend(line.map(|line| (path.into(), line)));
    }
    Ok(lines)
}

fn line(
    tree: &mut Tree,
    accounts: &mut Accounts,
    path: &Path,
    listed: Option<&StatedFields>,
) -> StepResult<Option<Line>> {
    let text = check_path(path)?;
    let (shape, metadata) = tree.stat(path).unwrap_or((Shape::Directory, Metadata::DIRECTORY));
    let (kind, payload) = match shape {
        Shape::Directory => ("directory", None),
        Shape::File { .. } => ("file", Some(tree.contents(path)?)),
        Shape::Symlink(to) => {
            ("link", Some(Contents::of(to.into_os_string().into_encoded_bytes())))
        }
        Shape::Special => return Ok(None),
    };
    let is_directory = payload.is_none();
    let stated = listed.cloned().unwrap_or_default();
    let (mut action, mut mode) = (kind, metadata.mode);
    let (user, group) = if is_directory && let Some(user) = home_owner(tree, accounts, path)? {
        action = "home";
        mode = if stated.mode { mode } else { 0o700 };
        (user, "-".into())
    } else if is_directory && listed.is_none() && (metadata.uid, metadata.gid) == (0, 0) {
        ("-".into(), "-".into())
    } else {
        let user = owner(tree, accounts, Database::Users, metadata.uid)?;
        (user, owner(tree, accounts, Database::Groups, metadata.gid)?)
    };
    let enforced = enforced(&stated, kind);
    let (user, group) = (stated.user.unwrap_or(user), stated.group.unwrap_or(group));
    if [&user, &group].iter().any(|name| name.contains(char::is_control)) {
        return Err("the name of its owner has a control character".into());
    }
    if stated.only_appends {
        return Err(
            "an image cannot append to a file under /var, which belongs to the host. Give \
             the whole file as contents, or set overwrite: false to create it only on hosts \
             that lack it"
                .into(),
        );
    }
    let sha256 = match payload {
        Some(contents) => {
            if stated.keeps_existing && kind == "file" && contents.size() > 0 {
                tree.warn(Subject::path(path), format!(
                    "{text} is under /var and has no overwrite: it is made on hosts that lack it, \
                     and never updated"
                ));
            }
            store(tree, contents)?
        }
        None => "-".into(),
    };
    let record = format!("{kind}-{}", hex::encode(Sha256::digest(text)));
    let octal = format!("{mode:o}");
    let line = |enforced: &str| {
        [action, &record, &octal, &user, &group, enforced, &sha256, text].join("\t") + "\n"
    };
    let mut lines = line(&enforced);
    // A host gives a new file its owner last, which clears these bits. A second line sets them again.
    if kind == "file" && stated.mode && mode & SET_ID_BITS != 0 {
        lines += &line("m");
    }
    Ok(Some(Line { is_directory, text: lines }))
}

fn check_path(path: &Path) -> StepResult<&str> {
    let is_reserved = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".machinist-");
    if path.starts_with(STATE) || path.file_name().is_some_and(is_reserved) {
        return Err(format!("delivery at boot uses {STATE} and names that start with .machinist-"));
    }
    if let Some(folder) = AGENT_STATE.iter().find(|folder| path.starts_with(folder)) {
        return Err(format!("the agent and the rollback timer keep their state in {folder}"));
    }
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    Ok(text.ok_or("delivery at boot cannot handle a path that has control characters")?)
}

fn enforced(stated: &StatedFields, kind: &str) -> String {
    match kind {
        "file" if !stated.keeps_existing => return "cmug".into(),
        "link" if !stated.keeps_existing => return "cug".into(),
        _ => {}
    }
    let parts = [(stated.mode, 'm'), (stated.user.is_some(), 'u'), (stated.group.is_some(), 'g')];
    let letters: String = parts.iter().filter(|(is_set, _)| *is_set).map(|part| part.1).collect();
    if letters.is_empty() { "-".into() } else { letters }
}

/// The user whose home is `path`. An unknown name in `/var/home` is assumed to be a user that each
/// host creates.
fn home_owner(tree: &mut Tree, accounts: &mut Accounts, path: &Path) -> StepResult<Option<String>> {
    if let Some((name, _)) = accounts.home_owner(tree, path)? {
        return Ok(Some(name));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let may_be_user = accounts::is_valid_name(&name.replace('.', "_"));
    Ok((path.parent() == Some(Path::new("/var/home")) && may_be_user).then(|| name.into()))
}

/// The owner's name, or else its ID. A name is safer, since a host may have given it another ID.
fn owner(
    tree: &mut Tree,
    accounts: &mut Accounts,
    database: Database,
    id: u32,
) -> StepResult<String> {
    if id == 0 {
        return Ok("root".into());
    }
    Ok(accounts.name_of(tree, database, id)?.unwrap_or_else(|| id.to_string()))
}

fn store(tree: &mut Tree, contents: Contents) -> StepResult<String> {
    let sha256 = contents.sha256();
    let place = tree.resolve(format!("{PAYLOADS}/{sha256}"))?;
    tree.put(&place, Body::File(contents), Metadata::root(0o600), EntryRole::Explicit)?;
    Ok(sha256)
}
