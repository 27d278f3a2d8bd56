//! Butane source under `-f`, and `convert`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

const HEADER: &str = "\
variant: openshift
version: 4.18.0
metadata:
  name: 50-site
  labels:
    machineconfiguration.openshift.io/role: worker
";

fn with_local_file(local: &str) -> String {
    format!(
        "{HEADER}storage:\n  files:\n  - path: /etc/motd\n    contents:\n      local: {local}\n"
    )
}

#[test]
fn butane_renders_as_its_converted_form_does() {
    let desk = Desk::offline();
    let rest =
        "  trees: [{local: tree, path: /etc/site}]\nopenshift: {kernel_arguments: [quiet]}\n";
    let source = with_local_file("motd") + rest;
    desk.write("config/site.bu", &source);
    desk.write("config/motd", "rack seven\n");
    desk.write("config/tree/bin/run", "true");
    fs::set_permissions(desk.path("config/tree/bin/run"), PermissionsExt::from_mode(0o700))
        .unwrap();
    symlink("/etc/hostname", desk.path("config/tree/name")).unwrap();

    let rendered = desk.rendered("--strict -f config");
    let file = |path: &str, source: &str| json!({"path": path, "overwrite": true, "contents": {"compression": "", "source": source}});
    let mut script = file("/etc/site/bin/run", "data:,true");
    script["mode"] = 0o755.into();
    let storage = json!({
        "files": [file("/etc/motd", "data:,rack%20seven%0A"), script],
        "links": [{"path": "/etc/site/name", "target": "/etc/hostname"}],
    });
    assert_eq!(rendered["spec"]["config"]["storage"], storage);
    assert_eq!(rendered["spec"]["kernelArguments"], json!(["quiet"]));

    let converted = desk.run("convert -f config/site.bu");
    let piped = Run::of(&mut desk.command("convert -f - --files-dir config"), source.as_bytes());
    assert_eq!(piped.exits(0), converted.exits(0));
    desk.write("config/site.yaml", converted.exits(0));
    for args in ["-f config/site.yaml", "-f config"] {
        assert_eq!(desk.rendered(&format!("--strict {args}")), rendered, "{args}");
    }

    // The output beside the source is what kubectl would apply, even when it is out of date.
    desk.write("config/motd", "rack eight\n");
    assert_eq!(desk.rendered("-f config"), rendered);
    desk.run("render --pool worker --strict -f config")
        .fails(1, "config/site.yaml:1: MachineConfig 50-site: differs from its Butane source");
    assert_holds(desk.run("convert -f config").exits(0), "rack%20eight");
}

#[test]
fn nothing_outside_the_files_dir_is_read() {
    let desk = Desk::offline();
    desk.write("outside/secret", "private");
    desk.write("config/inside", "public");
    symlink("../outside", desk.path("config/folder-link")).unwrap();
    symlink(desk.path("outside/secret"), desk.path("config/file-link")).unwrap();
    symlink("inside", desk.path("config/good-link")).unwrap();
    let convert = |source: String, flags: &str| {
        desk.write("config/a.bu", source);
        desk.run(&format!("convert -f config/a.bu {flags}"))
    };
    for local in ["../outside/secret", "../absent", "folder-link/secret", "file-link"] {
        let message =
            format!("config/a.bu:11: storage.files[0].contents.local: {local} is outside config");
        convert(with_local_file(local), "").fails(1, &message);
    }
    convert(with_local_file(desk.path("outside/secret").to_str().unwrap()), "")
        .fails(1, "No such file");
    convert(format!("{HEADER}storage: {{trees: [{{local: folder-link}}]}}"), "")
        .fails(1, "is outside");
    assert_holds(convert(with_local_file("good-link"), "").exits(0), "data:,public");
    assert_holds(convert(with_local_file("secret"), "-d outside").exits(0), "data:,private");
    Run::of(&mut desk.command("convert -f -"), with_local_file("config/inside").as_bytes())
        .fails(1, "give --files-dir");
}

#[test]
fn errors_give_the_line_of_the_butane_file() {
    let desk = Desk::offline();
    for (body, message) in [
        ("boot_device:\n  mirror: {devices: [/dev/a]}", "a.bu:7: boot_device: an image cannot"),
        (
            "storage:\n  files:\n  - path: /etc/a\n    mode: 644",
            "a.bu:10: MachineConfig 50-site: spec.config.storage.files[0].mode: 644 is octal 01204",
        ),
        ("systemd:\n  units:\n  - enabled: true\n    name: a", "a.bu:10: MachineConfig 50-site: "),
    ] {
        desk.write("a.bu", format!("{HEADER}{body}"));
        for command in ["convert", "render --pool worker"] {
            desk.run(&format!("{command} -f a.bu")).fails(1, message);
        }
    }
    desk.write("a.bu", "variant: fcos\nversion: 1.5.0\n");
    desk.run("convert -f a.bu").fails(1, "error: a.bu:1: variant: must be openshift");
    desk.run("convert -f .").fails(1, "warning: ./a.bu:1: passed over");
}

#[test]
fn convert_writes_inline_contents_as_any_cluster_takes_them() {
    let desk = Desk::offline();
    let config = |contents| with_file("a", json!({"path": "/etc/a", "contents": contents}));
    desk.write_yaml("a.yaml", &[config(json!({"inline": "a b"}))]);
    let converted = machinist_yaml::from_str(desk.run("convert -f a.yaml").exits(0));
    assert_eq!(converted, Ok(config(json!({"source": "data:,a%20b"}))));
}
