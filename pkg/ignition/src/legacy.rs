//! Ignition 2.2, converted as the Go original converts it, since the names of renders depend on it.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::Value;

use crate::field::{Field, Key, Read, readable};
use crate::report::FieldReport;
use crate::validate::{clean, is_set};
use crate::{shorthand, types as v3};

readable! {
    struct Config {
        ignition: Ignition = "ignition",
        networkd: Networkd = "networkd",
        passwd: v3::Passwd = "passwd",
        storage: Storage = "storage",
        systemd: Systemd = "systemd",
    }

    struct Ignition {
        config: References = "config",
        security: v3::Security = "security",
        timeouts: v3::Timeouts = "timeouts",
        version: String = "version",
    }

    struct References {
        append: Vec<v3::Resource> = "append",
        replace: v3::Resource = "replace",
    }

    struct Networkd {
        units: Vec<v3::Unit> = "units",
    }

    struct Storage {
        directories: Vec<Entry> = "directories",
        disks: Vec<Disk> = "disks",
        files: Vec<Entry> = "files",
        filesystems: Vec<Filesystem> = "filesystems",
        links: Vec<Entry> = "links",
        raid: Vec<v3::Raid> = "raid",
    }

    /// A file, a directory or a link.
    struct Entry via read_entry {
        append: bool = "append",
        contents: v3::Resource = "contents",
        filesystem: String = "filesystem",
        group: v3::Owner = "group",
        hard: Option<bool> = "hard",
        mode: Option<u32> = "mode",
        overwrite: Option<bool> = "overwrite",
        path: String = "path",
        target: Option<String> = "target",
        user: v3::Owner = "user",
    }

    struct Disk {
        device: String = "device",
        partitions: Vec<Partition> = "partitions",
        wipe_table: Option<bool> = "wipeTable",
    }

    struct Partition {
        guid: Option<String> = "guid",
        label: Option<String> = "label",
        number: i64 = "number",
        size: i64 = "size",
        start: i64 = "start",
        type_guid: Option<String> = "typeGuid",
    }

    struct Filesystem {
        name: String = "name",
    }

    struct Systemd {
        units: Vec<Unit> = "units",
    }

    struct Unit {
        contents: Option<String> = "contents",
        dropins: Vec<v3::Dropin> = "dropins",
        enable: bool = "enable",
        enabled: Option<bool> = "enabled",
        mask: Option<bool> = "mask",
        name: String = "name",
    }
}

fn read_entry(value: Value, report: &mut FieldReport) -> Entry {
    report.last_unknown_key = None;
    let entry = Entry::read_fields(value, report);
    if report.is_item_of("files") && !is_set(&entry.contents.source) {
        shorthand::refuse_unknown_key(report);
    }
    entry
}

/// The position in the text of each file and unit, since conversion reorders them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origins {
    pub(crate) files: Vec<usize>,
    pub(crate) units: Vec<usize>,
}

pub(crate) fn read(json: Value, report: &mut FieldReport) -> (v3::Config, Origins) {
    let old = Config::read(json, report);
    if report.has_errors() {
        return Default::default();
    }
    check(&old, report);
    let mut config = convert(old);
    // Folding reorders lists, so errors are found first, while positions are still the user's.
    report.allow_repeats = true;
    config.check(Key::default(), report);
    let origins = fold_repeats(&mut config);
    if !report.has_errors() {
        (report.allow_repeats, report.hash_budget) = (false, None);
        config.check(Key::default(), report);
    }
    (config, origins)
}

/// Refuses what has no counterpart in Ignition 3.
fn check(old: &Config, report: &mut FieldReport) {
    let storage = &old.storage;
    let has_networkd = !old.networkd.units.is_empty();
    report.require("networkd", !has_networkd, "is not supported: write the units as files");
    report.at("passwd", |report| {
        for (index, _) in old.passwd.users.iter().enumerate().filter(|(_, u)| u.name != "core") {
            let message = "must be core in an Ignition 2 config";
            report.at("users", |report| report.at(index, |r| r.error_at("name", message)));
        }
    });
    report.at("storage", |report| {
        let only_root = storage.filesystems.iter().all(|filesystem| filesystem.name == "root");
        report.require("filesystems", only_root, "other filesystems than root need Ignition 3");
        let mut partitions = storage.disks.iter().flat_map(|disk| &disk.partitions);
        let is_unsized = partitions.all(|partition| partition.size == 0 && partition.start == 0);
        report.require("disks", is_unsized, "sizes in sectors are not supported: use Ignition 3");
        let lists = [
            ("directories", &storage.directories),
            ("files", &storage.files),
            ("links", &storage.links),
        ];
        for (list, entries) in lists {
            for (index, _) in entries.iter().enumerate().filter(|(_, e)| e.filesystem.is_empty()) {
                report.at(list, |r| r.at(index, |r| r.error_at("filesystem", "is required")));
            }
        }
    });
}

/// In Ignition 2, `false`, `0` and `""` mostly mean "unset".
fn unset_zeros<T: Default + PartialEq, const N: usize>(fields: [&mut Option<T>; N]) {
    for field in fields {
        field.take_if(|value| *value == T::default());
    }
}

fn nonzero<T: Default + PartialEq>(mut value: Option<T>) -> Option<T> {
    unset_zeros([&mut value]);
    value
}

fn map<A, B>(items: Vec<A>, convert: impl FnMut(A) -> B) -> Vec<B> {
    items.into_iter().map(convert).collect()
}

fn convert(old: Config) -> v3::Config {
    let Config { ignition, mut passwd, mut storage, systemd, .. } = old;
    for user in &mut passwd.users {
        unset_zeros([
            &mut user.gecos,
            &mut user.home_dir,
            &mut user.primary_group,
            &mut user.shell,
        ]);
        unset_zeros([&mut user.no_create_home, &mut user.no_log_init, &mut user.no_user_group]);
        unset_zeros([&mut user.system]);
    }
    for group in &mut passwd.groups {
        unset_zeros([&mut group.password_hash]);
        unset_zeros([&mut group.system]);
    }
    for entry in storage.files.iter_mut().chain(&mut storage.directories).chain(&mut storage.links)
    {
        unset_zeros([&mut entry.user.name, &mut entry.group.name, &mut entry.contents.compression]);
        entry.path = clean(&entry.path);
    }
    v3::Config {
        ignition: v3::Ignition {
            config: v3::References {
                merge: ignition.config.append,
                replace: ignition.config.replace,
            },
            security: ignition.security,
            timeouts: ignition.timeouts,
            version: ignition.version,
            ..Default::default()
        },
        passwd,
        storage: v3::Storage {
            directories: map(
                storage.directories,
                |Entry { group, mode, overwrite, path, user, .. }| v3::Directory {
                    group,
                    mode,
                    overwrite,
                    path,
                    user,
                },
            ),
            disks: map(storage.disks, convert_disk),
            files: map(storage.files, convert_file),
            links: map(
                storage.links,
                |Entry { group, hard, overwrite, path, target, user, .. }| v3::Link {
                    group,
                    hard: nonzero(hard),
                    overwrite,
                    path,
                    target,
                    user,
                },
            ),
            raid: map(storage.raid, |raid| v3::Raid { spares: nonzero(raid.spares), ..raid }),
            ..Default::default()
        },
        systemd: v3::Systemd { units: map(systemd.units, convert_unit) },
        ..Default::default()
    }
}

fn convert_file(old: Entry) -> v3::File {
    let Entry { append, mut contents, group, mode, overwrite, path, user, .. } = old;
    contents.source.get_or_insert_default();
    let file = v3::File { group, mode, path, user, ..Default::default() };
    if append {
        v3::File { append: vec![contents], overwrite: Some(false), ..file }
    } else {
        v3::File { contents, overwrite: overwrite.or(Some(true)), ..file }
    }
}

fn convert_disk(old: Disk) -> v3::Disk {
    let partitions = map(old.partitions, |partition| v3::Partition {
        guid: nonzero(partition.guid),
        label: nonzero(partition.label),
        number: partition.number,
        type_guid: nonzero(partition.type_guid),
        ..Default::default()
    });
    v3::Disk { device: old.device, partitions, wipe_table: nonzero(old.wipe_table) }
}

fn convert_unit(old: Unit) -> v3::Unit {
    v3::Unit {
        contents: nonzero(old.contents),
        dropins: map(old.dropins, |d| v3::Dropin { contents: nonzero(d.contents), ..d }),
        enabled: old.enabled.or(old.enable.then_some(true)),
        mask: nonzero(old.mask),
        name: old.name,
    }
}

/// Keeps the last of each file, unit and user. Files and units come out in reverse order.
fn fold_repeats(config: &mut v3::Config) -> Origins {
    let mut origins = Origins::default();
    let mut files: Vec<_> = config.storage.files.drain(..).enumerate().rev().collect();
    keep_first(&mut files, |(_, file)| &file.path);
    (origins.files, config.storage.files) = files.into_iter().unzip();

    let mut units = IndexMap::<String, (usize, v3::Unit)>::new();
    for (origin, mut unit) in config.systemd.units.drain(..).enumerate().rev() {
        let dropins = std::mem::take(&mut unit.dropins);
        units.entry(unit.name.clone()).or_insert((origin, unit)).1.dropins.extend(dropins);
    }
    (origins.units, config.systemd.units) = units.into_values().unzip();
    for unit in &mut config.systemd.units {
        keep_first(&mut unit.dropins, |dropin| &dropin.name);
    }

    let users = &mut config.passwd.users;
    if let Some(mut core) = users.pop() {
        core.ssh_authorized_keys.extend(users.drain(..).rev().flat_map(|u| u.ssh_authorized_keys));
        keep_first(&mut core.ssh_authorized_keys, |key| key);
        users.push(core);
    }
    origins
}

fn keep_first<T>(items: &mut Vec<T>, id: impl Fn(&T) -> &String) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(id(item).clone()));
}
