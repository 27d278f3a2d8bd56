use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{Image, Registry, eventually};

use super::*;

#[tokio::test]
async fn a_diff_foretells_what_apply_then_does() {
    let cluster = Cluster::lease().await;
    let _manager = renderer(&cluster).await;
    let desk = Desk::at(&cluster);
    let tuning = machine_config("60-tuning", json!({"kernelArguments": ["quiet"]}));
    let untouched = with_file("10-untouched", json!({"path": "/etc/untouched"}));
    desk.write_yaml(
        "old.yaml",
        &[pool("worker", &["worker"]), untouched, motd("data:,one%0Atwo%0A"), tuning],
    );
    let old = desk.rendered("-f old.yaml")["metadata"]["name"].take();
    assert_holds(desk.run("diff -f old.yaml --pool worker").exits(1), "--- (no render)");
    desk.kubectl("apply -f old.yaml");
    wait_render(&cluster, &old).await;
    assert_eq!(desk.run("diff -f old.yaml --pool worker").exits(0), "");

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(b"one\nthree\n").unwrap();
    let source = format!("data:;base64,{}", BASE64_STANDARD.encode(gzip.finish().unwrap()));
    let file = json!({"path": "/etc/motd", "mode": 0o664, "contents": {"compression": "gzip", "source": source}});
    let units = json!([{"name": "a.service", "enabled": true, "contents": "[Unit]\n"}]);
    let tuning = machine_config("60-tuning", json!({"config": {"systemd": {"units": units}}}));
    desk.write_yaml("new.yaml", &[with_file("50-motd", file), tuning]);
    let run = desk.run("diff -f new.yaml --pool worker");
    let changes = "
changed file /etc/motd
-mode: 0644
+mode: 0664
@@ -1,2 +1,2 @@
 one
-two
+three

added unit a.service
+enabled: true
@@ -0,0 +1 @@
+[Unit]

changed kernel arguments
-quiet

";
    let old = old.as_str().unwrap();
    let new = run.exits(1).lines().nth(1).unwrap().strip_prefix("+++ ").unwrap();
    let body = format!("--- {old}\n+++ {new}\n{changes}");
    assert_holds(&run.stdout, &format!("{body}Pool worker has no MachineOSConfig"));

    desk.kubectl("apply -f new.yaml");
    wait_render(&cluster, &new.into()).await;
    assert_holds(
        desk.run(&format!("diff {old} {new}")).exits(1),
        &format!(
            "{body}A reboot is needed: the kernel arguments differ.\nA render does not say whether its pool has a Containerfile. With one, and no jobInputs, a Job would run for /etc/motd, /etc/systemd/system/a.service.\n"
        ),
    );
    assert_eq!(desk.run(&format!("diff {new} {new}")).exits(0), "");
    desk.run(&format!("diff {old} absent"))
        .fails(2, "absent is neither a file nor a MachineConfig");

    desk.write_yaml("fips.yaml", &[machine_config("fips", json!({"fips": true}))]);
    desk.run("diff -f fips.yaml --pool worker")
        .fails(2, "fips.yaml:8: MachineConfig fips: spec.fips: differs");
}

#[test]
fn a_job_is_foretold_only_when_the_foundation_changes() {
    let with_containerfile = |architecture: &str, step: &str| {
        let mut config = os_config("registry.example.com/os/worker:latest");
        config["spec"]["containerFile"] = json!([{"containerfileArch": architecture, "content": format!("FROM configs\nRUN {step}\n")}]);
        config
    };
    let desk = Desk::offline();
    desk.write_yaml("old.yaml", &[motd("data:,a"), with_containerfile("NoArch", "true")]);
    for (objects, ending) in [
        (
            vec![motd("data:,b"), with_containerfile("NoArch", "true")],
            "A Job would run, for /etc/motd.\n",
        ),
        (
            vec![
                motd("data:,a"),
                machine_config("a", json!({"kernelArguments": ["quiet"]})),
                with_containerfile("NoArch", "true"),
            ],
            "No Job would run: the last Job's inputs are unchanged.\n",
        ),
        (
            vec![motd("data:,a"), with_containerfile("NoArch", "date")],
            "-RUN true\n+RUN date\n\nA reboot is needed: the foundation differs.\nA Job would run, for the Containerfile.\n",
        ),
        (
            vec![motd("data:,a"), with_containerfile("ARM64", "date")],
            "A Job would run, for the Containerfile on arm64.\n",
        ),
        (
            vec![machine_config("a", json!({"kernelType": "realtime"}))],
            "A Job would run, for the Containerfile and the kernel type and /etc/motd.\n",
        ),
        (vec![motd("data:,b")], "No Job would run: only the config layer is written.\n"),
    ] {
        desk.write_yaml("new.yaml", &objects);
        assert_holds(desk.run("diff --pool worker old.yaml new.yaml").exits(1), ending);
    }
}

fn policy(job_inputs: Value) -> Value {
    os_policy(json!({"jobInputs": job_inputs}))
}

fn config_with_job() -> Value {
    let mut config = os_config("registry.example.com/os/worker:latest");
    config["spec"]["containerFile"] = json!([{"content": "FROM configs\nRUN update-ca-trust\n"}]);
    config
}

fn authority(source: &str) -> Value {
    with_file("40-ca", json!({"path": "/etc/pki/ca.pem", "contents": {"source": source}}))
}

#[test]
fn a_policy_in_the_files_decides_which_paths_make_a_job_run() {
    let desk = Desk::offline();
    let (all, none, pki) = (json!(null), json!([]), json!(["/etc/pki/**"]));
    for (old, new, ca, ending) in [
        (&all, &all, "data:,b", "A Job would run, for /etc/motd, /etc/pki/ca.pem.\n"),
        (&pki, &pki, "data:,b", "A Job would run, for /etc/pki/ca.pem.\n"),
        (&pki, &pki, "data:,a", "No Job would run: the last Job's inputs are unchanged.\n"),
        (&none, &none, "data:,b", "No Job would run: the last Job's inputs are unchanged.\n"),
        (
            &none,
            &pki,
            "data:,a",
            "-jobInputs: []\n+jobInputs: /etc/pki/**\n\nA reboot is needed: the foundation differs.\nA Job would run, for /etc/pki/ca.pem.\n",
        ),
        (
            &all,
            &none,
            "data:,a",
            "added MachineOSPolicy worker\n+jobInputs: []\n\nA reboot is needed: the foundation differs.\nA Job would run",
        ),
    ] {
        desk.write_yaml(
            "old.yaml",
            &[motd("data:,a"), authority("data:,a"), config_with_job(), policy(old.clone())],
        );
        desk.write_yaml(
            "new.yaml",
            &[motd("data:,b"), authority(ca), config_with_job(), policy(new.clone())],
        );
        assert_holds(desk.run("diff --pool worker old.yaml new.yaml").exits(1), ending);
    }

    for (glob, cause) in [
        ("etc/pki", "must be an absolute"),
        ("/etc/pki/", "must not end with a slash"),
        ("/etc/{a,b}", "braces"),
    ] {
        desk.write_yaml("new.yaml", &[policy(json!(["/etc/yum", glob])), motd("data:,b")]);
        for (args, code) in [
            ("diff old.yaml new.yaml", 2),
            ("render -f new.yaml", 1),
            ("build -f new.yaml --oci-layout out", 1),
        ] {
            let run = desk.run(&format!("{args} --pool worker"));
            run.fails(code, "new.yaml:8: MachineOSPolicy worker: spec.jobInputs[1]: ");
            assert_holds(&run.stderr, cause);
        }
    }
}

#[tokio::test]
async fn the_clusters_policy_counts_unless_the_files_replace_it() {
    let cluster = Cluster::lease().await;
    let _manager = renderer(&cluster).await;
    let mut desk = Desk::at(&cluster);
    desk.write_yaml(
        "old.yaml",
        &[
            pool("worker", &["worker"]),
            motd("data:,a"),
            config_with_job(),
            policy(json!(["/etc/pki/**"])),
        ],
    );
    desk.kubectl("apply -f old.yaml");
    wait_render(&cluster, &desk.rendered("-f old.yaml")["metadata"]["name"]).await;
    let image = format!("registry.example.com/os/worker@sha256:{}", "0".repeat(64));
    let status = json!({"currentImagePullSpec": image, "observedGeneration": 1});
    cluster.patch_status("MachineOSConfig", "worker", status).await;

    for (objects, verdict) in [
        (vec![motd("data:,b")], "No Job would run"),
        (vec![motd("data:,b"), authority("data:,a")], "A Job would run, for /etc/pki/ca.pem."),
        (vec![policy(json!(["/etc/motd"]))], "A Job would run, for /etc/motd."),
    ] {
        desk.write_yaml("new.yaml", &objects);
        assert_holds(desk.run("diff -f new.yaml --pool worker").exits(1), verdict);
    }

    let kinds = "machineconfigs,machineconfigpools,controllerconfigs,machineosconfigs";
    desk.kubectl(&format!("create clusterrole differ --verb=list --resource={kinds}"));
    desk.kubectl("create clusterrolebinding differ --clusterrole=differ --user=viewer");
    desk.kubeconfig = Some(cluster.kubeconfig_for_user("viewer"));
    desk.write_yaml("new.yaml", &[motd("data:,b")]);
    let run = eventually("the role to apply", async || {
        let run = desk.run("diff -f new.yaml --pool worker");
        if run.code == 1 { Ok(run) } else { Err(run.stderr) }
    });
    assert_holds(&run.await.stderr, "warning: the cluster is taken to have no MachineOSPolicy");
}

#[test]
fn what_a_render_cannot_say_of_its_pool_is_not_shown_as_a_change() {
    let desk = Desk::offline();
    let mut config = os_config("registry.example.com/os/worker:latest");
    config["spec"]["containerFile"] = json!([{"content": "FROM configs\nRUN true\n"}]);
    desk.write_yaml("inputs.yaml", &[motd("data:,a"), config]);
    desk.write("render.json", desk.rendered("-f inputs.yaml").to_string());
    for sides in ["render.json inputs.yaml", "inputs.yaml render.json"] {
        assert_eq!(desk.run(&format!("diff --pool worker {sides}")).exits(0), "");
    }

    let rebased = desk.run("render -f inputs.yaml --pool worker --base-image other.example/os");
    desk.write("rebased.yaml", rebased.exits(0));
    let run = desk.run("diff render.json rebased.yaml");
    assert_holds(run.exits(1), "a Job would run for the base image.\n");
}

#[test]
fn a_changed_secret_shows_as_a_change_and_never_as_itself() {
    let desk = Desk::offline();
    for side in ["old", "new"] {
        let secret = format!("s3cret-{side}");
        let headers = json!([{"name": "Authorization", "value": secret}]);
        let config = json!({
            "ignition": {"config": {"merge": [{"source": format!("data:,{secret}")}]}},
            "passwd": {"users": [{"name": "core", "passwordHash": secret}]},
            "storage": {"files": [
                {"path": "/a", "contents": {"source": format!("https://me:{secret}@files.example/a?{secret}"), "httpHeaders": headers}},
                {"path": "/etc/shadow", "contents": {"source": format!("data:,core:$6$saltsalt${secret}:1%0A")}},
            ]},
        });
        desk.write_yaml("input.yaml", &[machine_config("secrets", json!({"config": config}))]);
        desk.write(side, desk.run("render --pool worker -f input.yaml").exits(0));
    }
    let run = desk.run("diff old new");
    assert_holds(run.exits(1), "changed user core\n-passwordHash: ***\n+passwordHash: ***\n");
    assert_holds(&run.stdout, "-core:***:1\n+core:***:1\n");
    assert!(!format!("{run:?}").contains("s3cret"), "{}", run.stdout);
}

#[test]
fn colour_is_for_terminals_and_yields_to_no_color() {
    let desk = Desk::offline();
    desk.write_yaml("a.yaml", &[motd("data:,a")]);
    desk.write_yaml("b.yaml", &[motd("data:,b")]);
    let on_terminal = |no_color: &str| {
        let mut script = desk.program("script");
        script.args([
            "--quiet",
            "--return",
            "--command",
            "\"$BIN\" diff a.yaml b.yaml",
            "/dev/null",
        ]);
        Run::of(script.envs([("BIN", BIN), ("TERM", "xterm"), ("NO_COLOR", no_color)]), b"")
    };
    assert_holds(on_terminal("").exits(1), "\x1b[32m+b\x1b[0m");
    assert!(!on_terminal("1").exits(1).contains('\x1b'));
    assert!(!desk.run("diff a.yaml b.yaml").exits(1).contains('\x1b'));
}

#[test]
fn an_error_is_never_mistaken_for_a_difference() {
    let desk = Desk::offline();
    desk.write_yaml("one.yaml", &[motd("data:,a")]);
    desk.write_yaml("two.yaml", &[motd("data:,a"), machine_config("b", json!({}))]);
    desk.write_yaml("bad.yaml", &[with_file("bad", json!({"path": "relative"}))]);
    for (args, message) in [
        ("diff -f one.yaml --pool worker", "no cluster to talk to"),
        ("diff one.yaml bad.yaml", "bad.yaml:13: MachineConfig bad"),
        ("diff --pool wroker one.yaml two.yaml", "no MachineConfigPool wroker"),
        ("diff one.yaml ./absent.yaml", "No such file"),
        ("diff --pool worker one.yaml bad.yaml", "bad.yaml:13: MachineConfig bad"),
        ("diff one.yaml", "<B>"),
    ] {
        desk.run(args).fails(2, message);
    }
}

fn inline_file(path: &str, mode: u32, text: &str) -> Value {
    let source = format!("data:;base64,{}", BASE64_STANDARD.encode(text));
    json!({"path": path, "mode": mode, "contents": {"source": source}})
}

fn with_role(role: &str, mut config: Value) -> Value {
    config["metadata"]["labels"][ROLE] = role.into();
    config
}

#[test]
fn secret_contents_are_hidden_in_every_format_until_they_are_asked_for() {
    let desk = Desk::offline();
    for side in ["old", "new"] {
        let secret = format!("s3cret{side}");
        let key = format!("-----BEGIN PRIVATE KEY-----\n{secret}\n-----END PRIVATE KEY-----\n");
        let login = json!({"auths": {"r.example": {"username": "me", "password": secret}}});
        let unit = format!("[Service]\nExecStart=podman login -u me -p {secret} r.example\n");
        let config = json!({
            "storage": {
                "directories": [{"path": "/etc/vault", "mode": 0o750}, {"path": "/home/open", "mode": 0o755}],
                "files": [
                    inline_file("/etc/private", 0o640, &secret),
                    inline_file("/etc/vault/inner/token", 0o644, &secret),
                    inline_file("/root/.pgpass", 0o644, &secret),
                    inline_file("/var/home/core/.config/token", 0o644, &secret),
                    inline_file("/home/open/a", 0o644, &format!("shared-{side}\n")),
                    inline_file("/etc/key.pem", 0o644, &key),
                    inline_file("/etc/ostree/auth.json", 0o644, &format!("{login:#}")),
                    inline_file(&format!("/etc/only-{side}"), 0o600, &secret),
                    inline_file("/etc/motd", 0o644, &format!("public-{side}\n")),
                ],
            },
            "systemd": {"units": [{"name": "login.service", "contents": unit}]},
        });
        let mut image = os_config("registry.example.com/os/worker:latest");
        image["spec"]["containerFile"] = json!([{"content": format!("RUN echo '{login}' >/a")}]);
        let policy = os_policy(json!({"secretsInImage": ["/etc", "/Containerfile"]}));
        let objects = [machine_config("secrets", json!({"config": config})), image, policy];
        desk.write_yaml(&format!("{side}/all.yaml"), &objects);
    }
    for format in ["text", "json", "markdown"] {
        let run = desk.run(&format!("diff old new -o {format}"));
        assert_holds(run.exits(1), "+public-new");
        assert_holds(run.exits(1), "+shared-new");
        assert_eq!(run.stdout.matches("changed, and hidden since").count(), 10, "{}", run.stdout);
        assert!(!format!("{run:?}").contains("s3cret"), "{}", run.stdout);
        let run = desk.run(&format!("diff old new -o {format} --show-secrets"));
        assert_eq!(run.exits(1).matches("s3cretnew").count(), 9, "{}", run.stdout);
    }
}

#[test]
fn two_folders_are_compared_pool_by_pool() {
    let desk = Desk::offline();
    let argument = |role: &str, argument: &str| {
        let config = machine_config(role, json!({"kernelArguments": [argument]}));
        [pool(role, &[role]), with_role(role, config)]
    };
    let old = [argument("edge", "a"), argument("gone", "a"), argument("same", "a")];
    let new = [argument("edge", "b"), argument("fresh", "a"), argument("same", "a")];
    desk.write_yaml("old/all.yaml", old.as_flattened());
    desk.write_yaml("new/all.yaml", new.as_flattened());

    let all: Value = serde_json::from_str(desk.run("diff old new -o json").exits(1)).unwrap();
    let pools = all["pools"].as_array().unwrap();
    let summary = |pool: &Value| {
        json!([
            pool["pool"],
            pool["old"].is_string(),
            pool["new"].is_string(),
            pool["changes"][0]["diff"]
        ])
    };
    assert_eq!(
        Value::from_iter(pools.iter().map(summary)),
        json!([
            ["edge", true, true, ["-a", "+b"]],
            ["fresh", false, true, ["+a"]],
            ["gone", true, false, ["-a"]]
        ])
    );
    assert_eq!(pools[2]["verdict"], "Pool gone is deleted.");
    let run = desk.run("diff old new -o markdown --pool edge");
    assert!(run.exits(1).starts_with("### Pool `edge`\n") && !run.stdout.contains("fresh"));
    assert_holds(&run.stdout, "**changed kernel arguments**\n\n```diff\n-a\n+b\n```\n");
    assert_eq!(desk.run("diff old old -o json").json(), json!({"pools": []}));
    assert_eq!(desk.run("diff old old -o markdown").exits(0), "No differences.\n");
}

#[test]
fn a_change_that_a_controller_would_refuse_is_an_error_between_two_sides() {
    let desk = Desk::offline();
    let user = |uid: u32| json!({"config": {"passwd": {"users": [{"name": "ada", "uid": uid}]}}});
    let arguments = |arguments: &[&str]| json!({"kernelArguments": arguments});
    for (old, new, cause) in [
        (json!({}), json!({"fips": true}), "spec.fips: differs from"),
        (json!({"fips": true}), json!({}), "spec.fips: differs from"),
        (user(2000), user(2001), "spec.config.passwd.users[0].uid: "),
        (arguments(&["a=1", "a=2"]), arguments(&["a=2", "a=1"]), "bootc does not reorder"),
    ] {
        for (side, spec) in [("old", old), ("new", new)] {
            desk.write_yaml(&format!("{side}/a.yaml"), &[machine_config("a", spec)]);
            desk.write(&format!("{side}.json"), desk.rendered(&format!("-f {side}")).to_string());
        }
        for sides in ["old new", "old.json new.json", "old.json new", "old/a.yaml new/a.yaml"] {
            desk.run(&format!("diff {sides}")).fails(2, cause);
        }
    }
    desk.run("diff old new").fails(2, "error: new/a.yaml:8: MachineConfig a: kernelArguments: ");
}

#[tokio::test]
async fn every_pool_of_a_cluster_is_compared_with_deletions_and_the_history_of_its_images() {
    let (cluster, registry) = tokio::join!(Cluster::lease(), Registry::start());
    let (host, base) = (registry.host(), registry.push("os/base:1", &Image::minimal_os()).await);
    let flags =
        ["--controllers", "render,build", "--base-image", &base, "--insecure-registry", host];
    let _manager = Machinist::start(BIN, &cluster, &flags).await;
    let desk = Desk::at(&cluster);
    let arguments = |arguments: &[&str]| {
        let config = machine_config("boot", json!({"kernelArguments": arguments}));
        desk.write_yaml("config/boot.yaml", &[config]);
    };
    let image_after = async |earlier: &Value| {
        desk.kubectl("apply -f config");
        let image = |config: &Value| config["status"]["currentImagePullSpec"].clone();
        image(&cluster.wait_for("MachineOSConfig", "worker", |it| image(it) != *earlier).await)
    };
    desk.write_yaml("hand.yaml", &[with_file("by-hand", json!({"path": "/etc/by-hand"}))]);
    desk.kubectl("create -f hand.yaml");
    cluster.apply(push_secret()).await;
    arguments(&["a=1", "a=2"]);
    desk.write_yaml("config/motd.yaml", &[motd("data:,a")]);
    desk.write_yaml("first/pools.yaml", &[pool("empty", &["none"])]);
    desk.kubectl("create -f first");
    let image = os_config(&format!("{host}/os/worker:latest"));
    desk.write_yaml(
        "config/pools.yaml",
        &[pool("worker", &["worker"]), pool("infra", &["worker"]), image],
    );
    let first = image_after(&Value::Null).await;
    arguments(&["a=3"]);
    image_after(&first).await;
    eventually("both pools to be rendered", async || {
        let run = desk.run("diff -f config --prune");
        if run.code == 0 { Ok(()) } else { Err(format!("{run:?}")) }
    })
    .await;

    std::fs::remove_file(desk.path("config/motd.yaml")).unwrap();
    let run = desk.run("diff -f config");
    assert_eq!(run.exits(0), "");
    assert_holds(&run.stderr, "pool empty: it fails to render, with or without these files");
    let run = desk.run("diff -f config --prune");
    assert_eq!(run.exits(1).matches("removed file").count(), 2, "{}", run.stdout);
    assert_eq!(run.stdout.matches("removed file /etc/motd").count(), 2);
    assert_holds(&run.stderr, "not pruned, since no apply made them: MachineConfig by-hand");

    // Only a host that still runs the first image would get this wrong.
    arguments(&["a=2", "a=1"]);
    let run = desk.run("diff -f config --pool worker");
    desk.kubectl("apply -f config");
    let config = cluster.wait_condition("MachineOSConfig", "worker", "Stalled", "True").await;
    let mut conditions = config["status"]["conditions"].as_array().unwrap().iter();
    let stalled = conditions.find(|condition| condition["type"] == "Stalled").unwrap();
    assert_eq!(stalled["reason"], "KernelArgumentsRefused");
    run.fails(2, stalled["message"].as_str().unwrap());
}
