//! A Job's steps see exactly the inputs of the foundation, and are never stale.

use machinist_harness::condition;
use serde_json::{Value, json};

use super::pool::{BUILD, MOTD, POLICY, steps, text};
use super::site::{Site, build_of};

const CA: &str = "/etc/pki/anchors/ca.pem";
const BUNDLE: &str = "/etc/bundle";

/// Plays a step that copies the configured CA, and gives the paths that the Job got from the config.
async fn update_ca_certificates(site: &Site, job: &Value) -> Vec<String> {
    let (start, base) = (site.starting_image(job).await, site.registry.pull(&site.base).await);
    site.succeed(job, &[(BUNDLE, start.text(CA))]).await;
    let added = start.files.keys().filter(|path| !base.files.contains_key(*path));
    added
        .filter(|path| !start.files.keys().any(|it| it.starts_with(&format!("{path}/"))))
        .cloned()
        .collect()
}

#[tokio::test]
async fn by_default_every_file_is_an_input_but_no_key_and_no_kernel_argument() {
    let site = Site::start(&[]).await;
    site.worker.set_file(CA, "old").await;
    let user = |key| json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [key]}]}});
    site.worker.ignition("keys", user("ssh-ed25519 AAAA one")).await;
    site.assert_at_rest().await;
    site.worker.configure(steps("RUN update-ca-certificates")).await;
    let job = site.job().await;
    assert_eq!(update_ca_certificates(&site, &job).await, [MOTD, CA]);
    let first = site.worker.wait_ready().await;

    site.worker.set_file(CA, "new").await;
    let job = site.job_after(&job).await;
    update_ca_certificates(&site, &job).await;
    let second = site.worker.wait_ready_after(&first).await;
    assert_eq!(site.file(&second.image, BUNDLE).await, "new");
    let message = text(&condition(&site.get(BUILD, &build_of(&job)).await, "Succeeded")["message"]);
    assert!(message.ends_with(&format!("for a change of {CA}")), "{message}");

    site.worker.ignition("keys", user("ssh-ed25519 AAAA two")).await;
    let third = site.worker.wait_ready_after(&second).await;
    site.worker.machine_config("arguments", json!({"kernelArguments": ["nosmt"]})).await;
    site.worker.wait_ready_after(&third).await;
    assert_eq!(site.jobs_created(), 2);
}

#[tokio::test]
async fn job_inputs_narrow_what_the_steps_see_and_what_runs_them() {
    let site = Site::start(&[]).await;
    site.worker.set_file(CA, "old").await;
    site.worker.set_job_inputs(&["/etc/pki/**"]).await;
    site.wait_for(POLICY, "worker", |it| condition(it, "Ready")["reason"] == "NoMachineOSConfig")
        .await;
    site.assert_at_rest().await;
    site.worker.configure(steps("RUN update-ca-certificates")).await;
    let job = site.job().await;
    site.wait_condition(POLICY, "worker", "Reconciling", "True").await;
    assert_eq!(update_ca_certificates(&site, &job).await, [CA]);
    let first = site.worker.wait_ready().await;
    site.wait_condition(POLICY, "worker", "Ready", "True").await;

    let second = site.worker.edit(&first, "two").await;
    assert_eq!((site.file(&second.image, MOTD).await, site.jobs_created()), ("two".into(), 1));
    site.worker.set_file(CA, "new").await;
    let job = site.job_after(&job).await;
    update_ca_certificates(&site, &job).await;
    let third = site.worker.wait_ready_after(&second).await;
    assert_eq!(site.file(&third.image, BUNDLE).await, "new");

    site.worker.set_job_inputs(&["/etc/[pki"]).await;
    let policy = site.wait_condition(POLICY, "worker", "Stalled", "True").await;
    assert_eq!(policy["status"]["observedGeneration"], policy["metadata"]["generation"]);
    assert!(
        site.worker.wait_reason("InvalidPolicy").await.contains("spec.jobInputs: \"/etc/[pki\"")
    );

    site.delete(POLICY, "worker").await;
    assert_eq!(update_ca_certificates(&site, &site.job_after(&job).await).await, [MOTD, CA]);
    site.worker.wait_ready_after(&third).await;
}
