mod histories;
mod machine;

use serde_json::{Value, json};

use self::machine::{Image, Machine, put};
use super::*;

fn rule(path: &str, restart: &str) -> LiveRule {
    let restart = restart.split_whitespace().map(str::to_owned).collect();
    LiveRule { path: path.into(), restart, reload: Vec::new() }
}

fn with_files(files: &[(&str, &str)]) -> Image {
    let file = |(path, text): &(&str, &str)| json!({"path": path, "contents": {"inline": text}});
    Image::new(json!({"storage": {"files": Value::from_iter(files.iter().map(file))}}))
}

/// What the updater does for a request, on a host whose staging succeeds or fails.
async fn apply_and_stage(
    machine: &mut Machine,
    image: &Image,
    rules: &[LiveRule],
    is_staged: bool,
) -> Result<(), Failure> {
    machine.fetch(image);
    apply(&machine.host, &machine.deployments(), &image.target(), rules, false, async { Ok(()) })
        .await?;
    if is_staged {
        machine.staged = Some(image.clone());
    }
    // The old files may make a restart fail too.
    let outcome = conclude(&machine.host, &machine.deployments()).await;
    assert!(outcome.err().is_none_or(|failure| failure.is_image_at_fault));
    Ok(())
}

fn describe_unit(machine: &Machine, name: &str, properties: &str) {
    put(&machine.path("units"), name, Some(&format!("644 {}\n", properties.replace(' ', "\n"))));
}

#[tokio::test]
async fn only_units_that_should_run_are_restarted() {
    let mut machine = Machine::install(&with_files(&[("/etc/a", "1")]));
    describe_unit(&machine, "stopped.service", "ActiveState=inactive");
    describe_unit(&machine, "failed.service", "ActiveState=failed");
    describe_unit(&machine, "once.service", "ActiveState=inactive Type=oneshot");
    let rules = [LiveRule {
        reload: vec!["reloaded.service".into(), "stopped.service".into()],
        ..rule("/etc/a", "running.service stopped.service failed.service once.service")
    }];
    apply_and_stage(&mut machine, &with_files(&[("/etc/a", "2")]), &rules, true).await.unwrap();
    let expected =
        ["restart -- failed.service once.service running.service", "reload -- reloaded.service"];
    assert_eq!(machine.take_calls(), expected);
}

#[tokio::test]
async fn a_unit_that_this_host_cannot_safely_restart_means_a_reboot() {
    let (machine, next) = (Machine::install(&with_files(&[])), with_files(&[("/etc/a", "")]));
    machine.fetch(&next);
    describe_unit(&machine, "typo.service", "LoadState=not-found ActiveState=inactive");
    describe_unit(&machine, "containerd.service", "KillMode=control-group");
    describe_unit(&machine, "k3s.service", "KillMode=process");
    describe_unit(&machine, "disk.service", "RequiredBy=middle.service");
    describe_unit(&machine, "middle.service", "BoundBy=docker.service ConsistsOf=disk.service");
    for (unit, is_live, message) in [
        ("typo.service", false, "rollout.live names typo.service, which this host does not have"),
        (
            "containerd.service",
            false,
            "restarting containerd.service would disturb the node's pods",
        ),
        ("disk.service", false, "restarting docker.service would disturb the node's pods"),
        ("k3s.service", true, "k3s.service would restart"),
    ] {
        let rules = [rule("/etc/a", unit)];
        let plan = plan(&machine.host, &machine.deployments(), &next.target(), &rules).await;
        assert_eq!(plan, Plan { is_live, message: message.into() });
    }
    assert_eq!(machine.take_calls(), [""; 0]);
}

#[tokio::test]
async fn a_failed_restart_puts_the_files_back_and_restarts_again() {
    let mut machine = Machine::install(&with_files(&[("/etc/a", "1")]));
    let (before, broken) = (machine.etc(), with_files(&[("/etc/a", "2"), ("/etc/broken", "")]));
    let outcome = apply_and_stage(&mut machine, &broken, &[rule("/etc", "a.service")], true).await;

    let failure = outcome.unwrap_err();
    assert!(failure.is_image_at_fault && failure.cause.reason == "RestartFailed", "{failure:?}");
    assert_eq!(machine.take_calls(), ["restart -- a.service"; 2]);
    let mut after = machine.etc();
    after.remove(".machinist-live");
    assert_eq!((after, applied(&machine.host)), (before, None));
}

#[tokio::test]
async fn a_unit_that_a_change_has_started_stops_on_the_way_back() {
    let machine = Machine::install(&with_files(&[]));
    describe_unit(&machine, "app.service", "ActiveState=inactive");
    let contents = "[Install]\nWantedBy=multi-user.target";
    let unit = json!({"name": "app.service", "enabled": true, "contents": contents});
    let image = Image::new(json!({"systemd": {"units": [unit]}}));
    machine.fetch(&image);
    let rules = [rule("/etc/systemd/system/app.service", "app.service")];
    apply(&machine.host, &machine.deployments(), &image.target(), &rules, false, async { Ok(()) })
        .await
        .unwrap();
    assert_eq!(machine.take_calls(), ["daemon-reload", "restart -- app.service"]);
    assert_eq!(applied(&machine.host), Some(image.name.clone()));

    // The image has not been staged.
    describe_unit(&machine, "app.service", "ActiveState=active");
    conclude(&machine.host, &machine.deployments()).await.unwrap();
    assert_eq!(machine.take_calls(), ["stop -- app.service", "daemon-reload"]);
    assert_eq!(applied(&machine.host), None);
    assert!(!machine.path("etc/systemd").exists());
}

#[tokio::test]
async fn the_units_that_a_change_starts_stops_or_lacks_are_those_that_a_reboot_would() {
    let unit = |wanted_by: &str, drop_in: &str| {
        let contents = format!("[Install]\nWantedBy={wanted_by}");
        let drop_ins = json!([{"name": "a.conf", "contents": format!("# {drop_in}")}]);
        let unit = json!({
            "name": "app.service", "enabled": !wanted_by.is_empty(), "contents": contents,
            "dropins": drop_ins,
        });
        Image::new(json!({"systemd": {"units": [unit]}}))
    };
    let quadlet = |name, text| with_files(&[(&format!("/etc/containers/systemd/{name}"), text)]);
    let (empty, both) = (with_files(&[]), unit("a.target b.target", ""));
    let lacks = "rollout.live names new.service, which this host does not have";
    let disabled = json!({"name": "new.service", "contents": "[Service]\nType=oneshot"});
    let disabled = Image::new(json!({"systemd": {"units": [disabled]}}));
    for (old, new, name, expected) in [
        (&both, &unit("a.target", ""), "app", "app.service would restart"),
        (&both, &unit("", ""), "app", "app.service would stop"),
        (&both, &unit("a.target b.target", "edited"), "new", lacks),
        (&empty, &disabled, "new", "new.service would restart"),
        (&empty, &quadlet("new.container", ""), "new", "new.service would start"),
        (&empty, &quadlet("a/app.pod", ""), "app-pod", "app-pod.service would start"),
        (&empty, &quadlet("other.container", ""), "new", lacks),
        (&quadlet("app.kube", ""), &quadlet("app.kube", "#"), "app", "app.service would restart"),
        (&quadlet("app.kube", ""), &empty, "app", "app.service would stop"),
    ] {
        let machine = Machine::install(old);
        machine.fetch(new);
        describe_unit(&machine, "new.service", "LoadState=not-found ActiveState=inactive");
        let rules = [rule("/etc", &format!("{name}.service"))];
        let plan = plan(&machine.host, &machine.deployments(), &new.target(), &rules).await;
        assert_eq!(plan.message, expected);
    }
}

#[tokio::test]
async fn a_change_fails_if_the_unit_that_it_should_start_does_not_come_to_exist() {
    let mut machine = Machine::install(&with_files(&[]));
    describe_unit(&machine, "app.service", "LoadState=not-found ActiveState=inactive");
    let invalid = with_files(&[("/etc/containers/systemd/app.container", "")]);
    let rules = [rule("/etc", "app.service")];
    let failure = apply_and_stage(&mut machine, &invalid, &rules, true).await.unwrap_err();
    assert_eq!(failure.cause.message, "app.service does not exist after the change");
    assert!(failure.is_image_at_fault && !machine.path("etc/containers").exists());
}

#[tokio::test]
async fn an_edit_that_hides_a_change_is_reported() {
    let first = with_files(&[("/etc/a", "1"), ("/etc/b", "1")]);
    let (mut machine, rules) = (Machine::install(&first), [rule("/etc", "")]);
    put(&machine.path("etc"), "a", Some("644 mine"));
    let second = with_files(&[("/etc/a", "2"), ("/etc/b", "2")]);
    apply_and_stage(&mut machine, &second, &rules, true).await.unwrap();

    assert_eq!([&*machine.etc()["a"], &*machine.etc()["b"]], ["644 mine", "644 2"]);
    let message = warning(&machine.host).unwrap().message;
    assert_eq!(message, "a live change left the host's own version of /etc/a");
}

#[tokio::test]
async fn no_change_begins_once_the_host_shuts_down() {
    let (mut machine, next) = (Machine::install(&with_files(&[])), with_files(&[("/etc/a", "")]));
    assert!(machine.script("live", "close"));
    let outcome = apply_and_stage(&mut machine, &next, &[rule("/etc", "")], true).await;
    assert_eq!(outcome.unwrap_err().cause.reason, "NotLive");
    assert!(!machine.path("etc/a").exists());
}

#[tokio::test]
async fn a_revoked_key_stays_revoked_after_a_loss_of_power() {
    let image = |keys: &str| {
        let keys = Vec::from_iter(keys.split_whitespace());
        Image::new(json!({"passwd": {"users": [{"name": "root", "sshAuthorizedKeys": keys}]}}))
    };
    for (live, events, expected) in [
        ("B", "cut", "B"),
        ("C", "cut cut", "C"),
        ("", "cut", ""),
        ("B", "unstaged cut", "A B"),
        ("B", "drop cut", "B"),
        ("B", "cut drop", "A B"),
        ("B", "cut drop cut", "A B"),
        ("C", "cut undone", "C"),
        ("C", "cut undone cut", "C"),
        ("B", "cut other", "A B"),
        ("B", "reboot rollback", "A B"),
        ("B", "arm reboot rollback", "B"),
    ] {
        let mut machine = Machine::install(&image("A B"));
        let is_staged = !events.starts_with("unstaged");
        apply_and_stage(&mut machine, &image(live), &[], is_staged).await.unwrap();
        for event in events.split(' ') {
            match event {
                "cut" => machine.staged = None,
                "reboot" => {
                    assert!(machine.script("live", "close"));
                    machine.finalize();
                }
                "rollback" => machine.swap_deployments(),
                "arm" => put(&machine.path("var/lib/machinist"), "rollback/armed", Some("600 ")),
                "drop" => drop_carried_keys(&machine.host).unwrap(),
                "undone" => apply_and_stage(&mut machine, &image(live), &[], false).await.unwrap(),
                "other" => {
                    let users = json!([{"name": "root", "sshAuthorizedKeys": ["A", "B"]}]);
                    let files = json!([{"path": "/etc/a"}]);
                    let config = json!({"passwd": {"users": users}, "storage": {"files": files}});
                    let (other, rules) = (Image::new(config), [rule("/etc", "")]);
                    apply_and_stage(&mut machine, &other, &rules, true).await.unwrap();
                }
                _ => {}
            }
            if ["cut", "reboot", "rollback"].contains(&event) {
                machine.boot();
            }
        }
        let keys =
            std::fs::read_to_string(machine.path("usr/share/machinist/authorized_keys/root"));
        assert_eq!(
            keys.unwrap_or_default().trim().replace('\n', " "),
            expected,
            "{live}: {events}"
        );
    }
}
