//! `machinist prune`, on images that the manager built.

mod registries;
mod rollout;
mod saved_indexes;
mod sparing;

use std::ops::Deref;

use machinist_harness::{Image, Registry};

use super::*;
use crate::build::pool::{BUILD, Built, CONFIG, key, name};
use crate::build::site::Site;
use crate::registry::front::Front;

const HISTORY: &str = "machinist/image-history";
/// Flags that keep nothing for its age.
const ALL: &str = "--delete --keep 0 --older-than 0s";

/// A manager that pushes through a [`Front`] and keeps no earlier builds, and its images.
pub(crate) struct Shop {
    site: Site,
    desk: Desk,
    pub(crate) front: Front,
    /// Oldest first. The MOTD of each is its position.
    images: Vec<Built>,
}

impl Deref for Shop {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Shop {
    pub(crate) async fn with_images(count: usize) -> Self {
        let mut shop = Self::open("os", Registry::start().await).await;
        shop.build(count).await;
        shop
    }

    /// Each image is an index, for amd64 and arm64.
    async fn with_indexes(count: usize) -> Self {
        let mut shop = Self::open("os", Registry::start().await).await;
        let images = ["amd64", "arm64"].map(|name| Image::minimal_os().architecture(name));
        let base = shop.registry.push_index("base:multi", &images).await;
        shop.worker.machine_config("base", json!({"osImageURL": base})).await;
        shop.build(count).await;
        shop
    }

    async fn open(repository: &str, registry: Registry) -> Self {
        let (cluster, front) = tokio::join!(Cluster::lease(), Front::before(registry.host()));
        let desk = Desk::at(&cluster);
        let flags = ["--insecure-registry", &front.host, "--build-history-limit=0"];
        let mut site = Site::on(cluster, registry, &flags).await;
        site.worker.repository = format!("{}/{repository}", front.host);
        Self { site, desk, front, images: Vec::new() }
    }

    async fn build(&mut self, count: usize) {
        self.worker.set_motd("0").await;
        // A build of an earlier render would be one image too many.
        self.desk.write("all.yaml", self.desk.kubectl("get mc,mcp -o yaml"));
        wait_render(self, &self.desk.rendered("-f all.yaml")["metadata"]["name"]).await;
        let mut built = self.worker.first_build().await;
        self.images.push(built.clone());
        for position in 1..count {
            built = self.worker.edit(&built, &position.to_string()).await;
            self.images.push(built.clone());
        }
        self.wait_list(BUILD, |builds| builds.iter().map(name).eq([built.name.clone()])).await;
    }

    pub(crate) async fn run(&self, args: &str) -> Run {
        let mut command = self.desk.command(args);
        // The front runs on this thread.
        tokio::task::spawn_blocking(move || Run::of(&mut command, b"")).await.unwrap()
    }

    async fn prune(&self, flags: &str) -> Run {
        let (namespace, host) = (self.namespace(), &self.front.host);
        self.run(&format!("prune -n {namespace} --insecure-registry {host} {flags}")).await
    }

    fn digest(&self, position: usize) -> &str {
        self.images[position].image.split_once('@').unwrap().1
    }

    /// The image by digest, without a host.
    fn path(&self, position: usize) -> &str {
        self.images[position].image.split_once('/').unwrap().1
    }

    /// The digests that an index lists.
    async fn parts(&self, position: usize) -> Vec<String> {
        let (_, index) = self.registry.manifest(self.path(position)).await.unwrap();
        let parts = index["manifests"].as_array().into_iter().flatten();
        parts.map(|part| part["digest"].as_str().unwrap().to_owned()).collect()
    }

    /// The positions of the images that the registry has.
    pub(crate) async fn left(&self) -> Vec<usize> {
        let mut left = Vec::new();
        for position in 0..self.images.len() {
            left.extend(self.registry.has(self.path(position)).await.then_some(position));
        }
        left
    }

    /// Gives a manifest one more tag, byte for byte.
    async fn tag(&self, digest: &str, tag: &str) {
        let accept =
            "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json";
        let request = self.registry.request("GET", &format!("/v2/os/manifests/{digest}"));
        let reply = request.header("accept", accept).send().await.unwrap();
        let request = (self.registry.request("PUT", &format!("/v2/os/manifests/{tag}")))
            .header("content-type", &reply.headers()["content-type"]);
        request
            .body(reply.bytes().await.unwrap())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    }

    async fn annotate(&self, key: &str, value: &str) {
        self.patch(CONFIG, "worker", json!({"metadata": {"annotations": {key: value}}})).await;
    }

    async fn history(&self) -> Vec<String> {
        let config = self.worker.config().await;
        config["metadata"]["annotations"][HISTORY]
            .as_str()
            .unwrap()
            .lines()
            .map(Into::into)
            .collect()
    }

    /// Stands in for bootc-operator's CRDs.
    pub(crate) async fn install_bootc(&self, version: &str) {
        let kinds = ["BootcNodePool", "BootcNode"];
        self.install_crds(&kinds.map(|kind| any_crd("node.bootc.dev", version, kind, "Cluster")))
            .await;
    }
}

/// The line of the plan for the image with this tag.
#[track_caller]
fn row<'a>(run: &'a Run, tag: &str) -> &'a str {
    let has_tag = |line: &&str| line.split([' ', ',']).any(|word| word == tag);
    run.stdout.lines().find(has_tag).unwrap_or_else(|| panic!("no {tag} in {run:?}"))
}

#[tokio::test]
async fn old_images_are_listed_and_deleted_only_on_request() {
    let shop = Shop::with_images(5).await;
    shop.machinist.terminate().await;
    let run = shop.prune("--delete").await;
    assert_holds(run.exits(0), "Nothing to delete.");
    assert_holds(row(&run, &shop.images[4].name), "the current image");
    assert_holds(row(&run, &shop.images[0].name), "within --keep 10");

    // The image 0 leaves the history, and the image 2 became current long ago.
    let mut history = shop.history().await;
    history.truncate(4);
    history[2] = format!("{} 2020-01-02T00:00:00Z", shop.digest(2));
    history[3] = format!("{} 2020-01-01T00:00:00Z", shop.digest(1));
    shop.annotate(HISTORY, &history.join("\n")).await;
    let audit = shop.audit_from_now();
    shop.front.take();
    let run = shop.prune("--keep 1").await;
    assert_holds(run.exits(0), "Would delete 1 image. Add --delete to do so.");
    assert!(row(&run, &shop.images[1].name).starts_with("delete "));
    assert_holds(row(&run, &shop.images[2].name), "within --older-than");
    assert_holds(row(&run, &shop.images[0].name), "perhaps another cluster's");
    assert!(!shop.front.take().iter().any(|seen| seen.is_write()));

    for (flags, left) in [
        ("--keep 1", &[0, 2, 3, 4][..]),
        ("--keep 2 --older-than 0s", &[2, 3, 4]),
        ("--keep 0 --older-than 0s --pool worker", &[4]),
    ] {
        assert_holds(shop.prune(&format!("--delete {flags}")).await.exits(0), "Deleted ");
        assert_eq!(shop.left().await, left, "{flags}");
    }
    assert_eq!(shop.registry.tags("os").await, [&*shop.images[4].name]);
    assert!(audit.writes().is_empty(), "{:#?}", audit.writes());
    shop.prune("--pool master").await.fails(1, "no MachineOSConfig for the pool master");
}

#[tokio::test]
async fn what_a_job_left_goes_once_its_build_has_ended() {
    let shop = Shop::with_images(1).await;
    shop.worker.configure(crate::build::pool::steps("FROM configs\nRUN false\n")).await;
    let job = shop.job().await;
    crate::build::job_result::push(&shop.registry, &job, &[("/made", "by the Job")]).await;
    let tags = shop.registry.tags("os").await;
    assert_eq!(tags.len(), 3, "{tags:?}");

    let build = crate::build::site::build_of(&job);
    let run = shop.prune(ALL).await;
    assert_holds(row(&run, &format!("{build}-job")), "has not ended");
    assert_eq!(shop.registry.tags("os").await, tags);

    shop.fail(&job, "false").await;
    shop.wait_condition(BUILD, &build, "Failed", "True").await;
    assert_holds(shop.prune("--delete").await.exits(0), "Deleted 2 images.");
    assert_eq!(shop.registry.tags("os").await, [&*shop.images[0].name]);
}
