//! The image's users and groups.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Step;
use super::tree::Tree;

/// ostree images keep their system accounts in the second, and the first wins.
const DIRECTORIES: [&str; 2] = ["/etc", "/usr/lib"];

#[derive(Clone)]
pub(super) struct Account {
    /// The UID of a user, or the GID of a group.
    pub id: u32,
    /// A user's primary group and home directory.
    pub gid: u32,
    pub home: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Database {
    Users,
    Groups,
}

impl Database {
    pub(super) fn file_name(self) -> &'static str {
        match self {
            Self::Users => "passwd",
            Self::Groups => "group",
        }
    }

    /// The accounts by name, as the config has left them so far.
    pub(super) fn read(self, tree: &mut Tree) -> Step<HashMap<String, Account>> {
        let mut accounts = HashMap::new();
        for directory in DIRECTORIES {
            let text = tree.text(format!("{directory}/{}", self.file_name()))?;
            for (name, account) in text.lines().filter_map(parse) {
                accounts.entry(name.to_owned()).or_insert(account);
            }
        }
        Ok(accounts)
    }
}

/// The directories in `/var/home` that are an account's, lowest ID first.
pub(super) fn homes(tree: &mut Tree) -> Step<Vec<(PathBuf, Account)>> {
    let mut accounts: Vec<_> = Database::Users.read(tree)?.into_values().collect();
    accounts.sort_by_key(|account| (account.id, account.gid));
    let homes = accounts.into_iter().map(|it| (tree.follow(&it.home).unwrap_or_default(), it));
    Ok(homes.filter(|(home, _)| may_be_home(home)).collect())
}

pub(super) fn may_be_home(path: &Path) -> bool {
    path.parent() == Some(Path::new("/var/home"))
}

fn parse(line: &str) -> Option<(&str, Account)> {
    let mut fields = line.trim().split(':');
    let name = fields.next().filter(|name| !name.starts_with('#'))?;
    let id = fields.nth(1)?.parse().ok()?;
    let gid = fields.next().and_then(|gid| gid.parse().ok()).unwrap_or(id);
    Some((name, Account { id, gid, home: fields.nth(1).unwrap_or_default().into() }))
}
