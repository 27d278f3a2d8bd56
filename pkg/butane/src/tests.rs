use serde_json::{Value, json};

use super::*;

const HEADER: &str = "variant: openshift\nversion: 4.18.0\n\
    metadata: {name: a, labels: {machineconfiguration.openshift.io/role: worker}}\n";

struct Folder;

impl LocalFiles for Folder {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        match path {
            "keys" => Ok("\u{feff}key 2\r\n\r\nkey 3\n".into()),
            "unit" => Ok("[Unit]\n".into()),
            "binary" => Ok(vec![0xff; 9]),
            "large" => Ok("line\n".repeat(2000).into()),
            _ => Err(format!("no {path}")),
        }
    }

    fn tree(&mut self, _: &str) -> Result<Vec<TreeEntry>, String> {
        let file = |is_executable| TreeEntryKind::File { contents: "x".into(), is_executable };
        let entries = [
            ("", TreeEntryKind::Directory),
            ("bin", TreeEntryKind::Directory),
            ("bin/run", file(true)),
            ("conf", file(false)),
            ("link", TreeEntryKind::Link("conf".into())),
        ];
        Ok(entries.map(|(path, kind)| TreeEntry { path: path.into(), kind }).into())
    }
}

fn translated(text: &str) -> Translation {
    let document = machinist_yaml::read(text.as_bytes()).unwrap().remove(0);
    assert!(is_butane(document.root()));
    translate(document.root(), &mut Folder)
}

/// The Ignition config of a body that translates, and is valid, without a warning.
#[track_caller]
fn config(body: &str) -> Value {
    let mut translation = translated(&format!("{HEADER}{body}"));
    assert_eq!([translation.errors, translation.warnings], [[], []]);
    let config = translation.machine_config["spec"]["config"].take();
    assert_eq!(machinist_ignition::parse_value(config.clone()).unwrap().warnings, []);
    config
}

fn plain(source: &str) -> Value {
    json!({"compression": "", "source": source})
}

#[test]
fn keys_are_renamed_and_text_stays_as_it_was_typed() {
    let text = "variant: openshift\nversion: 4.19.0\n\
        metadata: {name: 1, labels: {machineconfiguration.openshift.io/role: worker, a_b: yes}}\n\
        openshift: {fips: yes, kernel_arguments: [3, a=b], kernel_type: realtime}\ngrub: {}\n\
        storage:\n  \
          disks: [{device: /dev/a, wipe_table: on, partitions: [{label: 007, size_mib: 8}]}]\n  \
          luks: [{name: v, device: /dev/b}]\n  \
          files:\n  \
          - &a {path: /a, mode: 0644, contents: {inline: 1.10}}\n  \
          - {path: /b, <<: *a, user: {}}\n";
    let file = |path| json!({"path": path, "mode": 420, "contents": plain("data:,1.10")});
    let disk = json!({"device": "/dev/a", "wipeTable": true, "partitions": [{"label": "007", "sizeMiB": 8}]});
    let volume =
        json!({"name": "v", "device": "/dev/b", "options": ["--cipher", "aes-cbc-essiv:sha256"]});
    let storage = json!({"disks": [disk], "files": [file("/a"), file("/b")], "luks": [volume]});
    let expected = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": {"name": "1", "labels": {"machineconfiguration.openshift.io/role": "worker", "a_b": "yes"}},
        "spec": {"fips": true, "kernelArguments": ["3", "a=b"], "kernelType": "realtime",
            "config": {"ignition": {"version": "3.5.0"}, "storage": storage}},
    });
    assert_eq!(translated(text).machine_config, expected);
}

#[test]
fn each_version_gives_its_ignition_version() {
    for (butane, ignition) in
        [("4.8.0", "3.2.0"), ("4.13.0", "3.2.0"), ("4.14.0", "3.4.0"), ("4.22.0", "3.5.0")]
    {
        let spec = translated(&HEADER.replace("4.18.0", butane)).machine_config["spec"].take();
        assert_eq!(spec, json!({"config": {"ignition": {"version": ignition}}}));
    }
    let sticky = config("storage: {directories: [{path: /a, mode: 01777}]}");
    assert_eq!(sticky["ignition"]["version"], "3.6.0");
}

#[test]
fn local_files_become_contents_units_and_keys() {
    let config = config(
        "passwd: {users: [{name: core, ssh_authorized_keys: [key 1], ssh_authorized_keys_local: [keys]}]}\n\
         systemd: {units: [{name: a.service, contents_local: unit, dropins: [{name: a.conf, contents_local: unit}]}]}\n\
         storage: {files: [{path: /a, contents: {local: large}, append: [{local: binary}, {inline: ''}]}]}",
    );
    assert_eq!(
        config["passwd"]["users"][0]["sshAuthorizedKeys"],
        json!(["key 1", "key 2", "key 3"])
    );
    let dropins = json!([{"name": "a.conf", "contents": "[Unit]\n"}]);
    assert_eq!(
        config["systemd"]["units"],
        json!([{"name": "a.service", "contents": "[Unit]\n", "dropins": dropins}])
    );
    let file = &config["storage"]["files"][0];
    assert_eq!(file["append"], json!([plain("data:;base64,////////////"), plain("data:,")]));
    assert_eq!(file["contents"]["compression"], "gzip");
    let parsed = machinist_ignition::parse_value(config).unwrap();
    assert_eq!(
        parsed.config.storage.files[0].contents.inline(1 << 20).unwrap(),
        Folder.read("large").ok()
    );
}

#[test]
fn a_tree_fills_in_the_entries_that_are_listed_and_adds_the_rest() {
    let listed = config(
        "storage: {trees: [{local: t, path: /etc/t/}], files: [{path: /etc/t/conf, mode: 0600}]}",
    );
    let file = |path, mode| json!({"path": path, "mode": mode, "contents": plain("data:,x")});
    let expected = json!({
        "files": [file("/etc/t/conf", 0o600), file("/etc/t/bin/run", 0o755)],
        "links": [{"path": "/etc/t/link", "target": "conf"}],
    });
    assert_eq!(listed["storage"], expected);
    assert_eq!(
        config("storage: {trees: [{local: t}]}")["storage"]["files"][1],
        file("/conf", 0o644)
    );

    let owned = config("storage: {trees: [{local: t, path: /t, file_mode: 0640, user: {id: 7}}]}");
    let directory = |path| json!({"path": path, "mode": 0o755, "user": {"id": 7}});
    assert_eq!(owned["storage"]["directories"], json!([directory("/t"), directory("/t/bin")]));
    assert_eq!(owned["storage"]["files"][0]["mode"], 0o640);
}

#[test]
fn mount_units_come_first_and_can_be_amended() {
    let config = config(
        "storage:\n  \
           luks: [{name: d, device: /dev/c, clevis: {tang: [{url: 'http://t', thumbprint: x}]}}]\n  \
           filesystems:\n  \
           - {device: /dev/mapper/d, path: /var/my-data, format: xfs, mount_options: [ro], with_mount_unit: true}\n  \
           - {device: /dev/b, format: swap, with_mount_unit: true}\n  \
           - {device: /dev/e, path: /var/e, format: xfs, with_mount_unit: false}\n\
         systemd: {units: [{name: a.service, mask: true}, {name: dev-b.swap, enabled: false}]}",
    );
    let mount = "# Generated by Butane\n[Unit]\nRequires=systemd-fsck@dev-mapper-d.service\n\
        After=systemd-fsck@dev-mapper-d.service\n\n[Mount]\nWhere=/var/my-data\nWhat=/dev/mapper/d\n\
        Type=xfs\nOptions=ro,_netdev\n\n[Install]\nRequiredBy=remote-fs.target";
    let swap = "# Generated by Butane\n[Swap]\nWhat=/dev/b\n\n[Install]\nRequiredBy=swap.target";
    let expected = json!([
        {"name": "var-my\\x2ddata.mount", "enabled": true, "contents": mount},
        {"name": "dev-b.swap", "enabled": false, "contents": swap},
        {"name": "a.service", "mask": true},
    ]);
    assert_eq!(config["systemd"]["units"], expected);
}

#[test]
fn fields_of_the_result_lead_back_to_their_lines() {
    let translation = translated(&format!(
        "{HEADER}systemd:\n  units:\n  - name: a.service\n    contents_local: unit\n\
         storage:\n  filesystems:\n  - {{device: /dev/b, format: swap,\n     with_mount_unit: true}}\n  \
         trees:\n  - local: t\nopenshift:\n  kernel_arguments:\n  - a\n  - b\n"
    ));
    for (field, line) in [
        ("", 1),
        ("metadata.labels.machineconfiguration.openshift.io/role", 3),
        ("spec.config.systemd.units[1].name", 6),
        ("spec.config.systemd.units[1].contents", 7),
        ("spec.config.systemd.units[0].contents", 11),
        ("spec.config.storage.files[1].path", 13),
        ("spec.kernelArguments[1]", 17),
    ] {
        assert_eq!(translation.line_of(field), line, "{field}");
    }
}

#[test]
fn what_cannot_be_expanded_is_refused_by_name() {
    let with = |body: &str| format!("{HEADER}{body}");
    let contents =
        |text: &str| with(&format!("storage: {{files: [{{path: /a, contents: {text}}}]}}"));
    for (text, line, field, cause) in [
        (HEADER.replace("openshift\n", "fcos\n"), 1, "variant", "must be openshift"),
        (HEADER.replace("4.18.0", "4.18"), 2, "version", "from 4.8.0 to 4.22.0"),
        (HEADER.replace("/role", "/rule"), 3, "metadata", "is required"),
        (with("boot_device: {luks: {tpm2: true}}"), 4, "boot_device", "an image cannot"),
        (with("grub: {users: [{name: a}]}"), 4, "grub", "an image cannot"),
        (with("kernel_arguments: {should_exist: [a]}"), 4, "kernel_arguments", "openshift."),
        (with("storage: [a]"), 4, "storage", "must be a mapping"),
        (contents("{local: absent}"), 4, "storage.files[0].contents.local", "no absent"),
        (contents("{inline: [a]}"), 4, "storage.files[0].contents.inline", "must be text"),
        (contents("{inline: a, local: unit}"), 4, "storage.files[0].contents.local", "only one"),
        (
            with("systemd: {units: [{contents_local: binary}]}"),
            4,
            "systemd.units[0].contents_local",
            "UTF-8",
        ),
        (with("storage: {trees: [{path: /a}]}"), 4, "storage.trees[0]", "local is required"),
        (
            with("storage: {trees: [{local: t}, {local: t}]}"),
            4,
            "storage.trees[1]",
            "/bin/run is also",
        ),
        (
            with("storage: {filesystems: [{device: /a, format: xfs, with_mount_unit: true}]}"),
            4,
            "storage.filesystems[0].with_mount_unit",
            "path",
        ),
    ] {
        let errors = translated(&text).errors;
        let [error] = &errors[..] else { panic!("{text}: {errors:?}") };
        assert!(
            error.line == line && error.field == field && error.cause.contains(cause),
            "{error:?}"
        );
    }
    assert_eq!(translated(&with("storgae: {files: [a]}")).warnings[0].field, "storgae");
}
