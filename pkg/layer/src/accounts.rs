//! The users and groups that a host will have: the image's, and those that the config adds.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use machinist_ignition::{Group, Passwd, User};
use sha2::{Digest, Sha256};

use crate::StepResult;
use crate::index::Metadata;
use crate::tree::Tree;

/// ostree images keep their system accounts in `/usr/lib`. An account in `/etc` takes precedence.
const DIRECTORIES: [&str; 2] = ["/etc", "/usr/lib"];
/// Above the IDs that `useradd` hands out first, and below those that systemd reserves.
const REGULAR_IDS: Range<u32> = 20_000..60_000;
/// Above distributions' fixed IDs, and below those that are handed out downwards from 999.
const SYSTEM_IDS: Range<u32> = 300..800;
/// CoreOS hosts make `core` themselves, with this ID.
const CORE_ID: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Database {
    Users,
    Groups,
}

impl Database {
    pub(crate) fn file_name(self) -> &'static str {
        match self {
            Self::Users => "passwd",
            Self::Groups => "group",
        }
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Users => "user",
            Self::Groups => "group",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The image's `passwd` or `group` file.
    Database,
    /// The image's `sysusers.d`, of which only names and IDs are read.
    Sysusers,
    #[default]
    Config,
}

#[derive(Clone, Default)]
pub(crate) struct Account {
    pub origin: Origin,
    /// The UID of a user, or the GID of a group. `None` if each host chooses it.
    pub id: Option<u32>,
    /// The user's primary group. This field and those below are empty for a group.
    pub gid: Option<u32>,
    pub gecos: String,
    /// The home directory, with symbolic links resolved. Empty if it is unknown.
    pub home: PathBuf,
    pub shell: String,
}

impl Account {
    pub(crate) fn home_metadata(&self) -> Metadata {
        Metadata { mode: 0o700, uid: self.id.unwrap_or(0), gid: self.gid.unwrap_or(0) }
    }
}

/// Looks up users and groups. The image's files are read on first use, since reading one can cost a
/// layer's download.
pub(crate) struct Accounts<'a> {
    passwd: &'a Passwd,
    tables: Option<Tables>,
}

impl<'a> Accounts<'a> {
    pub(crate) fn new(passwd: &'a Passwd) -> Self {
        Self { passwd, tables: None }
    }

    pub(crate) fn passwd(&self) -> &'a Passwd {
        self.passwd
    }

    /// The config's users, except those with `shouldExist: false`.
    pub(crate) fn users(&self) -> impl Iterator<Item = &'a User> + use<'a> {
        self.passwd.users.iter().filter(|user| user.should_exist != Some(false))
    }

    /// The config's groups, except those with `shouldExist: false`.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &'a Group> + use<'a> {
        self.passwd.groups.iter().filter(|group| group.should_exist != Some(false))
    }

    /// Drops the cached accounts. Call it after changing a file that [declares
    /// accounts](is_source).
    pub(crate) fn forget(&mut self) {
        self.tables = None;
    }

    pub(crate) fn find(
        &mut self,
        tree: &mut Tree,
        database: Database,
        name: &str,
    ) -> StepResult<Option<Account>> {
        self.tables(tree)?.find(tree, database, name)
    }

    pub(crate) fn name_of(
        &mut self,
        tree: &mut Tree,
        database: Database,
        id: u32,
    ) -> StepResult<Option<String>> {
        Ok(self.tables(tree)?.names.get(&(database, id)).cloned())
    }

    /// The user whose home directory is `path`. Only the usual homes and those of new users count.
    pub(crate) fn home_owner(
        &mut self,
        tree: &mut Tree,
        path: &Path,
    ) -> StepResult<Option<(String, Account)>> {
        if !is_usual_home(path) && self.passwd.users.is_empty() {
            return Ok(None);
        }
        let tables = self.tables(tree)?;
        let Some(name) = tables.homes.get(path) else { return Ok(None) };
        Ok(tables.get(Database::Users, name).map(|user| (name.clone(), user.clone())))
    }

    /// The name of a new user's primary group.
    pub(crate) fn primary_group(&mut self, tree: &mut Tree, user: &User) -> StepResult<String> {
        Ok(self.tables(tree)?.primary_group(user))
    }

    fn tables(&mut self, tree: &mut Tree) -> StepResult<&mut Tables> {
        let tables = match self.tables.take() {
            Some(tables) => tables,
            None => self.read(tree)?,
        };
        Ok(self.tables.insert(tables))
    }

    fn read(&self, tree: &mut Tree) -> StepResult<Tables> {
        let mut tables = Tables::default();
        for database in [Database::Users, Database::Groups] {
            for directory in DIRECTORIES {
                let text = tree.text(format!("{directory}/{}", database.file_name()))?;
                for (name, mut account) in text.lines().filter_map(parse) {
                    if account.home.is_absolute() {
                        account.home = tree.follow(&account.home).unwrap_or_default();
                    }
                    tables.add(database, name, account);
                }
            }
        }
        tables.reserved.extend(self.users().filter_map(|user| user.uid));
        tables.reserved.extend(self.groups().filter_map(|group| group.gid));
        // Accounts are added in name order, so that reordering the config changes no ID.
        let groups: BTreeMap<_, _> = self.groups().map(|group| (&group.name, group)).collect();
        let users: BTreeMap<_, _> = self.users().map(|user| (&user.name, user)).collect();
        for (name, group) in groups {
            tables.add_group(tree, name, group.gid, id_range(group.system))?;
        }
        for user in users.values() {
            tables.add_user(tree, user)?;
        }
        for group in users.values().flat_map(|user| &user.groups) {
            tables.add_group(tree, group, None, REGULAR_IDS)?;
        }
        Ok(tables)
    }
}

#[derive(Default)]
struct Tables {
    accounts: BTreeMap<(Database, String), Account>,
    /// The first account with each ID.
    names: BTreeMap<(Database, u32), String>,
    /// The first user of each home directory that the layer may create.
    homes: BTreeMap<PathBuf, String>,
    /// IDs that no new account gets by default.
    reserved: HashSet<u32>,
    has_read_sysusers: bool,
}

impl Tables {
    fn get(&self, database: Database, name: &str) -> Option<&Account> {
        self.accounts.get(&(database, name.to_owned()))
    }

    fn find(
        &mut self,
        tree: &mut Tree,
        database: Database,
        name: &str,
    ) -> StepResult<Option<Account>> {
        if self.get(database, name).is_none() && !self.has_read_sysusers {
            self.read_sysusers(tree)?;
        }
        Ok(self.get(database, name).cloned())
    }

    fn add(&mut self, database: Database, name: &str, account: Account) {
        if self.get(database, name).is_some() {
            return;
        }
        if let Some(id) = account.id {
            self.reserved.insert(id);
            self.names.entry((database, id)).or_insert_with(|| name.into());
        }
        let is_new = account.origin == Origin::Config && account.home.parent().is_some();
        if is_new || is_usual_home(&account.home) {
            self.homes.entry(account.home.clone()).or_insert_with(|| name.into());
        }
        self.accounts.insert((database, name.into()), account);
    }

    fn read_sysusers(&mut self, tree: &mut Tree) -> StepResult {
        self.has_read_sysusers = true;
        let mut files = BTreeMap::new();
        for directory in DIRECTORIES {
            for path in tree.list(&tree.follow(format!("{directory}/sysusers.d"))?) {
                if path.extension().is_some_and(|extension| extension == "conf") {
                    files.entry(path.file_name().unwrap_or_default().to_owned()).or_insert(path);
                }
            }
        }
        for path in files.into_values() {
            for line in tree.text(path)?.lines() {
                let mut words = line.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
                let [kind, name, ids] = [(); 3].map(|()| words.next().unwrap_or("-"));
                let (id, group) = ids.split_once(':').unzip();
                let id = id.unwrap_or(ids).parse().ok();
                let account = Account { origin: Origin::Sysusers, id, ..Account::default() };
                let is_user = matches!(kind, "u" | "u!");
                if kind == "g" || (is_user && group.is_none()) {
                    self.add(Database::Groups, name, account.clone());
                }
                if is_user {
                    self.add(Database::Users, name, account);
                }
            }
        }
        Ok(())
    }

    fn add_group(
        &mut self,
        tree: &mut Tree,
        name: &str,
        gid: Option<u32>,
        range: Range<u32>,
    ) -> StepResult {
        if self.find(tree, Database::Groups, name)?.is_none() && is_valid_name(name) {
            let id = gid.or_else(|| self.default_id(name, range));
            self.add(Database::Groups, name, Account { id, ..Account::default() });
        }
        Ok(())
    }

    /// Defaults are those of `useradd`, which Ignition runs.
    fn add_user(&mut self, tree: &mut Tree, user: &User) -> StepResult {
        let name = &*user.name;
        if self.find(tree, Database::Users, name)?.is_some() || !is_valid_name(name) {
            return Ok(());
        }
        let id = if name == "root" { Some(0) } else { user.uid };
        let id = id.or_else(|| self.default_id(name, id_range(user.system)));
        let group = self.primary_group(user);
        let is_free = |id: &u32| !self.names.contains_key(&(Database::Groups, *id));
        let gid = if group == name { id.filter(is_free) } else { None };
        self.add_group(tree, &group, gid, id_range(user.system))?;
        let usual_home = if name == "root" { "/root".into() } else { format!("/home/{name}") };
        let has_bash = tree.stat(&tree.follow("/bin/bash")?).is_some();
        let usual_shell = if has_bash { "/bin/bash" } else { "/bin/sh" };
        let account = Account {
            origin: Origin::Config,
            id,
            gid: self.get(Database::Groups, &group).and_then(|group| group.id),
            gecos: user.gecos.clone().unwrap_or_default(),
            home: tree.follow(stated(&user.home_dir).unwrap_or(&usual_home))?,
            shell: stated(&user.shell).unwrap_or(usual_shell).into(),
        };
        self.add(Database::Users, name, account);
        Ok(())
    }

    fn primary_group(&self, user: &User) -> String {
        match stated(&user.primary_group) {
            Some(group) => {
                let by_id =
                    group.parse().ok().and_then(|id| self.names.get(&(Database::Groups, id)));
                by_id.map_or(group, String::as_str).into()
            }
            None if user.no_user_group == Some(true) => "users".into(),
            None => user.name.clone(),
        }
    }

    /// Derives an ID from the name. Files outside `/var` have numeric owners, so an account needs
    /// the same ID in every image and on every host.
    fn default_id(&self, name: &str, range: Range<u32>) -> Option<u32> {
        let hash = Sha256::digest(name);
        let offset = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]);
        let first = range.start + offset % (range.end - range.start);
        let preferred = (name == "core").then_some(CORE_ID);
        let mut ids = preferred.into_iter().chain(first..range.end).chain(range.start..first);
        ids.find(|id| !self.reserved.contains(id))
    }
}

/// The range of default IDs for an account with this value of Ignition's `system` field.
fn id_range(system: Option<bool>) -> Range<u32> {
    if system == Some(true) { SYSTEM_IDS } else { REGULAR_IDS }
}

/// The field's value, if it is set. Ignition treats an empty string as unset.
pub(crate) fn stated(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Whether `systemd-sysusers` accepts the name.
pub(crate) fn is_valid_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && name.len() <= 31
}

/// Whether the file at `path` may declare accounts.
pub(crate) fn is_source(path: &Path) -> bool {
    path.ends_with("passwd")
        || path.ends_with("group")
        || path.parent().is_some_and(|parent| parent.ends_with("sysusers.d"))
}

pub(crate) fn is_usual_home(path: &Path) -> bool {
    path.parent() == Some(Path::new("/var/home")) || path == Path::new("/var/roothome")
}

fn parse(line: &str) -> Option<(&str, Account)> {
    let mut fields = line.trim().split(':');
    let [name, _, id, gid, gecos, home, shell] = [(); 7].map(|()| fields.next().unwrap_or(""));
    if name.starts_with('#') {
        return None;
    }
    let account = Account {
        origin: Origin::Database,
        id: Some(id.parse().ok()?),
        gid: gid.parse().ok(),
        gecos: gecos.into(),
        home: home.into(),
        shell: shell.into(),
    };
    Some((name, account))
}
