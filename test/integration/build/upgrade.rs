//! Today's manager, on what version 0.1.0 and the Go original stored. See test/data/upgrade.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use machinist_harness::{
    Api, Cluster, Entry, Image, Machinist, PulledImage, Registry, condition, repository_root,
    scratch_dir,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::job_result;
use super::pool::{BUILD, Built, CONFIG, MOTD, POOL, Pool, key, name, secret, steps, text};
use super::site::launcher;

/// Build names hash the registry's host, so the manager reaches the test's registry under this
/// name, with that registry as its HTTP proxy.
const HOST: &str = "registry.invalid";
const NAMESPACE: &str = "machinist";
/// In each base image.
const BASE_VERSION: &str = "/usr/lib/base-version";
const MADE: &str = "/usr/made";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";
/// Longer than an image waits to be handed over.
const SETTLING_TIME: Duration = Duration::from_secs(6);

/// By repository and digest: the tags of that manifest.
type Manifests = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

#[tokio::test]
async fn the_upgrade_alone_builds_nothing_and_hands_nothing_over() {
    let site = Upgraded::start(Upstream::HasMoved).await;
    site.assert_nothing_has_changed().await;

    for build in site.api.list(BUILD).await {
        let finalizers = build["metadata"]["finalizers"].to_string();
        assert!(!finalizers.contains("machinist/prune"), "{} has {finalizers}", name(&build));
    }
    for config in site.api.list(CONFIG).await {
        for obsolete in ["rebuilding", "retired-images", "foundation"] {
            let value = &config["metadata"]["annotations"][format!("machinist/{obsolete}")];
            assert!(value.is_null(), "{} still has {obsolete}", name(&config));
        }
        let verdict = match name(&config).as_str() {
            "failed" => "Stalled",
            "running" => "Reconciling",
            _ => "Ready",
        };
        for type_ in ["Ready", "Reconciling", "Stalled"] {
            let is_true = condition(&config, type_)["status"] == "True";
            assert_eq!(is_true, type_ == verdict, "{type_} of {:#}", config["status"]);
        }
    }

    let is_marked =
        |build: &&Value| build["metadata"]["annotations"]["machinist/keep-image"].is_string();
    let marked = site.recorded(BUILD).find(is_marked).unwrap();
    let image = text(&marked["status"]["digestedImagePushSpec"]);
    let config = site.api.get(CONFIG, "plain").await;
    let history = text(&config["metadata"]["annotations"]["machinist/image-history"]);
    let digest = image.split_once('@').unwrap().1;
    assert!(history.lines().any(|it| it.starts_with(digest) && it.ends_with(" keep")), "{history}");

    let Upgraded { mut machinist, cluster, .. } = site;
    let audit = cluster.audit_from_now();
    machinist.restart().await;
    cluster.assert_at_rest().await;
    assert!(audit.writes().is_empty(), "{:#?}", audit.writes());
}

#[tokio::test]
async fn edits_keep_a_base_that_upstream_dropped_before_the_upgrade() {
    let site = Upgraded::start(Upstream::HasDropped).await;
    site.assert_nothing_has_changed().await;

    for pool in ["plain", "multi", "rebuilt"].map(|name| site.pool(name)) {
        let built = pool.edit(&pool.wait_ready().await, "edited").await;
        let architectures: &[_] =
            if pool.name == "multi" { &["amd64", "arm64"] } else { &["amd64"] };
        for architecture in architectures {
            let image = site.registry.pull_architecture(local(&built.image), architecture).await;
            assert_eq!((image.text(MOTD), image.text(BASE_VERSION)), ("edited", "1"));
            assert_eq!(image.layers.len(), 3, "two of the base's, and one config layer");
        }
    }
    assert_eq!(site.created("jobs"), 0);

    // The old Job's steps saw another file, so they run again.
    let pool = site.pool("steps");
    let earlier = pool.wait_ready().await;
    pool.set_motd("edited").await;
    let image = site.finish_job(&pool, &earlier).await;
    assert_eq!((image.text(MOTD), image.text(BASE_VERSION)), ("edited", "1"));
    assert_eq!(image.layers.len(), 4, "two of the base's, the new Job's, and one config layer");

    let pool = site.pool("failed");
    pool.configure(steps("FROM configs AS final\nRUN true")).await;
    assert_eq!(site.finish_job(&pool, &Built::default()).await.text(BASE_VERSION), "1");
    site.assert_recorded_images_are_whole().await;
}

#[tokio::test]
async fn work_goes_on_after_the_upgrade_and_moves_no_tag() {
    let site = Upgraded::start(Upstream::HasMoved).await;
    let image = site.finish_job(&site.pool("running"), &Built::default()).await;
    assert_eq!((image.text(MOTD), image.text(BASE_VERSION)), ("one", "1"));
    assert_eq!((site.created("jobs"), site.created("machineosbuilds")), (0, 0));

    // An undo does not go back to a config layer of the old kind.
    let plain = site.pool("plain");
    let undone = plain.edit(&plain.wait_ready().await, "five").await;
    let first_name = undone.name.strip_suffix("-2").unwrap();
    assert!(site.recorded(BUILD).any(|build| name(build) == first_name));
    assert_eq!(site.pull(&undone).await.text(BASE_VERSION), "1");
    let follows = |pool: &Value| pool["spec"]["image"]["ref"] == undone.image;
    site.api.wait_for("BootcNodePool", "plain", follows).await;

    plain.annotate("rebuild", "").await;
    assert_eq!(site.pull(&plain.wait_ready_after(&undone).await).await.text(BASE_VERSION), "2");

    // No build of these has resolved the base before.
    for (pool, base_version) in [(site.pool("seeded"), "2"), (site.pool("adopted"), "0")] {
        let image = site.pull(&pool.edit(&pool.wait_ready().await, "edited").await).await;
        assert_eq!((image.text(MOTD), image.text(BASE_VERSION)), ("edited", base_version));
    }
    site.assert_recorded_images_are_whole().await;
}

#[tokio::test]
async fn a_build_that_the_go_original_finished_is_adopted() {
    let case = fs::read(repository_root().join("test/data/build-names/01-minimal.json")).unwrap();
    let Case { input, expected } = serde_json::from_slice(&case).unwrap();
    let (cluster, registry) = (Cluster::lease().await, Registry::start().await);
    let tag = text(&expected["spec"]["renderedImagePushSpec"]);
    let host = tag.split_once('/').unwrap().0;
    let image =
        registry.push(local(&tag), &Image::minimal_os()).await.replace(registry.host(), host);

    cluster.create(secret("push-worker", &json!({"auths": {}}))).await;
    cluster.create(input["machineConfig"].clone()).await;
    cluster.create(input["machineConfigPool"].clone()).await;
    let config = cluster.create(input["machineOSConfig"].clone()).await;
    let metadata = ["name", "labels", "annotations", "finalizers"].map(|it| (it, &expected[it]));
    let build = json!({
        "apiVersion": key("v1"), "kind": BUILD,
        "metadata": BTreeMap::from(metadata), "spec": expected["spec"],
    });
    finish_as_the_original(&cluster, &config, build, &image).await;

    let _machinist = launcher(&cluster, "build")
        .env("HTTP_PROXY", format!("http://{}", registry.host()))
        .args(&["--insecure-registry", host])
        .start()
        .await;
    let config = cluster.wait_condition(CONFIG, "worker", "Ready", "True").await;
    cluster.assert_at_rest().await;
    assert_eq!(config["status"]["currentImagePullSpec"], image);
    assert_eq!(config["status"]["machineOSBuild"]["name"], expected["name"]);
    let mut writes = cluster.audit().writes();
    writes.retain(|write| write.resource != "events" && write.verb != "patch");
    assert!(writes.is_empty(), "{writes:#?}");
}

#[derive(serde::Deserialize)]
struct Case {
    input: Value,
    expected: Value,
}

/// Creates `build`, and writes to it and to its config what the Go original does after a Job.
async fn finish_as_the_original(api: &Api, config: &Value, mut build: Value, image: &str) {
    build["metadata"]["ownerReferences"] = json!([{
        "apiVersion": key("v1"), "kind": CONFIG, "name": name(config),
        "uid": config["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
    }]);
    build["metadata"]["annotations"][key("job-uid")] =
        "00000000-0000-4000-8000-000000000000".into();
    let build = name(&api.create(build).await);

    let conditions = [
        ("Prepared", "False", "Prepared", "Build Prepared and Pending"),
        ("Building", "False", "Building", "Image Build In Progress"),
        ("Failed", "False", "Failed", "Build Failed"),
        ("Interrupted", "False", "Interrupted", "Build Interrupted"),
        ("Succeeded", "True", "Ready", "Build Ready"),
    ];
    let conditions = conditions.map(|(type_, status, reason, message)| {
        json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": LONG_AGO})
    });
    let job = json!({"group": "batch", "resource": "jobs", "namespace": api.namespace(), "name": format!("build-{build}")});
    let status = json!({
        "conditions": conditions, "builder": {"imageBuilderType": "Job", "job": job},
        "buildStart": LONG_AGO, "buildEnd": "2020-01-01T00:05:00Z", "digestedImagePushSpec": image,
    });
    api.patch_status(BUILD, &build, status).await;

    let annotations = json!({key("current-machine-os-build"): build});
    api.patch(CONFIG, &name(config), json!({"metadata": {"annotations": annotations}})).await;
    let group = "machineconfiguration.openshift.io";
    let status = json!({
        "observedGeneration": 1, "currentImagePullSpec": image,
        "machineOSBuild": {"group": group, "resource": "machineosbuilds", "name": build},
    });
    api.patch_status(CONFIG, &name(config), status).await;
}

/// What became of the base images whose tags the recorded pools name.
#[derive(PartialEq)]
enum Upstream {
    /// The tags name version 2, and version 1 can still be had by digest.
    HasMoved,
    /// The tags name version 2, and version 1 is gone.
    HasDropped,
}

/// The recorded cluster and registry, with today's manager running.
struct Upgraded {
    machinist: Machinist,
    registry: Registry,
    storage: TempDir,
    objects: Vec<Value>,
    /// As they were when the manager started.
    manifests: Manifests,
    api: Api,
    cluster: Cluster,
}

impl Upgraded {
    async fn start(upstream: Upstream) -> Self {
        let (cluster, storage) = (Cluster::lease().await, scratch_dir());
        let mut options = machinist_harness::RegistryOptions::default();
        let driver =
            json!({"filesystem": {"rootdirectory": storage.path()}, "delete": {"enabled": true}});
        options.config.insert("storage".into(), driver);
        let registry = Registry::start_with(options).await;

        let mut recorded: Manifests = serde_json::from_slice(&read("registry.json")).unwrap();
        if upstream == Upstream::HasDropped {
            recorded.remove("base");
        }
        for (repository, manifests) in &recorded {
            push(&registry, repository, manifests).await;
        }
        let newer = ["amd64", "arm64"].map(|architecture| {
            Image::minimal_os().layer(&[Entry::file(BASE_VERSION, "2")]).architecture(architecture)
        });
        registry.push("base:latest", &newer[0]).await;
        registry.push_index("base:multi", &newer).await;

        cluster.install_crds(&[bootc_crd()]).await;
        let api = cluster.create_namespace(NAMESPACE).await;
        let lines = read("objects.jsonl");
        let objects = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
        let objects: Vec<_> = objects.map(Result::unwrap).collect();
        for object in &objects {
            cluster.store(object).await;
        }

        let manifests = stored_manifests(&storage);
        let machinist = launcher(&cluster, "render,build")
            .env("HTTP_PROXY", format!("http://{}", registry.host()))
            .args(&["--insecure-registry", HOST, "--namespace", NAMESPACE])
            .start()
            .await;
        Self { machinist, registry, storage, objects, manifests, api, cluster }
    }

    fn recorded(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    fn pool(&self, name: &str) -> Pool {
        Pool::existing(&self.api, name, format!("{HOST}/{name}"))
    }

    async fn pull(&self, built: &Built) -> PulledImage {
        self.registry.pull_architecture(local(&built.image), "amd64").await
    }

    fn created(&self, resource: &str) -> usize {
        let writes = self.cluster.audit().writes().into_iter();
        writes.filter(|it| it.resource == resource && it.verb == "create" && it.code == 201).count()
    }

    async fn assert_nothing_has_changed(&self) {
        self.cluster.assert_at_rest().await;
        tokio::time::sleep(SETTLING_TIME).await;
        self.cluster.assert_at_rest().await;

        let is_expected = |write: &machinist_harness::Request| match write.resource.as_str() {
            "events" => true,
            "machineconfigs" => write.subresource == "status",
            "machineconfigpools" | "machineosconfigs" | "machineosbuilds" => write.verb == "patch",
            // A Job's inputs name the proxy, whose port is another now.
            "configmaps" | "secrets" => write.verb == "patch",
            _ => false,
        };
        let mut writes = self.cluster.audit().writes();
        writes.retain(|write| !is_expected(write));
        assert!(writes.is_empty(), "{writes:#?}");
        for (repository, manifests) in stored_manifests(&self.storage) {
            assert_eq!(manifests, self.manifests[&repository], "{repository}");
        }

        let lasting = [
            (POOL, &["/spec"][..]),
            (CONFIG, &["/spec", "/status/currentImagePullSpec", "/status/machineOSBuild"]),
            (BUILD, &["/spec", "/status/digestedImagePushSpec", "/status/builder"]),
            ("Job", &["/spec"]),
        ];
        for (kind, fields) in lasting {
            let summary = |object: &Value| {
                // Older API servers add this field, as a null.
                let mut object = object.clone();
                if let Some(Value::Object(pod)) = object.pointer_mut("/spec/template/metadata") {
                    pod.remove("creationTimestamp");
                }
                let fields = fields.iter().chain(&["/metadata/uid"]);
                (name(&object), fields.map(|it| object.pointer(it).cloned()).collect::<Vec<_>>())
            };
            let before =
                self.recorded(kind).filter(|it| it["metadata"]["deletionTimestamp"].is_null());
            let after: BTreeMap<_, _> = self.api.list(kind).await.iter().map(summary).collect();
            assert_eq!(after, before.map(summary).collect(), "{kind}");
        }
    }

    /// Every finished image can still be pulled, and has the tags that it had.
    async fn assert_recorded_images_are_whole(&self) {
        let is_scratch = |tag: &String| tag.ends_with("-configs") || tag.ends_with("-job");
        let now = stored_manifests(&self.storage);
        for (repository, manifests) in &self.manifests {
            for (digest, tags) in manifests.iter().filter(|(_, tags)| !tags.iter().any(is_scratch))
            {
                let kept = now[repository].get(digest).is_some_and(|now| now.is_superset(tags));
                assert!(kept, "{repository}@{digest} had {tags:?}: {:#?}", now[repository]);
                self.registry.pull_architecture(&format!("{repository}@{digest}"), "amd64").await;
            }
        }
    }

    /// Plays the pod of the pool's unfinished Job, and gives the image that results.
    async fn finish_job(&self, pool: &Pool, earlier: &Built) -> PulledImage {
        let is_unfinished = |job: &Value| {
            job["metadata"]["labels"][key("target-machine-config-pool")] == pool.name
                && job["status"]["conditions"].is_null()
        };
        let jobs = self.api.wait_list("Job", |jobs| jobs.iter().any(is_unfinished)).await;
        let job = jobs.into_iter().find(is_unfinished).unwrap();
        let digest = job_result::push(&self.registry, &job, &[(MADE, "after the upgrade")]).await;
        job_result::report(&self.api, &job, &digest).await;

        let image = self.pull(&pool.wait_ready_after(earlier).await).await;
        assert_eq!(image.text(MADE), "after the upgrade");
        image
    }
}

fn local(reference: &str) -> &str {
    reference.split_once('/').unwrap().1
}

fn read(file: &str) -> Vec<u8> {
    fs::read(repository_root().join("test/data/upgrade").join(file)).unwrap()
}

fn blob(digest: &str) -> Vec<u8> {
    read(&digest.replace("sha256:", "blobs/"))
}

/// Uploads recorded manifests byte for byte, with their blobs and tags.
async fn push(
    registry: &Registry,
    repository: &str,
    manifests: &BTreeMap<String, BTreeSet<String>>,
) {
    let parsed = |digest: &str| serde_json::from_slice::<Value>(&blob(digest)).unwrap();
    let mut manifests = Vec::from_iter(manifests);
    manifests.sort_by_cached_key(|(digest, _)| parsed(digest)["manifests"].is_array());
    for (digest, tags) in manifests {
        let manifest = parsed(digest);
        let layers = manifest["layers"].as_array().into_iter().flatten();
        for descriptor in layers.chain(manifest.get("config")) {
            registry.push_blob(repository, "", blob(&text(&descriptor["digest"]))).await;
        }
        for reference in tags.iter().chain([digest]) {
            let request =
                registry.request("PUT", &format!("/v2/{repository}/manifests/{reference}"));
            let request = request.header("content-type", text(&manifest["mediaType"]));
            request.body(blob(digest)).send().await.unwrap().error_for_status().unwrap();
        }
    }
}

/// Reads the registry's folder, since its API does not list untagged manifests.
fn stored_manifests(storage: &TempDir) -> Manifests {
    let entries = |folder: PathBuf| {
        let entries = fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
        entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
    };
    let repositories = entries(storage.path().join("docker/registry/v2/repositories"));
    let stored = repositories.map(|(repository, folder)| {
        let revisions = entries(folder.join("_manifests/revisions/sha256"));
        let digests = revisions.filter_map(|(_, path)| fs::read_to_string(path.join("link")).ok());
        let mut manifests: BTreeMap<_, _> = digests.map(|it| (it, BTreeSet::new())).collect();
        for (tag, path) in entries(folder.join("_manifests/tags")) {
            if let Ok(digest) = fs::read_to_string(path.join("current/link")) {
                manifests.entry(digest).or_default().insert(tag);
            }
        }
        (repository, manifests)
    });
    stored.collect()
}

fn bootc_crd() -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "bootcnodepools.node.bootc.dev"},
        "spec": {
            "group": "node.bootc.dev", "scope": "Cluster",
            "names": {"kind": "BootcNodePool", "plural": "bootcnodepools"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}
