//! `passwd.users` and `passwd.groups`, as lines for `systemd-sysusers`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use machinist_ignition::{Group, User};

use crate::accounts::{Account, Accounts, Database, Origin, is_valid_name, stated};
use crate::contents::Contents;
use crate::storage::ConfiguredPaths;
use crate::tree::{Body, EntryRole, Tree};
use crate::{LayerError, StepResult, Subject, about};

/// This name sorts first, so that `systemd-sysusers` reserves these IDs before it allocates others.
pub(crate) const CONFIG: &str = "/usr/lib/sysusers.d/00-machinist.conf";
/// Tells the boot step which groups get members, and which accounts and IDs a host must have.
pub(crate) const CHECKS: &str = "/usr/lib/machinist/accounts";
const INVALID_NAME: &str =
    "systemd-sysusers needs a name of up to 31 letters, digits, _ and -, with no digit or - first";

/// Returns the users' homes, which `systemd-sysusers` does not create. A home is added to the layer
/// if it is the parent of another entry, or if it is outside `/var`, where delivery cannot create
/// it.
pub(crate) fn make_homes(
    tree: &mut Tree,
    accounts: &mut Accounts,
) -> Result<BTreeSet<PathBuf>, LayerError> {
    let mut homes = BTreeSet::new();
    for user in accounts.users().filter(|user| user.no_create_home != Some(true)) {
        let home = make_home(tree, accounts, &user.name);
        homes.extend(home.map_err(about("user", &user.name))?);
    }
    Ok(homes)
}

fn make_home(tree: &mut Tree, accounts: &mut Accounts, name: &str) -> StepResult<Option<PathBuf>> {
    let Some(user) = accounts.find(tree, Database::Users, name)? else { return Ok(None) };
    if accounts.home_owner(tree, &user.home)?.is_none() {
        return Ok(None);
    }
    let is_parent = tree.entry(&user.home).is_some_and(|entry| entry.role == EntryRole::Parent);
    let is_missing = !user.home.starts_with("/var") && tree.stat(&user.home).is_none();
    if is_parent || (is_missing && !tree.is_provisional()) {
        tree.put(&user.home, Body::Directory, user.home_metadata(), EntryRole::Explicit)?;
    }
    Ok(Some(user.home))
}

pub(crate) fn write(
    tree: &mut Tree,
    accounts: &mut Accounts,
    listed: &ConfiguredPaths,
) -> Result<(), LayerError> {
    let passwd = accounts.passwd();
    let mut writer =
        SysusersWriter { tree, accounts, lines: BTreeSet::new(), checks: BTreeMap::new() };
    for group in &passwd.groups {
        writer.group(group).map_err(about("group", &group.name))?;
    }
    for user in &passwd.users {
        writer.user(user).map_err(about("user", &user.name))?;
    }
    writer.check_owners(listed);
    let lines = writer.lines.into_iter().map(|line| line + "\n").collect();
    let checks = writer.checks.into_iter().map(|((kind, name), id)| match id {
        Some(id) => format!("{kind} {name} {id}\n"),
        None => format!("{kind} {name} -\n"),
    });
    let files: [(_, String); 2] = [(CONFIG, lines), (CHECKS, checks.collect())];
    for (path, text) in files.into_iter().filter(|(_, text)| !text.is_empty()) {
        tree.write(path, 0o644, Contents::of(text)).map_err(about("file", path))?;
    }
    Ok(())
}

struct SysusersWriter<'a, 'b, 'c> {
    tree: &'a mut Tree<'b>,
    accounts: &'a mut Accounts<'c>,
    lines: BTreeSet<String>,
    checks: BTreeMap<(&'static str, String), Option<u32>>,
}

impl SysusersWriter<'_, '_, '_> {
    fn group(&mut self, group: &Group) -> StepResult {
        let Group { name, gid, password_hash, should_exist, .. } = group;
        let found = self.accounts.find(self.tree, Database::Groups, name)?;
        self.warn_of_ignored(Database::Groups, name, password_hash, *should_exist, found.as_ref());
        if *should_exist == Some(false) {
            return Ok(());
        }
        let found = found.ok_or(INVALID_NAME)?;
        self.check_id(Database::Groups, name, *gid, &found)?;
        self.need_group(name, Subject::group(name, "name"))
    }

    fn user(&mut self, user: &User) -> StepResult {
        let User { name, uid, password_hash, should_exist, .. } = user;
        let found = self.accounts.find(self.tree, Database::Users, name)?;
        self.warn_of_ignored(Database::Users, name, password_hash, *should_exist, found.as_ref());
        if *should_exist == Some(false) {
            return Ok(());
        }
        let Some(found) = found else { return self.keys_only(user) };
        self.check_id(Database::Users, name, *uid, &found)?;
        match found.origin {
            Origin::Config => self.create(user, &found)?,
            Origin::Database | Origin::Sysusers => self.compare(user, &found)?,
        }
        for group in &user.groups {
            if !is_valid_name(name) {
                return Err(format!("groups: {INVALID_NAME}"));
            }
            self.need_group(group, Subject::user(name, "groups"))
                .map_err(|cause| format!("groups: {group:?}: {cause}"))?;
            self.lines.insert(format!("m {name} {group}"));
            self.checks.insert(("members", group.clone()), None);
        }
        Ok(())
    }

    /// Accepts a user that `systemd-sysusers` cannot create, such as `ada.lovelace`, if the config
    /// only gives it keys. A host may already have that user.
    fn keys_only(&mut self, user: &User) -> StepResult {
        let User { name, ssh_authorized_keys, password_hash, should_exist, .. } = user.clone();
        let login =
            User { name, ssh_authorized_keys, password_hash, should_exist, ..User::default() };
        if *user != login {
            return Err(INVALID_NAME.into());
        }
        let warning = format!(
            "user {} is not created, and its keys work only on hosts that have it: {INVALID_NAME}",
            user.name.escape_debug()
        );
        self.tree.warn(Subject::user(&user.name, "name"), warning);
        Ok(())
    }

    fn create(&mut self, user: &User, account: &Account) -> StepResult {
        let name = &user.name;
        let group = self.accounts.primary_group(self.tree, user)?;
        // The group may be given by an ID that only the rest of the foundation has.
        if self.tree.has_whole_foundation() || group.parse::<u32>().is_err() {
            self.need_group(&group, Subject::user(name, "primaryGroup"))
                .map_err(|cause| format!("primaryGroup: {group:?}: {cause}"))?;
        }
        for (field, path) in [("homeDir", &user.home_dir), ("shell", &user.shell)] {
            if stated(path).is_some_and(|path| !is_normal(path)) {
                return Err(format!("{field} must be an absolute path without ., .. or //"));
            }
        }
        if stated(&user.shell).is_some()
            && self.tree.has_whole_foundation()
            && self.tree.stat(&self.tree.follow(&account.shell)?).is_none()
        {
            self.tree.warn(
                Subject::user(name, "shell"),
                format!("user {name}: the image has no shell {:?}", account.shell),
            );
        }
        let gecos = quote("gecos", &account.gecos)?;
        let home = quote("homeDir", &account.home.to_string_lossy())?;
        let shell = quote("shell", &account.shell)?;
        let id = spell(account.id);
        self.lines.insert(format!("u {name} {id}:{group} {gecos} {home} {shell}"));
        self.checks.entry(("user", name.clone())).or_default();
        Ok(())
    }

    /// Checks that the config agrees with a user of the image, which `systemd-sysusers` never
    /// changes.
    fn compare(&mut self, user: &User, account: &Account) -> StepResult {
        let name = &user.name;
        let fields = [
            ("homeDir", &user.home_dir),
            ("shell", &user.shell),
            ("primaryGroup", &user.primary_group),
            ("gecos", &user.gecos),
        ];
        for (field, wanted) in fields {
            let Some(wanted) = stated(wanted) else { continue };
            let (is_same, actual) = match field {
                "homeDir" => {
                    (self.tree.follow(wanted)? == account.home, account.home.display().to_string())
                }
                "shell" => {
                    let is_same = self.tree.follow(wanted)? == self.tree.follow(&account.shell)?;
                    (is_same, account.shell.clone())
                }
                "primaryGroup" => {
                    let group = self.accounts.find(self.tree, Database::Groups, wanted)?;
                    let gid = group.map_or(wanted.parse().ok(), |group| group.id);
                    (gid == account.gid, spell(account.gid))
                }
                _ => (wanted == account.gecos, account.gecos.clone()),
            };
            if account.origin == Origin::Sysusers || (field == "gecos" && !is_same) {
                self.tree.warn(
                    Subject::user(name, field),
                    format!("user {name}: {field} stays as the image has it"),
                );
            } else if !is_same {
                return Err(cannot_change(field, &actual));
            }
        }
        Ok(())
    }

    /// Makes sure that hosts have the group before a line refers to it.
    fn need_group(&mut self, name: &str, needed_by: Subject) -> StepResult {
        let found = self.accounts.find(self.tree, Database::Groups, name)?;
        if !is_valid_name(name) {
            return Err(INVALID_NAME.into());
        }
        let group = found.ok_or(INVALID_NAME)?;
        if group.origin != Origin::Database {
            self.lines.insert(format!("g {name} {}", spell(group.id)));
        }
        let is_listed = self.accounts.groups().any(|group| group.name == name)
            || self.accounts.users().any(|user| user.name == name);
        if group.origin == Origin::Config && !is_listed && self.tree.has_whole_foundation() {
            self.tree.warn(
                needed_by,
                format!(
                    "group {name} is neither in the image nor in passwd.groups: hosts that lack it \
                 create it"
                ),
            );
        }
        Ok(())
    }

    fn check_id(
        &mut self,
        database: Database,
        name: &str,
        id: Option<u32>,
        found: &Account,
    ) -> StepResult {
        let Some(id) = id else { return Ok(()) };
        let field = if database == Database::Users { "uid" } else { "gid" };
        if found.id.is_some_and(|actual| actual != id) {
            return Err(cannot_change(field, &spell(found.id)));
        }
        // To the kernel, both IDs mean "none".
        if id == u32::from(u16::MAX) || id == u32::MAX {
            return Err(format!("{field} {id} is reserved"));
        }
        let holder = self.accounts.name_of(self.tree, database, id)?;
        if let Some(other) = holder.filter(|other| other != name && found.origin == Origin::Config)
        {
            return Err(format!("{field} {id} belongs to the {} {other}", database.noun()));
        }
        self.checks.insert((database.noun(), name.into()), Some(id));
        Ok(())
    }

    /// Makes the boot step check the IDs of named owners. Outside `/var` an owner is stored as a
    /// number, which is right only if the host's ID matches the image's.
    fn check_owners(&mut self, listed: &ConfiguredPaths) {
        for (path, stated) in listed.iter().filter(|(path, _)| !path.starts_with("/var")) {
            let Some((_, metadata)) = self.tree.stat(path) else { continue };
            let owners =
                [("user", &stated.user, metadata.uid), ("group", &stated.group, metadata.gid)];
            for (kind, name, id) in owners {
                if let Some(name) = name.as_ref().filter(|name| id != 0 && is_valid_name(name)) {
                    self.checks.insert((kind, name.clone()), Some(id));
                }
            }
        }
    }

    fn warn_of_ignored(
        &mut self,
        database: Database,
        name: &str,
        password_hash: &Option<String>,
        should_exist: Option<bool>,
        found: Option<&Account>,
    ) {
        let subject = format!("{} {}", database.noun(), name.escape_debug());
        let field = |field| match database {
            Database::Users => Subject::user(name, field),
            Database::Groups => Subject::group(name, field),
        };
        if stated(password_hash).is_some() {
            self.tree.warn(
                field("passwordHash"),
                format!("{subject}: passwordHash is not put into the image"),
            );
        }
        if should_exist == Some(false) && found.is_some_and(|it| it.origin != Origin::Config) {
            self.tree.warn(
                field("shouldExist"),
                format!("{subject}: shouldExist does not remove it from the image"),
            );
        }
    }
}

fn cannot_change(field: &str, actual: &str) -> String {
    format!(
        "{field} is {actual:?} in the image, and systemd-sysusers cannot change an account that \
         exists; change it in the base image or a Containerfile"
    )
}

fn is_normal(path: &str) -> bool {
    let is_plain = |name: &str| !["", ".", ".."].contains(&name);
    path.strip_prefix('/').is_some_and(|rest| rest.split_terminator('/').all(is_plain))
}

fn spell(id: Option<u32>) -> String {
    id.map_or("-".into(), |id| id.to_string())
}

/// Quotes a column of a sysusers.d line, so that nothing in it is read as a specifier or an escape.
fn quote(field: &str, text: &str) -> StepResult<String> {
    if text.contains(|c: char| c == ':' || c.is_control()) {
        return Err(format!(
            "{field} holds a colon or a control character, which /etc/passwd cannot"
        ));
    }
    Ok(format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%")))
}
