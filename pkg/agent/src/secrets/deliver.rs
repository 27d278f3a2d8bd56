//! Brings the files under `/run` in line with the opened values.

use std::collections::BTreeSet;

use anyhow::Context;
use machinist_api::node::{Cause, SealedFile, SealedPullSecret, SealedSecrets};
use machinist_seal::{Destination, PrivateKey};

use super::files::{Edit, Files, STATE};
use super::folder::Access;
use super::logins::{BOOTC_AUTH, LASTING_AUTH, LENT, MERGED, merge, without};
use crate::accounts::Database;
use crate::failure::cause;
use crate::host::Host;

const NOT_WRITTEN: &str = "SecretNotWritten";

/// What the host should have. It has no `Debug`, so that it cannot be logged.
#[derive(Default)]
pub(super) struct Wanted {
    /// Each with its contents, unless those are unknown.
    files: Vec<(SealedFile, Option<Vec<u8>>)>,
    /// The pool's auth.json, and whether it is only the default.
    logins: Option<(Vec<u8>, bool)>,
    problems: Vec<Cause>,
}

impl Wanted {
    pub(super) fn open(sealed: &SealedSecrets, key: &PrivateKey, node: &str) -> Self {
        let mut problems = Vec::new();
        let mut open = |path: &str, value: &Option<String>, problem: &Option<Cause>| {
            problems.extend(problem.clone());
            let opened = key.open(Destination { node, path }, value.as_ref()?);
            if opened.is_none() {
                let message = format!("{path}: the manager has yet to seal it to this agent's key");
                problems.push(cause("SecretNotSealed", message));
            }
            opened
        };
        let logins = sealed.pull_secret.as_ref().and_then(|it| {
            Some((open(SealedPullSecret::PATH, &it.value, &it.problem)?, it.is_default))
        });
        let with_value = |file: &SealedFile| {
            (
                SealedFile { value: None, ..file.clone() },
                open(&file.path, &file.value, &file.problem),
            )
        };
        let files = sealed.files.iter().map(with_value).collect();
        Self { files, logins, problems }
    }

    /// Gives what is not as it should be. `is_pulling` says that bootc needs the pool's logins now.
    pub(super) fn deliver(&self, host: &Host, is_pulling: bool) -> Vec<Cause> {
        let mut problems = self.problems.clone();
        let has_work = !self.files.is_empty() || self.logins.is_some() || host.path(STATE).exists();
        if has_work && let Err(error) = self.converge(host, is_pulling, &mut problems) {
            problems.push(cause(NOT_WRITTEN, format!("no file can be written: {error:#}")));
        }
        problems
    }

    fn converge(
        &self,
        host: &Host,
        is_pulling: bool,
        problems: &mut Vec<Cause>,
    ) -> anyhow::Result<()> {
        let mut files = Files::open(host)?;
        // `podman login` keeps the pool's logins in the file, where they would hide every rotation.
        files.amend_edited(BOOTC_AUTH, |edited| without(edited, &files.private(LENT)?))?;
        let for_bootc = self.logins_for_bootc(host, &files, is_pulling)?;
        let mut attempt = |path: &str, outcome: anyhow::Result<()>| {
            problems.extend(outcome.err().map(|it| cause(NOT_WRITTEN, format!("{path}: {it:#}"))));
        };

        // Removals come first, since a new file may go where an old one had its folder.
        let mut kept = BTreeSet::from_iter(self.files.iter().map(|(file, _)| &*file.path));
        kept.extend(for_bootc.as_ref().map(|_| BOOTC_AUTH));
        for path in files.paths().iter().filter(|path| !kept.contains(path.as_str())) {
            attempt(path, files.remove(path));
        }
        files.remove_folders(&kept)?;

        let is_covered = |file: &SealedFile| for_bootc.is_some() && file.path == BOOTC_AUTH;
        for (file, value) in self.files.iter().filter(|(file, _)| !is_covered(file)) {
            let Some(value) = value else { continue };
            let put = |access| files.put(&file.path, value, access, Edit::IsUndone);
            attempt(&file.path, access(host, file).and_then(put));
        }
        // The pool's logins must not stay in the place of an entry that could not be written.
        if for_bootc.is_none() && files.yields_to_edits(BOOTC_AUTH) {
            attempt(BOOTC_AUTH, files.remove(BOOTC_AUTH));
        }
        if let Some(logins) = for_bootc {
            attempt(BOOTC_AUTH, files.put(BOOTC_AUTH, &logins, Access::private(), Edit::IsKept));
        }
        Ok(())
    }

    /// Stores the merged logins for skopeo. bootc's file gets them for good only if it would hide
    /// nothing, and otherwise just while bootc pulls.
    fn logins_for_bootc(
        &self,
        host: &Host,
        files: &Files,
        is_pulling: bool,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        let Some((of_pool, is_default)) = &self.logins else {
            files.set_private(LENT, None)?;
            return files.set_private(MERGED, None).map(|()| None);
        };
        let entry = self.files.iter().find(|(file, _)| file.path == BOOTC_AUTH);
        let of_host = (entry.and_then(|(_, value)| value.clone()))
            .or_else(|| files.hosts_own(BOOTC_AUTH))
            .or_else(|| LASTING_AUTH.iter().find_map(|path| host.read(path).ok()?));
        let merged = merge(of_host.as_deref(), of_pool, *is_default);
        files.set_private(MERGED, Some(&merged))?;
        let hides_nothing = of_host.is_none() && entry.is_none();
        files.set_private(LENT, hides_nothing.then_some(of_pool))?;
        Ok((is_pulling || hides_nothing).then_some(merged))
    }
}

fn access(host: &Host, file: &SealedFile) -> anyhow::Result<Access> {
    let id = |database, what, name: &Option<String>, root| match name {
        None => Ok(root),
        Some(name) => host
            .account_id(database, name)
            .with_context(|| format!("the host has no {what} {name}")),
    };
    let root = Access::private();
    Ok(Access {
        mode: file.mode & 0o777,
        uid: id(Database::Users, "user", &file.user, root.uid)?,
        gid: id(Database::Groups, "group", &file.group, root.gid)?,
    })
}
