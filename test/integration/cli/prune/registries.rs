//! Registries that differ, fail or want a login.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{Account, RegistryOptions};

use super::*;
use crate::build::pool::{Pool, secret};
use crate::registry::front::{Act, Seen};

fn refusal(status: u16, code: &str) -> Act {
    Act::answer(status, &[], json!({"errors": [{"code": code, "message": "no"}]}).to_string())
}

/// Google's rules: a manifest cannot be deleted while a tag or an index names it, a tag can, and
/// the tag list has every manifest. This list also comes in pages of one tag.
struct Google {
    tags: BTreeMap<String, String>,
    /// With the parts that each lists.
    manifests: BTreeMap<String, Vec<String>>,
}

impl Google {
    async fn of(shop: &Shop) -> Self {
        let (mut tags, mut manifests) = (BTreeMap::new(), BTreeMap::new());
        for (position, built) in shop.images.iter().enumerate() {
            let (digest, parts) = (shop.digest(position).to_owned(), shop.parts(position).await);
            manifests.extend(parts.iter().map(|part| (part.clone(), Vec::new())));
            manifests.insert(digest.clone(), parts);
            tags.insert(built.name.clone(), digest);
        }
        Self { tags, manifests }
    }

    fn answer(&mut self, seen: &Seen) -> Act {
        if seen.is("GET", "/tags/list") {
            let last = seen.target.split_once("last=").map_or("", |(_, last)| last);
            let tag = self.tags.keys().find(|tag| tag.as_str() > last);
            let link = tag.map(|tag| format!("</v2/os/tags/list?n=1&last={tag}>; rel=\"next\""));
            let manifests: Value = self.manifests.keys().map(|it| (it, json!({}))).collect();
            let page = json!({"tags": Vec::from_iter(tag), "manifest": manifests});
            let headers = Vec::from_iter(link.as_deref().map(|link| ("link", link)));
            return Act::answer(200, &headers, page.to_string());
        }
        let Some((_, version)) = seen.target.split_once("/manifests/") else { return Act::Pass };
        if !self.tags.contains_key(version) && !self.manifests.contains_key(version) {
            refusal(404, "MANIFEST_UNKNOWN")
        } else if seen.method != "DELETE" {
            Act::Pass
        } else if self.tags.remove(version).is_some() {
            Act::status(202)
        } else if self.tags.values().any(|digest| digest == version) {
            refusal(400, "GOOGLE_MANIFEST_DANGLING_TAG")
        } else if self.manifests.values().flatten().any(|part| part == version) {
            refusal(400, "GOOGLE_MANIFEST_DANGLING_PARENT_IMAGE")
        } else {
            self.manifests.remove(version);
            Act::Pass
        }
    }
}

/// Runs the command until it succeeds, cutting each run off after its first change.
async fn finish_step_by_step(
    shop: &Shop,
    mut answer: impl FnMut(&Seen) -> Act + Send + 'static,
    steps: usize,
) {
    let mut all = Vec::new();
    for position in 0..shop.images.len() {
        all.push([shop.parts(position).await, vec![shop.digest(position).into()]].concat());
    }
    let mut has_changed = false;
    shop.front.rule(move |seen| {
        // A read of the list begins a run, or its next image.
        if seen.is("GET", "/tags/list") {
            has_changed = false;
        }
        if has_changed {
            return refusal(403, "DENIED");
        }
        let act = answer(seen);
        has_changed = seen.is_write() && !matches!(&act, Act::Answer(it) if it.status() != 202);
        act
    });
    let mut runs = 1;
    while shop.prune(ALL).await.code != 0 {
        runs += 1;
        assert!(runs <= steps, "no end in {steps} runs");
    }
    assert!(runs > 2, "only {runs} runs");
    let current = all.pop().unwrap();
    for digest in all.concat().iter().chain(&current) {
        let is_left = shop.registry.has(&format!("os@{digest}")).await;
        assert_eq!(is_left, current.contains(digest), "{digest}");
    }
}

#[tokio::test]
async fn a_run_that_is_cut_off_at_any_step_is_finished_by_the_next() {
    let shop = Shop::with_indexes(3).await;
    shop.machinist.terminate().await;
    finish_step_by_step(&shop, |_| Act::Pass, 6).await;
}

#[tokio::test]
async fn so_it_is_where_tags_must_go_first() {
    let shop = Shop::with_indexes(3).await;
    shop.machinist.terminate().await;
    let mut google = Google::of(&shop).await;
    finish_step_by_step(&shop, move |seen| google.answer(seen), 8).await;
}

#[tokio::test]
async fn where_tags_must_go_first_a_tag_on_the_last_page_still_keeps_its_image() {
    let shop = Shop::with_indexes(3).await;
    shop.machinist.terminate().await;
    shop.tag(shop.digest(1), "zzz").await;
    let (mut google, parts) = (Google::of(&shop).await, shop.parts(0).await);
    google.tags.insert("zzz".into(), shop.digest(1).into());
    shop.front.rule(move |seen| google.answer(seen));

    assert_holds(shop.prune(ALL).await.exits(0), "Deleted 1 image.");
    assert_eq!(shop.left().await, [1, 2]);
    assert!(!shop.registry.has(&format!("os@{}", parts[0])).await);
    let untagged = shop.front.take().into_iter().filter(|seen| seen.is("DELETE", "/worker-"));
    let untagged = Vec::from_iter(untagged.map(|seen| seen.target));
    assert_eq!(untagged, [format!("/v2/os/manifests/{}", shop.images[0].name)]);
}

#[tokio::test]
async fn nothing_is_deleted_while_a_tag_cannot_be_read() {
    let shop = Shop::with_images(2).await;
    shop.machinist.terminate().await;
    shop.tag(shop.digest(0), "production").await;
    let faults: [(_, fn() -> Act, _); 4] = [
        ("/manifests/production", || Act::status(404), "404"),
        ("/manifests/production", || refusal(403, "DENIED"), "DENIED"),
        ("/tags/list", || Act::status(404), "cannot list the tags"),
        ("/tags/list", || Act::answer(200, &[], "{}"), "malformed tag list"),
    ];
    for (part, act, message) in faults {
        shop.front.on("GET", part, usize::MAX, act);
        shop.prune(ALL).await.fails(1, message);
    }
    assert_eq!(shop.front.count("DELETE", ""), 0);
}

#[tokio::test]
async fn a_registry_that_cannot_delete_keeps_its_tags_and_fails_the_run() {
    let mut options = RegistryOptions::default();
    options.config.insert("storage".into(), json!({"inmemory": {}}));
    let mut shop = Shop::open("os", Registry::start_with(options).await).await;
    shop.build(3).await;
    let run = shop.prune(ALL).await;
    assert_holds(run.exits(1), "Deleted 0 images.");
    assert_holds(&run.stderr, "pool worker: the registry refused to delete 2 images");
    assert_eq!(shop.front.count("DELETE", "/worker-"), 0);
}

#[tokio::test]
async fn logins_come_from_the_push_secret_or_a_file_and_one_pool_holds_up_no_other() {
    let (cluster, registry) = tokio::join!(Cluster::lease(), Registry::start_secure());
    let (desk, host) = (Desk::at(&cluster), registry.host());
    let base = registry.push("base:1", &Image::minimal_os()).await;
    let login = Account::FIRST.docker_config(host);
    desk.write("ca.pem", registry.ca_pem());
    desk.write("auth.json", login.to_string());
    desk.write_yaml("a.yaml", &[motd("data:,old")]);
    let image = format!("{host}/os:worker-{}", "0".repeat(32));
    desk.run(&format!("build -f a.yaml --pool worker --base-image {base} --push {image} --ca-file ca.pem --authfile auth.json")).exits(0);
    for (name, push_secret) in [("first", "absent"), ("worker", "login")] {
        let pool = Pool::create(&cluster, name, &base, format!("{host}/os")).await;
        pool.configure(json!({"renderedImagePushSecret": {"name": push_secret}})).await;
    }
    cluster.apply(secret("login", &login)).await;
    let prune = |flags: &str| desk.run(&format!("prune -n {} {flags}", cluster.namespace()));

    prune("--pool worker").fails(1, "its certificate authority is not trusted");
    let run = prune("--ca-file ca.pem");
    assert_holds(run.exits(1), "the pool has no current image yet");
    assert_holds(&run.stderr, "pool first: cannot read the push Secret");
    assert_holds(prune("--ca-file ca.pem --authfile auth.json").exits(0), "pool first: ");

    let bundle =
        json!({"file": host.replace(':', ".."), "data": BASE64_STANDARD.encode(registry.ca_pem())});
    let (metadata, spec) = (
        json!({"name": "machine-config-controller"}),
        json!({"imageRegistryBundleData": [bundle]}),
    );
    cluster.create(json!({"apiVersion": API, "kind": "ControllerConfig", "metadata": metadata, "spec": spec})).await;
    let current = format!("{host}/os@sha256:{}", "0".repeat(64));
    cluster.patch_status(CONFIG, "worker", json!({"currentImagePullSpec": current})).await;
    assert_holds(prune(&format!("--pool worker {ALL}")).exits(0), "Deleted 1 image.");
    assert!(!registry.has(&image).await);
}

#[tokio::test]
async fn in_openshifts_internal_registry_the_image_stream_tag_is_deleted_instead() {
    let mut shop = Shop::open("team/os", Registry::start().await).await;
    shop.build(2).await;
    shop.machinist.terminate().await;
    shop.install_crds(&[any_crd("route.openshift.io", "v1", "Route", "Namespaced")]).await;
    let (metadata, spec) = (json!({"name": "default-route"}), json!({"host": shop.front.host}));
    let route = json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": metadata, "spec": spec});
    shop.create_namespace("openshift-image-registry").await.create(route).await;

    let audit = shop.audit_from_now();
    shop.prune(ALL).await.exits(0);
    let writes =
        audit.writes().into_iter().map(|w| [w.verb, w.resource, w.namespace, w.name].join(" "));
    assert_eq!(
        Vec::from_iter(writes),
        [format!("delete imagestreamtags team os:{}", shop.images[0].name)]
    );
    assert_eq!(shop.front.count("DELETE", ""), 0);
}
