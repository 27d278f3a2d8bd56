//! Builds that need a Job.

use machinist_harness::{Authority, Cluster, Image, Registry, condition, eventually_eq};
use serde_json::{Value, json};

use super::job_result;
use super::pool::{BUILD, CONFIG, MOTD, POOL, Pool, key, name, secret, steps, text};
use super::site::{Site, build_of, launcher};

const MADE: (&str, &str) = ("/usr/made", "by the Job");

#[tokio::test]
async fn a_job_makes_the_foundation_that_later_edits_reuse() {
    let flags = [
        "--build-requests=cpu=1,memory=2Gi",
        "--build-deadline=10m",
        "--builder-image=example.com/b:1",
    ];
    let site = Site::start(&flags).await;
    site.apply(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "etc-yum-repos-d"}}),
    )
    .await;
    site.worker.set_job_inputs(&[]).await;
    site.assert_at_rest().await;
    site.worker.configure(steps("FROM configs AS final\nRUN make")).await;

    let job = site.job().await;
    let (build, pod) = (build_of(&job), &job["spec"]["template"]["spec"]);
    assert_eq!(job["spec"]["activeDeadlineSeconds"], 600);
    assert_eq!(job["metadata"]["annotations"][key("has-etc-yum-repos-d")], "");
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(pod["containers"][0]["image"], "example.com/b:1");
    assert_eq!(pod["containers"][0]["resources"]["requests"], json!({"cpu": "1", "memory": "2Gi"}));
    let is_the_jobs = |input: &Value| input["metadata"]["ownerReferences"][0]["kind"] == "Job";
    let files = site.wait_for("ConfigMap", &format!("containerfile-{build}"), is_the_jobs).await;
    assert!(
        text(&files["data"]["Containerfile"])
            .contains(" AS configs\nFROM configs AS final\nRUN make")
    );
    site.wait_condition(BUILD, &build, "Prepared", "True").await;
    site.worker.wait_pool_reason("Building").await;

    site.patch_status("Job", &name(&job), json!({"active": 1})).await;
    let building = site.wait_condition(BUILD, &build, "Building", "True").await;
    assert_eq!(building["status"]["builder"]["job"]["name"], name(&job));
    site.apply(secret("push", &json!({"auths": {"example.com": {"auth": "YTpi"}}}))).await;
    let rotated = site.get("Secret", "push").await["data"].clone();
    let mut copy =
        site.wait_for("Secret", &format!("final-{build}"), |copy| copy["data"] == rotated).await;

    site.succeed(&job, &[MADE]).await;
    let first = site.worker.wait_ready().await;
    for kind in ["Job", "Pod"] {
        site.wait_list(kind, <[Value]>::is_empty).await;
    }
    site.wait_gone("Secret", &name(&copy)).await;
    // As a deposed leader's first write of it would be, if that arrived now.
    let owner = json!({"apiVersion": key("v1"), "kind": BUILD, "name": build, "uid": first.uid});
    copy["metadata"]["ownerReferences"] = json!([owner]);
    copy["metadata"]["resourceVersion"] = Value::Null;
    site.wait_gone("Secret", &name(&site.create(copy).await)).await;
    assert_eq!(site.registry.tags("os").await, [build.as_str()]);

    let second = site.registry.pull(&site.worker.edit(&first, "two").await.image).await;
    assert_eq!((second.text(MOTD), second.text(MADE.0)), ("two", MADE.1));
    assert_eq!(second.layers.len(), site.registry.pull(&site.base).await.layers.len() + 2);
    assert_eq!(site.jobs_created(), 1);

    let metrics = site.machinist.metrics().await;
    let of = |name, state| metrics.value(name, &[("pool", "worker"), ("state", state)]);
    for name in ["ocl_build_total", "ocl_image_push_total"] {
        assert_eq!((of(name, "succeeded"), of(name, "failed")), (Some(2.0), Some(0.0)), "{name}");
    }
    for name in ["ocl_build_duration_seconds_count", "ocl_image_push_duration_seconds_count"] {
        assert_eq!(of(name, "succeeded"), Some(2.0), "{name}");
    }
    assert_eq!(metrics.value("ocl_build_queue_duration_seconds_count", &[]), Some(1.0));
}

#[tokio::test]
async fn a_degraded_pool_lets_its_build_finish_but_not_one_that_is_outdated() {
    let site = Site::start(&[]).await;
    site.worker.configure(steps("RUN make")).await;
    let job = site.job().await;
    site.worker.machine_config("bad", json!({"extensions": ["unknown"]})).await;
    site.wait_condition(POOL, "worker", "RenderDegraded", "True").await;
    site.worker.wait_reason("PoolDegraded").await;
    site.succeed(&job, &[MADE]).await;
    site.wait_condition(BUILD, &build_of(&job), "Succeeded", "True").await;
    site.assert_at_rest().await;
    assert!(site.worker.config().await["status"]["currentImagePullSpec"].is_null());

    site.delete("MachineConfig", "worker-bad").await;
    let first = site.worker.wait_ready().await;
    site.worker.configure(steps("RUN old")).await;
    site.job_after(&job).await;
    site.worker.machine_config("bad", json!({"extensions": ["unknown"]})).await;
    site.wait_condition(POOL, "worker", "RenderDegraded", "True").await;
    site.worker.configure(steps("RUN new")).await;
    site.worker.wait_reason("PoolDegraded").await;
    site.wait_builds(&[&first.name]).await;
    site.wait_list("Job", <[Value]>::is_empty).await;
}

#[tokio::test]
async fn a_deleted_pool_stops_its_running_build_and_keeps_its_image() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    site.worker.configure(steps("RUN make")).await;
    site.job().await;

    site.delete(POOL, "worker").await;
    site.worker.wait_reason("WaitingForPool").await;
    site.wait_builds(&[&first.name]).await;
    site.wait_list("Job", <[Value]>::is_empty).await;
    assert!(site.registry.has(&first.image).await);
}

#[tokio::test]
async fn the_jobs_version_of_an_input_stands() {
    let site = Site::start(&[]).await;
    site.worker.set_job_inputs(&[MOTD]).await;
    site.assert_at_rest().await;
    site.worker.configure(steps("RUN sed -i s/one/ONE/ /etc/motd")).await;
    let job = site.job().await;
    site.succeed(&job, &[(MOTD, "ONE")]).await;
    let first = site.worker.wait_ready().await;

    site.worker.set_file("/etc/other", "x").await;
    let second = site.worker.wait_ready_after(&first).await;
    assert_eq!(site.file(&second.image, MOTD).await, "ONE");
    site.worker.set_motd("two").await;
    site.succeed(&site.job_after(&job).await, &[(MOTD, "TWO")]).await;
    assert_eq!(site.file(&site.worker.wait_ready_after(&second).await.image, MOTD).await, "TWO");
}

#[tokio::test]
async fn a_failed_job_is_reported_once_with_its_cause_and_retries_are_not_failures() {
    let site = Site::start(&[]).await;
    site.worker.configure(steps("RUN false")).await;
    let job = site.job().await;
    let build = build_of(&job);
    site.pod(&job, json!({"waiting": {"reason": "ErrImagePull", "message": "no such image"}}))
        .await;
    assert!(site.worker.wait_reason("JobNotStarting").await.contains("no such image"));
    site.delete("Pod", &name(&site.list("Pod").await[0])).await;

    site.patch_status("Job", &name(&job), json!({"active": 1, "failed": 1})).await;
    site.wait_event(&build, "JobRetrying").await;
    site.wait_condition(BUILD, &build, "Building", "True").await;
    assert!(!site.events(&build).await.iter().any(|event| event["reason"] == "JobFailed"));

    site.fail(&job, &format!("{}No match for argument: vim", "noise\n".repeat(300))).await;
    let failed = site.wait_condition(BUILD, &build, "Failed", "True").await;
    assert!(
        text(&condition(&failed, "Failed")["message"]).starts_with("No match for argument: vim")
    );
    assert!(site.worker.wait_reason("BuildFailed").await.starts_with("No match for argument: vim"));
    assert!(text(&site.wait_event(&build, "BuildFailed").await["message"]).ends_with("vim"));
    site.wait_event(&build, "JobFailed").await;
    site.worker.annotate("unrelated", "wakes the controller").await;
    site.assert_at_rest().await;

    let events = site.events("worker").await;
    let degraded = events
        .iter()
        .filter(|e| e["reason"] == "BuildDegraded" && text(&e["message"]).contains("vim"));
    assert_eq!(degraded.map(|event| event["series"].is_null()).collect::<Vec<_>>(), [true]);
    let metrics = site.machinist.metrics().await;
    assert_eq!(metrics.value("ocl_build_total", &[("state", "failed")]), Some(1.0));
    assert_eq!(metrics.value("ocl_active_builds", &[]), Some(0.0));
    for name in ["ocl_build_state", "ocl_build_job_state", "ocl_image_push_state"] {
        let series = [&[][..], &[("state", "failed")]].map(|labels| metrics.value(name, labels));
        assert_eq!(series, [Some(1.0); 2], "{name}");
    }
    let [start, end] = ["start", "end"]
        .map(|which| metrics.value(&format!("ocl_build_{which}_timestamp_seconds"), &[]).unwrap());
    assert!(start < end);
    assert_eq!(metrics.value("ocl_build_retries_total", &[]), Some(1.0));
    assert_eq!(site.list("Job").await.len(), 1, "it stays to be looked at");
}

#[tokio::test]
async fn a_rebuild_replaces_a_failed_or_interrupted_builds_job() {
    let site = Site::start(&[]).await;
    site.worker.configure(steps("RUN make")).await;
    let failed = site.job().await;
    site.fail(&failed, "no").await;
    site.worker.wait_reason("BuildFailed").await;

    site.worker.annotate("rebuild", "").await;
    let deleted = site.job_after(&failed).await;
    site.wait_for(BUILD, &build_of(&deleted), |build| !build["status"]["builder"].is_null()).await;
    site.try_delete("Job", &name(&deleted), json!({"propagationPolicy": "Background"}))
        .await
        .unwrap();
    site.worker.wait_reason("BuildInterrupted").await;
    site.wait_event(&build_of(&deleted), "BuildInterrupted").await;

    site.worker.annotate("rebuild", "").await;
    site.succeed(&site.job_after(&deleted).await, &[MADE]).await;
    assert_eq!(site.file(&site.worker.wait_ready().await.image, MADE.0).await, MADE.1);
    assert_eq!(site.jobs_created(), 3);
}

#[tokio::test]
async fn an_outdated_build_gives_way_and_never_cancels_the_valid_one() {
    let site = Site::start(&[]).await;
    site.worker.configure(steps("RUN old")).await;
    let old = site.job().await;
    let mut outdated = site.get(BUILD, &build_of(&old)).await;
    site.worker.configure(steps("RUN new")).await;
    let valid = site.job_after(&old).await;
    site.wait_builds(&[&build_of(&valid)]).await;

    outdated["metadata"]["resourceVersion"] = Value::Null;
    site.create(outdated).await;
    site.wait_builds(&[&build_of(&valid)]).await;
    site.succeed(&valid, &[MADE]).await;
    let built = site.worker.wait_ready().await;
    assert_eq!(built.name, build_of(&valid));
    assert_eq!(site.jobs_created(), 2);
    // What the superseded Job left is for `machinist prune`.
    let mut tags = vec![built.name, format!("{}-configs", build_of(&old))];
    tags.sort();
    eventually_eq("the tags", tags, async || site.registry.tags("os").await).await;
}

#[tokio::test]
async fn a_job_that_ends_while_the_controller_is_down_is_recorded_at_start() {
    let mut site = Site::start(&[]).await;
    site.worker.configure(steps("RUN make")).await;
    let job = site.job().await;
    site.machinist.kill();
    // Its pod has been collected too, and the digest with it.
    job_result::push(&site.registry, &job, &[MADE]).await;
    site.complete(&job).await;

    site.machinist.restart().await;
    assert_eq!(site.file(&site.worker.wait_ready().await.image, MADE.0).await, MADE.1);
    assert_eq!(site.jobs_created(), 1);
}

#[tokio::test]
async fn a_long_pool_name_still_gets_a_job() {
    let site = Site::start(&[]).await;
    let pool =
        Pool::create(&site, &"long".repeat(14), &site.base, site.worker.repository.clone()).await;
    pool.configure(steps("RUN make")).await;
    site.succeed(&site.job().await, &[MADE]).await;
    assert_eq!(site.file(&pool.wait_ready().await.image, MADE.0).await, MADE.1);
}

#[tokio::test]
async fn a_job_builds_the_containerfile_of_its_nodes_architecture() {
    let site = Site::start(&[]).await;
    let images =
        ["amd64", "s390x"].map(|architecture| Image::minimal_os().architecture(architecture));
    let base = site.registry.push_index("base:multi", &images).await;
    let pool = json!({"osImageURL": base});
    site.worker.machine_config("base", pool).await;
    site.node("s390x", "").await;
    site.assert_at_rest().await;
    let entries = json!([{"content": "RUN generic"}, {"containerfileArch": "S390X", "content": "RUN mainframe"}]);
    site.worker.configure(json!({"containerFile": entries})).await;

    let job = site.job().await;
    assert_eq!(
        job["spec"]["template"]["spec"]["nodeSelector"],
        json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": "s390x"})
    );
    assert_eq!(job["spec"]["template"]["spec"]["tolerations"][0]["value"], "s390x");
    let files = site.get("ConfigMap", &format!("containerfile-{}", build_of(&job))).await;
    assert!(text(&files["data"]["Containerfile"]).ends_with("AS configs\nRUN mainframe\n"));

    site.node("amd64", "").await;
    let pod = site.job_after(&job).await["spec"]["template"]["spec"].take();
    assert_eq!(pod["nodeSelector"]["kubernetes.io/arch"], "amd64");
}

async fn set_trust_bundle(site: &Site) {
    let pem = Authority::generate().pem();
    let spec = json!({"additionalTrustBundle": base64::Engine::encode(&base64::prelude::BASE64_STANDARD, pem)});
    let metadata = json!({"name": "machine-config-controller"});
    site.create(json!({"apiVersion": key("v1"), "kind": "ControllerConfig", "metadata": metadata, "spec": spec})).await;
}

#[tokio::test]
async fn a_new_trust_bundle_replaces_a_seeded_image_too() {
    let site = Site::start(&["--reuse-image-for-file-changes"]).await;
    let own = site.registry.push("os:latest", &Image::minimal_os()).await;
    let mut config = site.worker.config_with(json!({}));
    config["metadata"]["annotations"] = json!({key("pre-built-image"): own});
    site.create(config).await;
    let seeded = site.worker.wait_ready().await;

    set_trust_bundle(&site).await;
    site.succeed(&site.job().await, &[MADE]).await;
    assert_ne!(site.worker.wait_ready_after(&seeded).await.image, own);
    assert!(site.registry.has(&own).await);
}

#[tokio::test]
async fn a_build_that_failed_for_its_architecture_is_made_again_for_another() {
    let site = Site::start(&[]).await;
    site.node("amd64", "").await;
    let base = format!("{}/base:arm", site.registry.host());
    site.registry.push("base:arm", &Image::minimal_os().architecture("arm64")).await;
    site.worker
        .machine_config("base", json!({"osImageURL": base, "kernelType": "64k-pages"}))
        .await;
    site.assert_at_rest().await;
    site.worker.configure(json!({})).await;
    assert!(site.worker.wait_reason("BuildFailed").await.contains("the pool is amd64"));

    site.node("arm64", "").await;
    site.succeed(&site.job().await, &[MADE]).await;
    site.worker.wait_ready().await;
}

#[tokio::test]
async fn an_undo_during_a_rebuild_never_goes_back_to_the_earlier_jobs_result() {
    let site = Site::start(&[]).await;
    site.worker.set_job_inputs(&[]).await;
    site.assert_at_rest().await;
    site.worker.configure(steps("RUN dnf update")).await;
    site.succeed(&site.job().await, &[MADE]).await;
    let first = site.worker.wait_ready().await;
    let second = site.worker.edit(&first, "two").await;
    site.wait_list("Job", <[Value]>::is_empty).await;
    site.worker.annotate("rebuild", "").await;
    let superseded = site.job().await;

    site.worker.set_motd("one").await;
    site.succeed(&site.job_after(&superseded).await, &[(MADE.0, "updated")]).await;
    let undone = site.worker.wait_ready_after(&second).await;
    let redone = site.worker.edit(&undone, "two").await;
    assert_eq!(site.file(&redone.image, MADE.0).await, "updated");
    assert_eq!(site.jobs_created(), 3);
}

#[tokio::test]
async fn a_new_trust_bundle_gives_a_further_build() {
    let site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    set_trust_bundle(&site).await;

    let job = site.job().await;
    site.succeed(&job, &[MADE]).await;
    assert_eq!(site.worker.wait_ready_after(&first).await.name, format!("{}-2", first.name));
}

#[tokio::test]
async fn the_documented_rights_are_enough() {
    let (cluster, registry) = (Cluster::lease().await, Registry::start().await);
    let roles = include_str!("../../../manifests/rbac/build.yaml");
    for role in cluster.apply_yaml(roles).await {
        let (kind, group) = (text(&role["kind"]), "rbac.authorization.k8s.io");
        let binding = json!({
            "apiVersion": role["apiVersion"], "kind": format!("{kind}Binding"), "metadata": {"name": name(&role)},
            "roleRef": {"apiGroup": group, "kind": kind, "name": name(&role)},
            "subjects": [{"apiGroup": group, "kind": "User", "name": "builder"}],
        });
        cluster.create(binding).await;
    }
    let builder = launcher(&cluster, "build").args(&["--insecure-registry", registry.host()]);
    let site =
        Site::with(builder.kubeconfig(cluster.kubeconfig_for_user("builder")), cluster, registry)
            .await;
    let _render = launcher(&site, "render").start().await;

    site.worker.configure(steps("RUN make")).await;
    let failed = site.job().await;
    site.fail(&failed, "no").await;
    site.worker.wait_reason("BuildFailed").await;
    site.worker.annotate("rebuild", "").await;
    site.succeed(&site.job_after(&failed).await, &[MADE]).await;
    let built = site.worker.wait_ready().await;
    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    assert!(site.registry.has(&built.image).await);

    // The rights to watch may have been granted late.
    let mut refused = site.audit().requests();
    refused
        .retain(|r| r.code == 403 && (r.is_write() || r.verb == "get" || r.resource == "events"));
    assert!(refused.is_empty(), "{refused:#?}");
}

#[tokio::test]
async fn a_job_is_unconfined_only_where_pod_security_allows_it() {
    let site = Site::start(&[]).await;
    let (mut job, unconfined) = (Value::Null, json!({"type": "Unconfined"}));
    for (level, expected) in [("privileged", &unconfined), ("baseline", &Value::Null)] {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        site.patch("Namespace", site.namespace(), json!({"metadata": {"labels": labels}})).await;
        let container =
            json!({"name": "a", "image": "a", "securityContext": {"seccompProfile": unconfined}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [container]}});
        let is_admitted = async || site.dry_run(pod.clone()).await.is_ok();
        machinist_harness::eventually_eq("admission", !expected.is_null(), is_admitted).await;

        site.worker.configure(steps(&format!("RUN echo {level}"))).await;
        job = site.job_after(&job).await;
        let context = &job["spec"]["template"]["spec"]["containers"][0]["securityContext"];
        assert_eq!([&context["seccompProfile"], &context["appArmorProfile"]], [expected; 2]);
    }
    assert_eq!(site.list("Pod").await, [Value::Null; 0], "asking creates no pod");
}
