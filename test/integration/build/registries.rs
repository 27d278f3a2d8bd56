//! Credentials, and registries that are away.

use machinist_harness::{Account, Cluster, Image, Machinist, Registry, Signal, scratch_dir};
use serde_json::json;

use super::pool::{BUILD, MOTD, Pool, secret};
use super::site::{Site, launcher};

#[tokio::test]
async fn secrets_are_awaited_and_rotated_and_a_refusal_is_no_proof_of_absence() {
    let (cluster, registry, folder) =
        (Cluster::lease().await, Registry::start_secure().await, scratch_dir());
    let ca = folder.path().join("ca.pem");
    std::fs::write(&ca, registry.ca_pem()).unwrap();
    let launcher =
        launcher(&cluster, "render,build").args(&["--registry-ca-file", ca.to_str().unwrap()]);
    let mut site = Site::with(launcher, cluster, registry).await;
    let [login, rotated] =
        [Account::FIRST, Account::SECOND].map(|a| a.docker_config(site.registry.host()));

    site.worker.configure(json!({"baseImagePullSecret": {"name": "pull"}})).await;
    assert!(
        site.worker.wait_reason("SecretMissing").await.contains("baseImagePullSecret: Secret pull")
    );
    assert_eq!(site.worker.wait_pool_reason("SecretMissing").await["status"], "True");
    assert_eq!(site.machinist.metrics().await.value("machinist_build_degraded", &[]), Some(1.0));
    site.apply(secret("pull", &json!({"auths": {"example.com": 7}}))).await;
    site.worker.wait_reason("SecretInvalid").await;
    site.apply(secret("pull", &login)).await;
    site.worker.wait_reason("RegistryDenied").await;
    site.apply(secret("push", &login)).await;
    let first = site.worker.wait_ready().await;
    let second = site.worker.edit(&first, "two").await;
    assert_eq!(site.machinist.metrics().await.value("machinist_build_degraded", &[]), Some(0.0));

    site.registry.set_account(Account::SECOND).await;
    site.worker.set_motd("one").await;
    site.worker.wait_reason("RegistryDenied").await;
    site.apply(secret("push", &rotated)).await;
    assert_eq!(site.worker.wait_ready_after(&second).await, first);

    let events = serde_json::to_string(&site.events("worker").await).unwrap();
    assert!(!(site.machinist.log() + &events).contains(Account::FIRST.password));
}

#[tokio::test]
async fn without_any_pull_secret_the_refusal_is_reported_until_the_default_one_appears() {
    let options = machinist_harness::RegistryOptions { basic_auth: true, ..Default::default() };
    let site = Site::on(Cluster::lease().await, Registry::start_with(options).await, &[]).await;
    let login = Account::FIRST.docker_config(site.registry.host());
    site.apply(secret("push", &login)).await;
    site.worker.configure(json!({})).await;
    site.worker.wait_reason("RegistryDenied").await;

    site.apply(secret("global-pull-secret-copy", &login)).await;
    site.worker.wait_ready().await;
}

#[tokio::test]
async fn a_frozen_registry_holds_up_no_other_pool_no_lease_and_no_probe() {
    let (cluster, registry) = (Cluster::lease().await, Registry::start().await);
    let mut frozen = Registry::start().await;
    let launcher = Machinist::launcher(env!("CARGO_BIN_EXE_machinist"), &cluster)
        .args(&["--controllers=render,build", "--workers=1"])
        .args(&["--insecure-registry", registry.host(), "--insecure-registry", frozen.host()]);
    let site = Site::with(launcher, cluster, registry).await;
    // One pushes there, from the base that `worker` has too. The other has its base there.
    let stuck = Pool::create(&site, "stuck", &site.base, format!("{}/os", frozen.host())).await;
    let far = frozen.push("base:far", &Image::minimal_os()).await;
    let starved = Pool::create(&site, "starved", &far, site.worker.repository.clone()).await;
    frozen.process().signal(Signal::STOP);
    stuck.configure(json!({})).await;
    starved.configure(json!({})).await;
    site.wait_list(BUILD, |builds| builds.len() == 2).await;
    let renewed = site.get("Lease", "machinist").await["spec"]["renewTime"].clone();

    let first = site.worker.first_build().await;
    site.worker.edit(&first, "two").await;
    site.wait_for("Lease", "machinist", |lease| lease["spec"]["renewTime"] != renewed).await;
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(site.machinist.probe(probe).await.unwrap().0, 200);
    }
    // The first attempt is still waiting for an answer.
    stuck.wait_reason("Building").await;
    assert!(stuck.config().await["status"]["currentImagePullSpec"].is_null());

    frozen.process().kill();
    stuck.wait_reason("RegistryUnavailable").await;
    frozen.restart().await;
    assert_eq!(frozen.pull(&stuck.wait_ready().await.image).await.text(MOTD), "one");
    starved.wait_ready().await;
}

#[tokio::test]
async fn an_outage_during_a_rollback_is_no_proof_of_absence() {
    let mut site = Site::start(&[]).await;
    let first = site.worker.first_build().await;
    let second = site.worker.edit(&first, "two").await;
    site.registry.process().kill();
    site.worker.set_motd("one").await;
    site.worker.wait_reason("RegistryUnavailable").await;
    assert_eq!(site.worker.config().await["status"]["currentImagePullSpec"], second.image);

    site.registry.restart().await;
    assert_eq!(site.worker.wait_ready_after(&second).await, first);
}
