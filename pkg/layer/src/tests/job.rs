use super::*;

fn provisional(base: &[&str], config: Value) -> ConfigLayer {
    Case { stage: Stage::Provisional, ..Case::new(base, config) }.layer()
}

/// The overridden paths and the real layer, after a Job that made the layer `job`.
fn after_job(base: &[&str], config: Value, job: &[&str]) -> (Vec<String>, ConfigLayer) {
    let overridden = provisional(base, config.clone()).overridden_by(&[index(&tar(job))]);
    let mut case = Case::new(base, config);
    case.layers.push(tar(job));
    case.stage = Stage::AfterJob { job_layers: 1, overridden: &overridden };
    (overridden.iter().cloned().collect(), case.layer())
}

#[test]
fn owners_and_units_may_come_from_the_job() {
    let mut config = files([with(file("/etc/a", "1"), "user", json!({"name": "web"}))]);
    config["systemd"] = json!({"units": [{"name": "web.service", "enabled": true}]});
    let first = provisional(&[], config.clone());
    assert_eq!(listing(&first)[0], "etc/a = 1");
    assert!(!listing(&first).concat().contains("wants"));

    let user = "etc/passwd = web:x:7:7::/:";
    let unit = "usr/lib/systemd/system/web.service = [Install]\nWantedBy=m.target";
    let (overridden, real) = after_job(&[], config.clone(), &["etc/", user, unit]);
    assert_eq!(overridden, [""; 0]);
    assert_eq!(listing(&real)[0], "etc/a = 1 @644:7:0");
    assert!(listing(&real).concat().contains("m.target.wants/web.service"));

    let (_, real) = after_job(&[], config, &[user, unit, "etc/a = edited"]);
    assert_eq!(
        real.warnings,
        ["/etc/a stays as the Containerfile left it, owned by 0:0 and not 7:0"]
    );
}

#[test]
fn the_jobs_result_stands() {
    let config = files([file("/etc/d/a", "1"), file("/etc/d/b", "2")]);
    let cases: [(&[&str], &[&str], &[&str]); 7] = [
        (&["etc/d/", "etc/d/other = x"], &[], &["etc/d/a = 1", "etc/d/b = 2"]),
        (&["etc/d/", "etc/d/a = x"], &["/etc/d/a"], &["etc/d/b = 2"]),
        (&["etc/d/", "etc/d/.wh.b ="], &["/etc/d/b"], &["etc/d/a = 1"]),
        (&["etc/d/ @700"], &["/etc/d"], &["etc/d/a = 1", "etc/d/b = 2"]),
        (&["etc/d/", "etc/d/.wh..wh..opq ="], &["/etc/d/a", "/etc/d/b"], &[]),
        (&["etc/.wh.d ="], &["/etc/d", "/etc/d/a", "/etc/d/b"], &[]),
        (&["etc/d -> /usr/d", "usr/d/a = x"], &["/etc/d", "/etc/d/a", "/etc/d/b"], &[]),
    ];
    for (job, expected_paths, expected_layer) in cases {
        let (overridden, real) = after_job(&[], config.clone(), job);
        assert_eq!(overridden, expected_paths, "{job:?}");
        assert_eq!(listing(&real), expected_layer, "{job:?}");
    }
}

#[test]
fn an_append_is_made_once() {
    let config = files([json!({"path": "/etc/a", "append": [{"source": "data:,+"}]})]);
    assert_eq!(listing(&after_job(&["etc/a = 1"], config.clone(), &[]).1), ["etc/a = 1+"]);
    assert_eq!(listing(&after_job(&["etc/a = 1"], config, &["etc/a = 1+2"]).1), [""; 0]);
}

#[test]
fn an_overwritten_directory_loses_the_bases_files_and_keeps_the_jobs() {
    let config = json!({"storage": {"directories": [{"path": "/etc/d", "overwrite": true}]}});
    let base = ["etc/d/old = 1", "etc/d/sub/old = 1"];
    let (_, real) = after_job(&base, config, &["etc/d/", "etc/d/new = 1", "etc/d/sub/"]);
    assert_eq!(listing(&real), ["etc/d/", "etc/d/.wh.old = ", "etc/d/sub/.wh.old = "]);
}

#[test]
fn the_jobs_version_of_a_file_under_var_is_delivered() {
    let (_, real) = after_job(&[], files([file("/var/a", "config")]), &["var/a = job"]);
    let delivered = Case::new(&[], files([file("/var/a", "job")])).layer();
    assert_eq!(text(&real, MANIFEST), text(&delivered, MANIFEST));
}

#[test]
fn a_job_that_empties_var_does_not_stop_delivery_at_boot() {
    let config = files([file("/var/lib/a", "1")]);
    let (_, real) = after_job(&[], config.clone(), &["var/.wh.lib ="]);
    assert_eq!(listing(&real), [""; 0]);
    assert_eq!(text(&real, MANIFEST), text(&Case::new(&[], config).layer(), MANIFEST));
}

#[test]
fn a_job_sees_only_files_and_units() {
    let mut config = files([file("/var/a", "1")]);
    config["passwd"] = json!({"users": [{"name": "ada", "sshAuthorizedKeys": ["ssh-rsa A"]}]});
    let mut members = members(&provisional(&[], config));
    members.retain(|member| member != "var/");
    assert_eq!(members, ["var/a = 1"]);
}
