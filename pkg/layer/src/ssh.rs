//! `passwd.users[].sshAuthorizedKeys`.

use std::path::{Path, PathBuf};

use machinist_ignition::User;

use super::accounts::{Account, Database};
use super::boot::Delivery;
use super::tree::{Body, Claim, Tree};
use super::{LayerError, Step, about};
use crate::index::Metadata;

pub(super) fn apply(
    tree: &mut Tree,
    users: &[User],
    delivery: &mut Delivery,
) -> Result<(), LayerError> {
    let wanted = users.iter().filter(|user| user.should_exist != Some(false));
    let mut users = wanted.filter(|user| !user.ssh_authorized_keys.is_empty()).peekable();
    if users.peek().is_none() {
        return Ok(());
    }
    let accounts = Database::Users.read(tree).map_err(about("file", "/etc/passwd"))?;
    let file = keys_file(tree).map_err(about("directory", "/etc/ssh"))?;
    for user in users {
        let keys = user.ssh_authorized_keys.iter().map(|key| key.trim().replace("\r\n", "\n"));
        let keys: String = keys.map(|key| key + "\n").collect();
        match accounts.get(&user.name) {
            Some(account) => write(tree, account, file, &keys, delivery),
            None => write_at_boot(tree, &user.name, file, &keys, delivery),
        }
        .map_err(about("user", user.name.escape_debug()))?;
    }
    Ok(())
}

/// On CoreOS, this is the file that holds the keys of the installation, which these must replace.
fn keys_file(tree: &mut Tree) -> Step<&'static Path> {
    for path in tree.list(&tree.follow("/etc/ssh/sshd_config.d")?) {
        let is_coreos = |line: &str| {
            line.trim_start().starts_with("AuthorizedKeys")
                && (line.contains(".ssh/authorized_keys.d/") || line.contains("ssh-key-dir"))
        };
        if tree.text(path)?.lines().any(is_coreos) {
            return Ok(Path::new(".ssh/authorized_keys.d/ignition"));
        }
    }
    Ok(Path::new(".ssh/authorized_keys"))
}

fn write(
    tree: &mut Tree,
    account: &Account,
    file: &Path,
    keys: &str,
    delivery: &mut Delivery,
) -> Step {
    let home = tree.follow(&account.home)?;
    if home.parent().is_none() {
        return Err("the image gives the user no home directory for SSH keys".into());
    }
    let private = |mode| Metadata { mode, uid: account.id, gid: account.gid };
    for directory in directories(&home, file) {
        let path = tree.follow(directory)?;
        let is_parent = tree.entry(&path).is_some_and(|entry| entry.claim == Claim::Parent);
        if is_parent || tree.stat(&path).is_none() {
            tree.put(&path, Body::Directory, private(0o700), Claim::IfAbsent)?;
        }
        delivery.include(path);
    }
    let path = tree.resolve(home.join(file))?;
    // Keys that the image or `storage.files` has there stay.
    let contents = tree.text_with(&path, keys)?;
    tree.put(&path, Body::File(contents), private(0o600), Claim::Always)?;
    delivery.include(path);
    Ok(())
}

/// For a user whom the host creates, as CoreOS does with `core`.
fn write_at_boot(
    tree: &mut Tree,
    user: &str,
    file: &Path,
    keys: &str,
    delivery: &mut Delivery,
) -> Step {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let starts_well = user.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if !starts_well || !user.chars().all(is_allowed) || user.len() > 32 {
        return Err("the image lacks the user, and that is not a valid user name".into());
    }
    let home =
        tree.follow(if user == "root" { "/root".into() } else { format!("/home/{user}") })?;
    tree.warn(format!(
        "user {user} is not in the image: the SSH keys reach {} only on hosts that have the user",
        home.display()
    ));
    let path = home.join(file);
    let contents = tree.text_with(&path, keys)?;
    delivery.for_user(user, directories(&home, file), path, contents);
    Ok(())
}

/// `home` and the directories between it and `file`, outermost first.
fn directories(home: &Path, file: &Path) -> Vec<PathBuf> {
    let path = home.join(file);
    let mut inside: Vec<_> = path.ancestors().skip(1).take(file.iter().count()).collect();
    inside.reverse();
    inside.into_iter().map(PathBuf::from).collect()
}
