//! `passwd.users[].sshAuthorizedKeys`: files under `/usr`, and a drop-in that points sshd at them.

use std::path::{Path, PathBuf};

use crate::accounts::{Accounts, Database, Origin};
use crate::contents::Contents;
use crate::index::Metadata;
use crate::tree::{Body, EntryRole, Tree};
use crate::{LayerError, StepResult, Subject, about};

/// SELinux lets sshd read what is under `/usr/share`.
pub(crate) const KEYS: &str = "/usr/share/machinist/authorized_keys";
pub(crate) const SSHD_CONFIG: &str = "/etc/ssh/sshd_config";
/// Named to come first, since sshd obeys the first line that sets an option.
pub(crate) const DROP_IN: &str = "/etc/ssh/sshd_config.d/00-machinist.conf";
/// The pattern also matches the drop-in that the boot step writes if a host sets its own key paths.
const INCLUDE: &str = "Include /etc/ssh/sshd_config.d/00-machinist*.conf\n";
const DEFAULT_PATHS: &str = ".ssh/authorized_keys .ssh/authorized_keys2";
/// The depth is sshd's own limit. The number of included files is ours.
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_FILES: usize = 1000;

pub(crate) fn write(tree: &mut Tree, accounts: &mut Accounts) -> Result<(), LayerError> {
    let (mut has_keys, mut has_new_user) = (false, false);
    for user in accounts.users().filter(|user| !user.ssh_authorized_keys.is_empty()) {
        let about_user = || about("user", &user.name);
        write_keys(tree, &user.name, &user.ssh_authorized_keys).map_err(about_user())?;
        let account = accounts.find(tree, Database::Users, &user.name).map_err(about_user())?;
        has_keys = true;
        has_new_user |= account.is_some_and(|account| account.origin == Origin::Config);
    }
    if has_keys {
        configure_sshd(tree, has_new_user).map_err(about("file", SSHD_CONFIG))?;
    }
    Ok(())
}

fn write_keys(tree: &mut Tree, user: &str, keys: &[String]) -> StepResult {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.@$".contains(c);
    if user.is_empty() || user.starts_with(['.', '-']) || !user.chars().all(is_allowed) {
        return Err("that is not a valid user name".into());
    }
    let text: String = keys.iter().map(|key| key.trim().replace("\r\n", "\n") + "\n").collect();
    // sshd reads the file as the user who logs in.
    tree.write(format!("{KEYS}/{user}"), 0o644, Contents::of(text))
}

fn configure_sshd(tree: &mut Tree, has_new_user: bool) -> StepResult {
    // The drop-in must exist for a pattern to match it.
    tree.write(DROP_IN, 0o644, Contents::default())?;
    let mut scan = SshdScan { drop_in: tree.resolve(DROP_IN)?, ..SshdScan::default() };
    let main = tree.follow(SSHD_CONFIG)?;
    let main_metadata = tree.stat(&main).map(|(_, metadata)| metadata);
    match main_metadata {
        Some(_) => scan.file(tree, &main, Scope::Global, 0)?,
        // Such a base has no sshd, or keeps the main file under /usr.
        None => scan.include(tree, "sshd_config.d/*.conf", Scope::Global, 0)?,
    }

    let paths = scan.paths.as_deref().unwrap_or(DEFAULT_PATHS);
    let paths =
        if paths.eq_ignore_ascii_case("none") { String::new() } else { format!("{paths} ") };
    let line = Contents::of(format!("AuthorizedKeysFile {paths}{KEYS}/%u\n"));
    tree.put(&scan.drop_in, Body::File(line), Metadata::FILE, EntryRole::Explicit)?;

    if scan.has_match_with_paths {
        tree.warn(
            Subject::path(SSHD_CONFIG),
            format!(
                "a Match block of sshd sets AuthorizedKeysFile: add {KEYS}/%u to it, or the \
             configured keys do not work for the logins that it matches"
            ),
        );
    }
    let Some(metadata) = main_metadata else { return Ok(()) };
    if has_new_user && tree.has_whole_foundation() && scan.uses_pam != Some(true) {
        tree.warn(
            Subject::path(SSHD_CONFIG),
            "sshd does not set UsePAM yes, and so refuses new users, whose passwords are locked"
                .into(),
        );
    }
    if scan.is_drop_in_first {
        return Ok(());
    }
    if tree.is_left_to_job(&main) {
        return Err(format!(
            "the Containerfile changes this file, and SSH keys need it to start with {:?}",
            INCLUDE.trim_end()
        ));
    }
    let text = INCLUDE.to_owned() + &tree.text(&main)?;
    tree.rewrite(&main, &main, Contents::of(text), metadata)
}

/// Which logins a line of sshd's configuration applies to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Global,
    /// The logins that the enclosing `Match` block selects.
    Match,
}

/// The settings that sshd reads from its configuration. `host/sshd.sh` does the same scan on a
/// host.
#[derive(Default)]
struct SshdScan {
    drop_in: PathBuf,
    /// sshd reaches the drop-in, and does so before any other `AuthorizedKeysFile`.
    is_drop_in_first: bool,
    /// The first `AuthorizedKeysFile` outside a `Match` block, as it is written.
    paths: Option<String>,
    has_match_with_paths: bool,
    uses_pam: Option<bool>,
    files: usize,
}

impl SshdScan {
    fn file(&mut self, tree: &mut Tree, path: &Path, scope: Scope, depth: usize) -> StepResult {
        self.files += 1;
        if depth > MAX_INCLUDE_DEPTH || self.files > MAX_FILES {
            return Err(format!("its Include lines loop, or lead to over {MAX_FILES} files"));
        }
        let is_global = scope == Scope::Global;
        self.is_drop_in_first |= path == self.drop_in && is_global && self.paths.is_none();
        let mut current = scope;
        for line in tree.text(path)?.lines() {
            let line = line.replace('\t', " ");
            let (keyword, value) = line.trim().split_once([' ', '=']).unwrap_or_default();
            let value = value.trim_start_matches([' ', '=']);
            let value = value.split(" #").next().unwrap_or(value);
            match &*keyword.to_ascii_lowercase() {
                "match" if value.eq_ignore_ascii_case("all") => current = scope,
                "match" => current = Scope::Match,
                "authorizedkeysfile" if current == Scope::Global => {
                    self.paths.get_or_insert_with(|| value.into());
                }
                "authorizedkeysfile" => self.has_match_with_paths |= !value.contains(KEYS),
                "usepam" => {
                    self.uses_pam.get_or_insert(value.trim().eq_ignore_ascii_case("yes"));
                }
                "include" => {
                    for pattern in value.split_whitespace() {
                        self.include(tree, pattern.trim_matches('"'), current, depth + 1)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn include(
        &mut self,
        tree: &mut Tree,
        pattern: &str,
        scope: Scope,
        depth: usize,
    ) -> StepResult {
        let pattern = Path::new("/etc/ssh").join(pattern);
        let mut paths = vec![PathBuf::from("/")];
        for name in pattern.iter().skip(1).map(|name| name.to_string_lossy()) {
            let glob = glob::Pattern::new(&name).map_err(|error| format!("Include: {error}"))?;
            let options = glob::MatchOptions {
                require_literal_leading_dot: true,
                ..glob::MatchOptions::new()
            };
            let matches = |path: &PathBuf| {
                glob.matches_with(&path.file_name().unwrap_or_default().to_string_lossy(), options)
            };
            let mut next = Vec::new();
            for directory in paths {
                let directory = tree.follow(directory)?;
                if name.contains(['*', '?', '[']) {
                    next.extend(tree.list(&directory).into_iter().filter(matches));
                } else {
                    next.push(directory.join(&*name));
                }
            }
            paths = next;
        }
        paths.iter().try_for_each(|path| self.file(tree, path, scope, depth))
    }
}
