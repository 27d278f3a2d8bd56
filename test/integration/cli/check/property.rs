//! What passes `check` also builds, and what fails it does not build cleanly.

use fastrand::Rng;

use super::*;

const SEED: u64 = 7;
const POOLS: usize = 60;

/// A MachineConfig's spec from parts that collide often. `base_parts` are further paths, owners
/// and units, which only a base can tell right from wrong.
fn spec(rng: &mut Rng, base_parts: &[&'static str]) -> Value {
    let paths =
        ["/etc/a", "/etc/b", "/etc/c", "/etc/a/b", "/usr/bin/d", "/var/lib/e", "/var/lib/e/f"];
    let odd = ["/usr/etc/a", "/etc/.wh.a", "/run/a", "/var/lib/.machinist-a", "/usr/lib/machinist"];
    let mut pick = |usual: &[&'static str],
                    odd: &[&'static str],
                    is_base_part: fn(&str) -> bool| {
        let of_base = Vec::from_iter(base_parts.iter().copied().filter(|part| is_base_part(part)));
        let list = match rng.u8(..10) {
            0 => odd,
            1 | 2 if !of_base.is_empty() => &of_base,
            _ => usual,
        };
        list[rng.usize(..list.len())]
    };
    let mut entry = || {
        let path = pick(&paths, &odd, |part| part.starts_with('/'));
        let owner = pick(&["root", "ada"], &["root"], |part| !part.contains(['/', '.']));
        json!({"path": path, "user": {"name": owner}})
    };
    let (file, directory, link) = (entry(), entry(), entry());
    let source = pick(&["data:,a", "data:;base64,YQ=="], &["tftp://a/b"], |_| false);
    let unit = match pick(&["a.service", "b@.timer"], &["a b.service"], |part| {
        part.ends_with(".service")
    }) {
        name if base_parts.contains(&name) => json!({"name": name, "enabled": true}),
        name => {
            let install = "[Install]\nWantedBy=multi-user.target\nDefaultInstance=a\n";
            json!({"name": name, "enabled": true, "contents": pick(&[install], &["[Unit]\n"], |_| false)})
        }
    };
    let argument =
        pick(&["quiet", "a=1 a=2"], &["a=\"", "--", "hugepages=1 hugepages=2"], |_| false);
    let user = json!({"name": "ada", "gecos": pick(&["Ada"], &["a:b"], |_| false)});
    let mut storage = json!({"files": [with(file, "contents/source", json!(source))]});
    match pick(&["none", "directories", "links"], &["none"], |_| false) {
        "directories" => storage["directories"] = json!([directory]),
        "links" => storage["links"] = json!([with(link, "target", json!("/etc/c"))]),
        _ => {}
    }
    let config =
        json!({"storage": storage, "systemd": {"units": [unit]}, "passwd": {"users": [user]}});
    json!({"config": config, "kernelArguments": [argument]})
}

#[tokio::test]
async fn what_passes_also_builds() {
    let registry = Registry::start().await;
    let (host, base) = (registry.host(), registry.push("os/base:1", &Image::minimal_os()).await);
    let flags = format!("--base-image {base} --insecure-registry {host}");
    let of_base = [
        "/etc/group/a",
        "/home/core/a",
        "/lib/a",
        "core",
        "chrony",
        "sshd.service",
        "absent.service",
    ];
    let (desk, mut rng) = (Desk::offline(), Rng::with_seed(SEED));
    let depends_on_base = |index: usize| index % 2 == 1;
    for index in 0..POOLS {
        let name = format!("p{index}");
        let spec = spec(&mut rng, if depends_on_base(index) { &of_base } else { &[] });
        let config = with(machine_config(&name, spec), "metadata/labels", json!({ROLE: name}));
        desk.write_yaml(&format!("config/{name}.yaml"), &[pool(&name, &[&name]), config]);
    }
    let offline = desk.findings("-f config");
    let on_base = desk.findings(&format!("-f config {flags}"));

    let mut built = 0;
    for index in 0..POOLS {
        let file = format!("config/p{index}.yaml");
        let is_its = |it: &Value| it["file"] == file || it["object"] == format!("pool p{index}");
        let [passes_offline, passes] = [&offline, &on_base].map(|all| !all.iter().any(is_its));
        let run = desk.run(&format!("build -f {file} --pool p{index} --oci-layout out {flags}"));
        let builds = run.code == 0 && !run.stderr.contains("warning: ");
        let case = format!("{}\n{run:?}", std::fs::read_to_string(desk.path(&file)).unwrap());
        assert_eq!(passes, builds, "{case}");
        assert!(passes_offline == builds || (passes_offline && depends_on_base(index)), "{case}");
        built += usize::from(builds);
    }
    assert!((POOLS / 5..POOLS * 4 / 5).contains(&built), "{built} pools built");
}
