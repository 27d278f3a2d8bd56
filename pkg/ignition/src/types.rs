//! The Ignition 3.6 model. `None`, an empty list and an empty object all mean "unset".
//!
//! Fields are declared, and so written, in the order of their keys. A render relies on that.

use crate::field::{Field, Key, Rules, objects};
use crate::report::FieldReport;

objects! {
    /// A whole config. It serializes without its unset fields.
    pub struct Config {
        ignition: Ignition = "ignition",
        kernel_arguments: KernelArguments = "kernelArguments".since(3),
        passwd: Passwd = "passwd",
        storage: Storage = "storage",
        systemd: Systemd = "systemd",
    }

    /// Settings of Ignition itself.
    pub struct Ignition {
        config: References = "config",
        proxy: Proxy = "proxy".since(1),
        security: Security = "security",
        timeouts: Timeouts = "timeouts",
        version: String = "version",
    }

    /// Other configs, to merge over this one or to use instead of it.
    pub struct References {
        merge: Vec<Resource> = "merge",
        replace: Resource = "replace",
    }

    /// The proxy for remote sources.
    pub struct Proxy {
        http_proxy: Option<String> = "httpProxy",
        https_proxy: Option<String> = "httpsProxy",
        no_proxy: Vec<String> = "noProxy",
    }

    /// Trust settings for remote sources.
    pub struct Security {
        tls: Tls = "tls",
    }

    /// Extra certificate authorities for remote sources.
    pub struct Tls {
        certificate_authorities: Vec<Resource> = "certificateAuthorities",
    }

    /// Limits for remote sources, in seconds.
    pub struct Timeouts {
        http_response_headers: Option<i64> = "httpResponseHeaders",
        http_total: Option<i64> = "httpTotal",
    }

    /// Bytes, given inline or by URL. A `source` of `""` stands for no bytes.
    pub struct Resource via crate::shorthand::read_resource {
        compression: Option<String> = "compression",
        http_headers: Vec<HttpHeader> = "httpHeaders".since(1),
        source: Option<String> = "source",
        verification: Verification = "verification",
    }

    /// A header to send for a source. One with no value removes an earlier config's.
    pub struct HttpHeader {
        name: String = "name",
        value: Option<String> = "value",
    }

    /// The hash of a resource's decompressed bytes: `sha256-<hex>` or `sha512-<hex>`.
    pub struct Verification {
        hash: Option<String> = "hash",
    }

    /// Ignition's own kernel arguments, which act only at provisioning.
    pub struct KernelArguments {
        should_exist: Vec<String> = "shouldExist",
        should_not_exist: Vec<String> = "shouldNotExist",
    }

    /// Accounts.
    pub struct Passwd {
        groups: Vec<Group> = "groups",
        users: Vec<User> = "users",
    }

    /// A user account.
    pub struct User {
        gecos: Option<String> = "gecos",
        groups: Vec<String> = "groups",
        home_dir: Option<String> = "homeDir",
        name: String = "name",
        no_create_home: Option<bool> = "noCreateHome",
        no_log_init: Option<bool> = "noLogInit",
        no_user_group: Option<bool> = "noUserGroup",
        password_hash: Option<String> = "passwordHash",
        primary_group: Option<String> = "primaryGroup",
        shell: Option<String> = "shell",
        should_exist: Option<bool> = "shouldExist".since(2),
        ssh_authorized_keys: Vec<String> = "sshAuthorizedKeys",
        system: Option<bool> = "system",
        uid: Option<u32> = "uid",
    }

    /// A group account.
    pub struct Group {
        gid: Option<u32> = "gid",
        name: String = "name",
        password_hash: Option<String> = "passwordHash",
        should_exist: Option<bool> = "shouldExist".since(2),
        system: Option<bool> = "system",
    }

    /// Units.
    pub struct Systemd {
        units: Vec<Unit> = "units",
    }

    /// A systemd unit, or changes to one that exists.
    pub struct Unit {
        contents: Option<String> = "contents",
        dropins: Vec<Dropin> = "dropins",
        enabled: Option<bool> = "enabled",
        mask: Option<bool> = "mask",
        name: String = "name",
    }

    /// A file that amends a unit.
    pub struct Dropin {
        contents: Option<String> = "contents",
        name: String = "name",
    }

    /// Devices and the entries on them.
    pub struct Storage {
        directories: Vec<Directory> = "directories",
        disks: Vec<Disk> = "disks",
        files: Vec<File> = "files",
        filesystems: Vec<Filesystem> = "filesystems",
        links: Vec<Link> = "links",
        luks: Vec<Luks> = "luks".since(2),
        raid: Vec<Raid> = "raid",
    }

    /// A regular file.
    pub struct File via crate::shorthand::read_file {
        append: Vec<Resource> = "append".repeats(),
        contents: Resource = "contents",
        group: Owner = "group",
        mode: Option<u32> = "mode",
        overwrite: Option<bool> = "overwrite",
        path: String = "path",
        user: Owner = "user",
    }

    /// A directory.
    pub struct Directory {
        group: Owner = "group",
        mode: Option<u32> = "mode",
        overwrite: Option<bool> = "overwrite",
        path: String = "path",
        user: Owner = "user",
    }

    /// A symbolic or hard link.
    pub struct Link {
        group: Owner = "group",
        hard: Option<bool> = "hard",
        overwrite: Option<bool> = "overwrite",
        path: String = "path",
        target: Option<String> = "target",
        user: Owner = "user",
    }

    /// The user or the group of an entry, by number or by name. A name of `""` names no one.
    pub struct Owner {
        id: Option<u32> = "id",
        name: Option<String> = "name",
    }

    /// A disk's partition table.
    pub struct Disk {
        device: String = "device",
        partitions: Vec<Partition> = "partitions",
        wipe_table: Option<bool> = "wipeTable",
    }

    /// A partition. Number 0 means the next free one.
    pub struct Partition {
        guid: Option<String> = "guid",
        label: Option<String> = "label",
        number: i64 = "number",
        resize: Option<bool> = "resize".since(2),
        should_exist: Option<bool> = "shouldExist",
        size_mib: Option<i64> = "sizeMiB",
        start_mib: Option<i64> = "startMiB",
        type_guid: Option<String> = "typeGuid",
        wipe_partition_entry: Option<bool> = "wipePartitionEntry",
    }

    /// A filesystem to make or reuse.
    pub struct Filesystem {
        device: String = "device",
        format: Option<String> = "format",
        label: Option<String> = "label",
        mount_options: Vec<String> = "mountOptions".since(1).repeats(),
        options: Vec<String> = "options".repeats(),
        path: Option<String> = "path",
        uuid: Option<String> = "uuid",
        wipe_filesystem: Option<bool> = "wipeFilesystem",
    }

    /// A software RAID array.
    pub struct Raid {
        devices: Vec<String> = "devices",
        level: Option<String> = "level",
        name: String = "name",
        options: Vec<String> = "options".repeats(),
        spares: Option<i64> = "spares",
    }

    /// An encrypted volume.
    pub struct Luks {
        cex: Cex = "cex".since(5),
        clevis: Clevis = "clevis",
        device: Option<String> = "device",
        discard: Option<bool> = "discard".since(4),
        key_file: Resource = "keyFile",
        label: Option<String> = "label",
        name: String = "name",
        open_options: Vec<String> = "openOptions".since(4),
        options: Vec<String> = "options".repeats(),
        uuid: Option<String> = "uuid",
        wipe_volume: Option<bool> = "wipeVolume",
    }

    /// Unlocking by an IBM Crypto Express card.
    pub struct Cex {
        enabled: Option<bool> = "enabled",
    }

    /// Unlocking by Clevis.
    pub struct Clevis {
        custom: ClevisCustom = "custom",
        tang: Vec<Tang> = "tang",
        threshold: Option<i64> = "threshold",
        tpm2: Option<bool> = "tpm2",
    }

    /// A Clevis pin, spelt out.
    pub struct ClevisCustom {
        config: Option<String> = "config",
        needs_network: Option<bool> = "needsNetwork",
        pin: Option<String> = "pin",
    }

    /// A Tang server.
    pub struct Tang {
        advertisement: Option<String> = "advertisement".since(4),
        thumbprint: Option<String> = "thumbprint",
        url: String = "url",
    }
}
