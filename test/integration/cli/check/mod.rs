//! `machinist check`, and the same checks in `render`, `build` and `diff`.

mod api_server;
mod property;
mod rollout;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{Entry, Image, Registry, repository_root};

use super::*;

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nMIIs3cret\n-----END PRIVATE KEY-----\n";

fn data(bytes: impl AsRef<[u8]>) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(bytes))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn file_at(path: &str) -> Value {
    json!({"path": path, "contents": {"source": "data:,a"}})
}

fn with_config(name: &str, config: Value) -> Value {
    machine_config(name, json!({"config": config}))
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *pointer.split('/').fold(&mut object, |object, key| &mut object[key]) = value;
    object
}

fn image() -> Value {
    os_config("registry.example.com/os/worker")
}

impl Desk {
    /// The findings of `check`, whose exit status must agree with them.
    fn findings(&self, args: &str) -> Vec<Value> {
        let run = self.run(&format!("check -o json {args}"));
        let result: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        let findings = result["findings"].as_array().unwrap().clone();
        let passes = findings.is_empty();
        assert_eq!((&result["passed"], run.code), (&json!(passes), i32::from(!passes)));
        findings
    }

    /// The line of the file that a finding points at.
    fn line_of(&self, finding: &Value) -> String {
        let file = finding["file"].as_str().unwrap_or_else(|| panic!("no file: {finding}"));
        let text = std::fs::read_to_string(self.path(file)).unwrap();
        text.lines().nth(finding["line"].as_u64().unwrap() as usize - 1).unwrap().to_owned()
    }
}

/// Objects with one mistake each, the field that has it, and part of the message.
fn mistakes() -> Vec<(Vec<Value>, &'static str, &'static str)> {
    const FILE: &str = "spec.config.storage.files[0]";
    let file = |file: Value| vec![with_file("bad", file)];
    let contents = |contents: Value| file(json!({"path": "/etc/a", "contents": contents}));
    let config = |config: Value| vec![with_config("bad", config)];
    let spec = |spec: Value| vec![machine_config("bad", spec)];
    let user = |user: Value| config(json!({"passwd": {"users": [user]}}));
    let unit = |unit: Value| config(json!({"systemd": {"units": [unit]}}));
    let pinned = with(
        pool("worker", &["worker"]),
        "spec/nodeSelector/matchLabels",
        json!({"kubernetes.io/arch": "s390x"}),
    );
    let steps = |entry: Value| with(image(), "spec/containerFile", json!([entry]));
    let bomb = gzip(&[0; 1 << 20]).repeat(257);
    let mirrors =
        json!({"path": "/etc/containers/registries.conf", "contents": {"source": "data:,%5B"}});
    vec![
        (file(file_at("/usr/etc/a")), FILE, "/usr/etc belongs to ostree"),
        (file(file_at("/etc/.wh.a")), FILE, "deletes another file"),
        (file(file_at("/etc/motd/a")), FILE, "/etc/motd is not a directory"),
        (file(file_at(&"/a".repeat(70))), FILE, "64 levels"),
        (file(file_at("/run/a")), FILE, "/run does not reach a host"),
        (file(file_at("/var/run/app/a")), FILE, "/var/run does not reach a host"),
        (file(file_at("/var/lib/a\tb")), FILE, "control characters"),
        (file(mirrors), FILE, "file /etc/containers/registries.conf: "),
        (contents(json!({"source": "s3://bucket/a"})), FILE, "s3: sources cannot be fetched"),
        (contents(json!({"source": "data:,a", "compression": "gzip"})), FILE, "do not decompress"),
        (contents(json!({"source": data(bomb), "compression": "gzip"})), FILE, "over 256 MiB"),
        (spec(json!({"kernelArguments": ["a", "b=\"c"]})), "spec.kernelArguments[1]", "not closed"),
        (spec(json!({"osImageURL": "https://Quay.io/a b"})), "spec.osImageURL", ""),
        (spec(json!({"kernelArgument": ["a"]})), "spec.kernelArgument", "mean kernelArguments?"),
        (unit(json!({"name": "a b.service"})), "spec.config.systemd.units[0]", "not a unit name"),
        (
            unit(json!({"name": "a.service", "enabled": true, "contents": "[Service]\n"})),
            "spec.config.systemd.units[0]",
            "no [Install] section",
        ),
        (
            user(json!({"name": "core", "passwordHash": "$6$a$b"})),
            "spec.config.passwd.users[0].passwordHash",
            "is not put into the image",
        ),
        (user(json!({"name": "ada", "shell": "sh"})), "spec.config.passwd.users[0].name", "shell"),
        (
            config(json!({"storage": {"disks": [{"device": "/dev/vdb"}]}})),
            "spec.config.storage.disks",
            "is not put into the image",
        ),
        (
            config(json!({"ignition": {"config": {"merge": [{"source": "gs://bucket/a"}]}}})),
            "spec.config.ignition.config",
            "gs: sources cannot be fetched",
        ),
        (
            vec![with(
                machine_config("bad", json!({})),
                "metadata/labels",
                json!({ROLE: "wroker"}),
            )],
            "metadata.labels.machineconfiguration.openshift.io/role",
            "no pool selects the role \"wroker\"; did you mean worker?",
        ),
        (
            vec![with(
                machine_config("bad", json!({})),
                "metadata/annotations",
                json!({"a b": ""}),
            )],
            "metadata.annotations.a b",
            "the key must be",
        ),
        (
            vec![with(image(), "spec/containerfile", json!([]))],
            "spec.containerfile",
            "containerFile?",
        ),
        (vec![os_config("registry.example.com/OS")], "spec.renderedImagePushSpec", ""),
        (vec![steps(json!({"content": "INSTALL a"}))], "spec.containerFile[0].content", "line 1"),
        (
            vec![with(pool("worker", &["worker"]), "spec/pause", json!(true))],
            "spec.pause",
            "paused?",
        ),
        (
            vec![os_policy(json!({"base": {"folow": {}}}))],
            "spec.base.folow",
            "did you mean follow?",
        ),
        (vec![os_policy(json!({"base": {"publicKeys": ["a"]}}))], "spec.base.publicKeys[0]", "PEM"),
        (vec![os_policy(json!({"pin": "a.example/b:1"}))], "spec.pin", "@sha256:"),
        (
            vec![pinned.clone(), os_policy(json!({"architectures": ["amd64"]}))],
            "spec.architectures",
            "s390x",
        ),
        (
            vec![pinned.clone(), machine_config("bad", json!({"kernelType": "64k-pages"}))],
            "spec.kernelType",
            "needs arm64",
        ),
        (
            vec![pinned, steps(json!({"containerfileArch": "AMD64", "content": "RUN a"}))],
            "",
            "ignored",
        ),
    ]
}

#[test]
fn each_mistake_fails_check_and_strict_with_its_file_and_field() {
    let desk = Desk::offline();
    let core =
        json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 A"]}]}});
    let quiet = machine_config("10-quiet", json!({"kernelArguments": ["quiet"]}));
    desk.write_yaml("config/good.yaml", &[quiet, motd("data:,a"), with_config("zz-keys", core)]);
    for (objects, field, message) in mistakes() {
        desk.write_yaml("config/bad.yaml", &objects);
        let findings = desk.findings("-f config");
        let [finding] = &findings[..] else { panic!("{field}: {message}: {findings:#?}") };
        assert_eq!(finding["file"], "config/bad.yaml");
        assert_eq!(finding["field"].as_str().unwrap_or_default(), field, "{finding}");
        assert_holds(finding["message"].as_str().unwrap(), message);
        desk.run("render --strict --pool worker -f config").fails(1, field);
    }
}

#[test]
fn observers_and_overrides_are_checked_too() {
    let desk = Desk::offline();
    let example =
        |name| std::fs::read_to_string(repository_root().join("manifests/examples").join(name));
    for (name, right, wrong, field) in [
        ("roll-a-workload.yaml", "rollOn:", "rollsOn:", "spec.rollsOn"),
        ("roll-a-workload.yaml", "from: db", "from: login", "spec.values"),
        ("roll-a-workload.yaml", "dev/v1alpha1", "dev/v1", "apiVersion"),
        ("resource-override.yaml", "name: cluster", "name: other", "metadata.name"),
        (
            "resource-override.yaml",
            "memoryRequestToLimitPercent: ",
            "memoryRequestToLimitPercent: 9",
            "spec.podResourceOverride.spec.memoryRequestToLimitPercent",
        ),
    ] {
        let text = example(name).unwrap();
        desk.write("a.yaml", &text);
        assert_eq!(desk.findings("-f a.yaml"), [json!(null); 0], "{name}");
        desk.write("a.yaml", text.replace(right, wrong));
        let findings = desk.findings("-f a.yaml");
        assert_eq!(Vec::from_iter(findings.iter().map(|it| &it["field"])), [field], "{findings:?}");
    }
}

#[test]
fn what_depends_on_the_base_or_on_a_server_passes_without_them() {
    let remote = |path: &str| {
        let hash = format!("sha256-{}", "0".repeat(64));
        let source = json!({"source": "https://files.invalid/a", "verification": {"hash": hash}});
        json!({"path": path, "contents": source})
    };
    let config = json!({
        "ignition": {"config": {"merge": [{"source": "https://files.invalid/config"}]}},
        "passwd": {"users": [
            {"name": "ada", "groups": ["wheel"], "primaryGroup": "100", "shell": "/bin/zsh"},
        ]},
        "storage": {
            "files": [
                with(file_at("/etc/chrony.keys"), "group/name", json!("chrony")),
                remote("/etc/systemd/system/agent.service"),
            ],
            "links": [{"path": "/usr/bin/vi", "target": "/usr/bin/vim", "hard": true}],
        },
        "systemd": {"units": [
            {"name": "agent.service", "enabled": true},
            {"name": "chronyd.service", "enabled": true},
        ]},
    });
    let desk = Desk::offline();
    let spec = json!({"config": config, "fips": true, "kernelType": "64k-pages"});
    desk.write_yaml("a.yaml", &[machine_config("a", spec), image()]);
    assert_eq!(desk.run("check -f a.yaml").exits(0), "Checked 1 pool (worker): no errors.\n");
    let example = repository_root().join("manifests/examples/os-image.yaml");
    desk.run(&format!("check -f {}", example.display())).exits(0);
}

#[test]
fn one_run_reports_every_pool_and_every_mistake_once() {
    let desk = Desk::offline();
    let files = ["/usr/etc/a", "/etc/fine", "/etc/.wh.b", "/run/c", "/tmp/d"].map(file_at);
    let infra = with(
        machine_config("infra", json!({"kernelArguments": ["\""]})),
        "metadata/labels",
        json!({ROLE: "infra"}),
    );
    desk.write_yaml(
        "pools.yaml",
        &[pool("worker", &["worker"]), pool("infra", &["worker", "infra"])],
    );
    desk.write_yaml(
        "a.yaml",
        &[with_config("shared", json!({"storage": {"files": files}})), infra],
    );
    let findings = desk.findings("-f .");
    assert_eq!(findings.len(), 5, "{findings:#?}");
    assert_holds(&desk.line_of(&findings[4]), "- '\"'");
    assert_eq!(desk.findings("-f . --pool worker").len(), 4);

    let run = desk.run("check -f . -o github");
    let first = format!("::error file=a.yaml,line={},title=machinist check::", findings[0]["line"]);
    assert!(run.exits(1).starts_with(&first), "{}", run.stdout);
    assert!(run.stdout.ends_with("\nChecked 2 pools (infra, worker): 5 errors.\n"));
    assert_holds(desk.run("check -f absent.yaml").exits(1), "error: absent.yaml: No such file");
}

#[test]
fn a_file_that_several_machine_configs_declare_is_reported_where_its_contents_are() {
    let desk = Desk::offline();
    let source = json!({"path": "/etc/a", "contents": {"source": "s3://bucket/a"}});
    let mode = json!({"path": "/etc/a", "mode": 0o600});
    desk.write_yaml("a.yaml", &[with_file("10-source", source), with_file("20-mode", mode)]);
    assert_eq!(desk.findings("-f a.yaml")[0]["object"], "MachineConfig 10-source");
}

#[test]
fn a_role_is_a_pool_only_if_the_files_leave_its_pool_to_others() {
    let desk = Desk::offline();
    for (pools, role, passes) in [
        (&[][..], "master", true),
        (&[], "infra", true),
        (&[], "Worker", false),
        (&["edge"], "master", true),
        (&["edge"], "infra", false),
        (&["worker"], "master", false),
    ] {
        let mut objects = Vec::from_iter(pools.iter().map(|name| pool(name, &["worker"])));
        objects.push(motd("data:,a"));
        objects.push(with(machine_config("a", json!({})), "metadata/labels", json!({ROLE: role})));
        desk.write_yaml("a.yaml", &objects);
        assert_eq!(desk.findings("-f a.yaml").is_empty(), passes, "{pools:?} and {role}");
        assert!(desk.findings(&format!("-f a.yaml --pool {role}")).is_empty());
    }
}

#[test]
fn what_only_a_build_refuses_is_a_warning_of_render_and_an_error_of_diff() {
    let desk = Desk::offline();
    desk.write_yaml("old/a.yaml", &[motd("data:,a")]);
    desk.write_yaml("new/a.yaml", &[with_file("a", file_at("/usr/etc/a"))]);
    let run = desk.run("render --pool worker -f new");
    assert_holds(run.exits(0), "name: rendered-worker-");
    assert!(run.stderr.starts_with("warning: new/a.yaml:"), "{}", run.stderr);
    desk.run("diff old new").fails(2, "/usr/etc belongs to ostree");
}

#[test]
fn an_error_does_not_quote_a_misplaced_secret() {
    let desk = Desk::offline();
    for field in ["config", "kernelArguments", "fips"] {
        desk.write_yaml(
            "a.yaml",
            &[with(machine_config("a", json!({})), &format!("spec/{field}"), json!(KEY))],
        );
        let run = desk.run("check -f a.yaml");
        assert_holds(run.exits(1), &format!("spec.{field}: "));
        assert!(!format!("{run:?}").contains("s3cret"), "{run:?}");
    }
}

#[tokio::test]
async fn check_build_and_the_controller_refuse_a_key_or_a_login_unless_the_policy_lists_it() {
    let (cluster, registry) = tokio::join!(Cluster::lease(), Registry::start());
    let (host, base) = (registry.host(), registry.push("os/base:1", &Image::minimal_os()).await);
    let desk = Desk::at(&cluster);
    let key = json!({"path": "/etc/key.pem", "contents": {"source": data(gzip(KEY.as_bytes())), "compression": "gzip"}});
    let unit =
        json!({"name": "a.service", "contents": "[Service]\nExecStart=podman login -p s3cret a\n"});
    let config =
        with_config("a", json!({"storage": {"files": [key]}, "systemd": {"units": [unit]}}));
    desk.write_yaml(
        "a.yaml",
        &[pool("worker", &["worker"]), config, os_config(&format!("{host}/os/worker"))],
    );
    let policy =
        os_policy(json!({"secretsInImage": ["/etc/*.pem", "/etc/systemd/system/a.service"]}));
    desk.write_yaml("policy.yaml", &[policy]);
    let assert_refuses = |text: &str| {
        assert_holds(text, "/etc/key.pem: it holds a private key");
        assert!(!text.contains("s3cret"), "{text}");
    };
    let run = desk.run("check -f a.yaml");
    assert_refuses(run.exits(1));
    assert_holds(&run.stdout, "units[0]: file /etc/systemd/system/a.service: it holds a login");
    desk.run("check -f a.yaml -f policy.yaml").exits(0);

    let image = format!("{host}/os/desk:1");
    let build = format!(
        "build -f a.yaml --pool worker --base-image {base} --push {image} --insecure-registry {host}"
    );
    desk.run(&build).fails(1, "it holds a private key");
    assert!(!registry.has(&image).await);
    desk.run(&format!("{build} -f policy.yaml")).exits(0);

    let flags =
        ["--controllers", "render,build", "--base-image", &base, "--insecure-registry", host];
    let _manager = Machinist::start(BIN, &cluster, &flags).await;
    cluster.apply(push_secret()).await;
    desk.kubectl("apply -f a.yaml");
    let config = cluster.wait_condition("MachineOSConfig", "worker", "Stalled", "True").await;
    assert_refuses(&config["status"].to_string());
    desk.kubectl("apply -f policy.yaml");
    cluster.wait_condition("MachineOSConfig", "worker", "Ready", "True").await;
}

#[tokio::test]
async fn a_base_decides_owners_units_and_paths_unless_a_job_may_add_them() {
    let registry = Registry::start().await;
    let (host, base) = (registry.host(), registry.push("os/base:1", &Image::minimal_os()).await);
    let flags = format!("--base-image {base} --insecure-registry {host}");
    let desk = Desk::offline();
    let units = json!([{"name": "sshd.service", "enabled": true}, {"name": "absent.service", "enabled": true}]);
    let files = [
        with(file_at("/etc/a"), "user/name", json!("core")),
        with(file_at("/etc/b"), "user/name", json!("chrony")),
        file_at("/etc/passwd/c"),
    ];
    desk.write_yaml(
        "config/a.yaml",
        &[with_config("a", json!({"storage": {"files": files}, "systemd": {"units": units}}))],
    );
    let fields =
        |args: &str| Value::from_iter(desk.findings(args).iter().map(|it| it["field"].clone()));
    let (owner, path) = ("spec.config.storage.files[1]", "spec.config.storage.files[2]");
    assert_eq!(fields("-f config"), json!([]));
    assert_eq!(
        fields(&format!("-f config {flags}")),
        json!([owner, path, "spec.config.systemd.units[1]"])
    );
    desk.write_yaml(
        "config/job.yaml",
        &[with(image(), "spec/containerFile", json!([{"content": "RUN a"}]))],
    );
    assert_eq!(fields(&format!("-f config {flags}")), json!([path]));
    let run = desk.run(&format!(
        "check -f config --base-image {host}/os/absent:1 --insecure-registry {host}"
    ));
    assert_holds(run.exits(1), "error: pool worker: reading ");

    desk.write_yaml("unit.yaml", &[with_config("a", json!({"systemd": {"units": units}}))]);
    let build = format!("build --strict --pool worker --oci-layout out {flags}");
    desk.run(&format!("{build} -f unit.yaml")).fails(1, "unit absent.service cannot be enabled");
    assert!(!desk.path("out").exists());
    desk.write_yaml("fine.yaml", &[motd("data:,a")]);
    assert!(desk.run(&format!("{build} -f fine.yaml")).exits(0).starts_with("sha256:"));
}

#[tokio::test]
async fn the_policy_decides_which_architectures_and_signatures_are_checked() {
    let registry = Registry::start().await;
    let [amd64, arm64] = ["amd64", "arm64"].map(crate::registry::saved_indexes::many_layers);
    let images = [amd64, arm64.layer(&[Entry::file("/etc/arm", "")])];
    let (host, base) = (registry.host(), registry.push_index("os/base:1", &images).await);
    let desk = Desk::offline();
    let not_json = file_at("/etc/containers/policy.json");
    let files = json!({"storage": {"files": [file_at("/etc/arm/a"), not_json]}});
    desk.write_yaml("a.yaml", &[with_config("a", files), image()]);
    let key = rcgen::KeyPair::generate().unwrap().public_key_pem();
    for (mut policy, cause) in [
        (json!({}), None),
        (json!({"architectures": ["amd64", "arm64"]}), Some("/etc/arm is not a directory")),
        (json!({"signing": {"secretName": "a", "trust": true}}), Some("it is not JSON")),
        (json!({"base": {"publicKeys": [key]}}), Some("sign")),
    ] {
        policy.as_object_mut().unwrap().entry("architectures").or_insert(json!(["amd64"]));
        desk.write_yaml("policy.yaml", &[os_policy(policy)]);
        let run = desk.run(&format!("check -f . --base-image {base} --insecure-registry {host}"));
        assert_holds(run.exits(i32::from(cause.is_some())), cause.unwrap_or("no errors"));
    }
    let saved = std::fs::read_dir(desk.path(".cache/machinist")).unwrap();
    assert_eq!(saved.filter(|file| file.as_ref().unwrap().path().extension().is_none()).count(), 2);
}

#[test]
fn the_example_workflow_annotates_mistakes_and_summarises_changes() {
    let path = repository_root().join("manifests/examples/github-actions/machinist.yaml");
    let workflow = machinist_yaml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let desk = Desk::offline();
    let step = |name: &str| {
        let mut steps = workflow["jobs"]["check"]["steps"].as_array().unwrap().iter();
        let script = steps.find(|step| step["name"] == name).unwrap()["run"].as_str().unwrap();
        let mut shell = desk.program("bash");
        shell.args(["-e", "-c", &format!("machinist() {{ \"$BIN\" \"$@\"; }}\n{script}")]);
        Run::of(shell.env("BIN", BIN).env("GITHUB_STEP_SUMMARY", desk.path("summary.md")), b"")
    };
    desk.write_yaml(".base/config/a.yaml", &[motd("data:,a%0A")]);
    desk.write_yaml("config/a.yaml", &[motd("data:,b%0A")]);
    step("Check").exits(0);
    step("Show the changes").exits(0);
    assert_holds(&std::fs::read_to_string(desk.path("summary.md")).unwrap(), "-a\n+b\n```");

    desk.write_yaml("config/b.yaml", &[machine_config("b", json!({"fips": true}))]);
    assert_ne!(step("Show the changes").code, 0);
    desk.write_yaml("config/b.yaml", &[with_file("b", file_at("/run/b"))]);
    assert_holds(step("Check").exits(1), "::error file=config/b.yaml,line=");
}
