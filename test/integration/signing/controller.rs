//! A pool's signatures, from the day that signing is switched on until its images are pruned.

use machinist_harness::{Cluster, Image, Registry, condition, eventually};

use super::verifiers::{Cosign, Host};
use super::*;
use crate::build::pool::{BUILD, Built, CONFIG, steps};
use crate::build::site::Site;
use crate::registry::front::{Act, Front};

fn trusting() -> Value {
    policy(json!({"signing": {"secretName": "os-signing", "trust": true}}))
}

async fn host(site: &Site, built: &Built) -> Host {
    Host::running(&site.registry.pull(&built.image).await)
}

async fn wait_message(site: &Site, reason: &str, part: &str) {
    eventually("the condition names the cause", async || {
        let message = site.worker.wait_reason(reason).await;
        if message.contains(part) { Ok(()) } else { Err(message) }
    })
    .await;
}

#[tokio::test]
async fn keys_rotate_with_no_moment_at_which_a_node_refuses_an_image() {
    let (mut site, old) = tokio::join!(Site::start(&["--build-history-limit=2"]), Key::encrypted());
    let new = Key::plain();
    let images = ["amd64", "arm64"].map(|name| Image::minimal_os().architecture(name));
    site.registry.push_index("base:latest", &images).await;
    let unsigned = site.tagged_base_build().await;

    site.apply(trusting()).await;
    wait_message(&site, "SecretMissing", "Secret os-signing does not exist").await;
    let (old_key, new_key) = (old.private(), new.private());
    for (entries, cause) in [
        (&[("cosign.pub", &*old.public())][..], "it has 0 entries named *.key"),
        (&[("a.key", &*new_key), ("b.key", "nonsense")], "b.key: it is not a private key"),
        (&[("old.key", &*old_key)], "put it in old.password"),
    ] {
        set_secret(&site, entries).await;
        wait_message(&site, "SecretInvalid", cause).await;
    }
    assert_eq!(site.worker.config().await["status"]["currentImagePullSpec"], unsigned.image);

    let password = format!("{}\n", old.password);
    let [old_key, password, new_key] =
        [("old.key", &*old_key), ("old.password", &*password), ("new.key", &*new_key)];
    set_secret(&site, &[old_key, password]).await;
    let first = site.worker.wait_ready_after(&unsigned).await;
    let on_first = host(&site, &first).await;
    on_first.pull(&unsigned.image).await.unwrap();

    set_secret(&site, &[new_key]).await;
    wait_message(&site, "TrustedKeyRemoved", "Nodes that run the current image").await;
    set_secret(&site, &[old_key, password, new_key]).await;
    let second = site.worker.wait_ready_after(&first).await;
    on_first.pull(&second.image).await.unwrap();

    site.node("amd64", &first.image).await;
    // The manager's cache of nodes may be behind its cache of Secrets. A new manager's is not.
    site.machinist.kill();
    let mut told = site.machinist.log();
    set_secret(&site, &[new_key]).await;
    site.machinist.restart().await;
    wait_message(&site, "TrustedKeyRemoved", "Node node would refuse").await;
    site.node("amd64", &second.image).await;
    let third = site.worker.wait_ready_after(&second).await;
    host(&site, &second).await.pull(&third.image).await.unwrap();
    let on_third = host(&site, &third).await;
    for earlier in [&second, &first, &unsigned] {
        on_third.pull(&earlier.image).await.unwrap();
    }
    assert_refused(on_first.pull(&third.image).await, "signature verification failed");
    new.verify(Cosign::V3, &first.image).await.unwrap();
    let provenance = new.provenance(&third.image).await;
    let names = provenance["buildDefinition"]["resolvedDependencies"].as_array().unwrap().iter();
    let names = Vec::from_iter(names.map(|it| it["name"].as_str().unwrap()));
    assert_eq!(names, ["base", "MachineConfig/worker-base", "MachineConfig/worker-motd"]);
    assert_eq!(provenance["runDetails"]["metadata"]["invocationId"], third.name);

    // Nodes could go back to the first image, but could never leave it.
    for (image, reason) in [(&first.image, "TrustedKeyRemoved"), (&second.image, "NoFollower")] {
        site.patch(POLICY, "worker", json!({"spec": {"pin": image}})).await;
        site.wait_for(POLICY, "worker", |it| condition(it, "Pinned")["reason"] == reason).await;
    }
    site.patch(POLICY, "worker", json!({"spec": {"pin": null}})).await;

    for kind in [CONFIG, BUILD, POLICY, "Event"] {
        told += &json!(site.list(kind).await).to_string();
    }
    told += &site.machinist.log();
    let secrets = [old_key, new_key].map(|(_, pem)| pem.lines().nth(2).unwrap());
    assert!(!secrets.iter().chain([&old.password]).any(|secret| told.contains(secret)));

    // Prune also finds the signatures of an image that is gone already, but leaves a stranger's.
    site.machinist.terminate().await;
    site.delete("Node", "node").await;
    for earlier in [&first, &second] {
        site.patch(BUILD, &earlier.name, json!({"metadata": {"finalizers": []}})).await;
        site.delete(BUILD, &earlier.name).await;
    }
    let strangers = site.registry.push("os:other", &Image::minimal_os()).await;
    old.sign(Cosign::V2, &strangers).await;
    site.registry.delete(&strangers).await;
    let (_, index) = site.registry.manifest(&first.image).await.unwrap();
    for part in index["manifests"].as_array().unwrap() {
        site.registry.delete(&format!("os@{}", part["digest"].as_str().unwrap())).await;
    }
    site.registry.delete(&first.image).await;
    let (_, list) = site
        .registry
        .manifest(signatures_of(&second.image).trim_end_matches(".sig"))
        .await
        .unwrap();
    let mut prune = Machinist::command(env!("CARGO_BIN_EXE_machinist"));
    prune.args(["prune", "--delete", "--keep=0", "--older-than=0s", "-n", site.namespace()]);
    prune.args(["--insecure-registry", site.registry.host()]).env("KUBECONFIG", site.kubeconfig());
    run(prune).await.unwrap();
    let bundle = list["manifests"][0]["digest"].as_str().unwrap();
    assert!(!site.registry.has(&format!("os@{bundle}")).await);
    assert!(site.registry.has(&signatures_of(&strangers)).await);
    // With the stranger's: the image, its list of referrers, and the signatures of it and two parts.
    assert_eq!(site.registry.tags("os").await.len(), 6, "{:#?}", site.registry.tags("os").await);
    on_third.pull(&third.image).await.unwrap();
}

#[tokio::test]
async fn no_status_names_an_image_without_its_signature() {
    let (cluster, registry) = tokio::join!(Cluster::lease(), Registry::start());
    let front = Front::before(registry.host()).await;
    let flags = ["--insecure-registry", &front.host, "--resync-period=1s"];
    let mut site = Site::on(cluster, registry, &flags).await;
    site.worker.repository = format!("{}/os", front.host);
    let direct = |image: &str| image.replace(&front.host, site.registry.host());
    let signer = Key::plain();
    set_secret(&site, &[("a.key", &signer.private())]).await;
    site.apply(trusting()).await;
    site.wait_condition(POLICY, "worker", "Reconciling", "True").await;

    front.on("PUT", ".sig", usize::MAX, || Act::status(403));
    site.worker.configure(steps("RUN make")).await;
    let job = site.job().await;
    let start =
        direct(job["metadata"]["annotations"]["machinist/provisional-image"].as_str().unwrap());
    assert!(!site.registry.pull(&start).await.files.contains_key("/etc/containers/policy.json"));
    assert!(!job.to_string().contains("os-signing"), "{job:#}");
    site.succeed(&job, &[("/made", "1")]).await;
    site.worker.wait_reason("SignatureRefused").await;
    assert!(site.worker.config().await["status"]["currentImagePullSpec"].is_null());
    let build = site.list(BUILD).await.remove(0);
    assert!(build["status"]["digestedImagePushSpec"].is_null(), "{build:#}");

    front.rule(|_| Act::Pass);
    let built = site.worker.wait_ready().await;
    let host = Host::running(&site.registry.pull(&direct(&built.image)).await);
    host.pull(&built.image).await.unwrap();
    let provenance = signer.provenance(&built.image).await.to_string();
    assert!(provenance.contains(r#""Containerfile""#) && !provenance.contains("RUN make"));

    let signatures = signatures_of(&direct(&built.image));
    site.registry.delete(&signatures).await;
    eventually("the signature is back", async || {
        site.registry.has(&signatures).await.then_some(()).ok_or("it is absent")
    })
    .await;
    host.pull(&built.image).await.unwrap();
}

#[tokio::test]
async fn a_jobs_image_is_not_signed_on_the_word_of_its_tag() {
    let site = Site::start(&[]).await;
    set_secret(&site, &[("a.key", &Key::plain().private())]).await;
    site.apply(trusting()).await;
    site.wait_condition(POLICY, "worker", "Reconciling", "True").await;
    site.worker.configure(steps("RUN make")).await;
    let job = site.job().await;
    crate::build::job_result::push(&site.registry, &job, &[("/made", "1")]).await;
    site.complete(&job).await;

    wait_message(&site, "BuildFailed", "the Job's pod is gone").await;
    let tags = site.registry.tags("os").await;
    assert!(!tags.iter().any(|tag| tag.ends_with(".sig")), "{tags:?}");
    site.worker.annotate("rebuild", "").await;
    site.succeed(&site.job_after(&job).await, &[("/made", "1")]).await;
    site.worker.wait_ready().await;
}
