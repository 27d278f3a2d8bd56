//! `machinist history` and `machinist pin`, with the manager that obeys the pin.

use machinist_harness::{Entry, Image, condition, eventually};

use super::*;
use crate::build::pool::{BUILD, POLICY, POOL, Pool, name, steps, text};
use crate::build::site::Site;

const FOLLOWER: &str = "BootcNodePool";

/// A site with bootc-operator's kinds, and an administrator.
struct Fleet {
    site: Site,
    desk: Desk,
}

impl Fleet {
    async fn start(flags: &[&str]) -> Self {
        let site = Site::start(flags).await;
        let crd = |kind| any_crd("node.bootc.dev", "v1alpha1", kind, "Cluster");
        site.install_crds(&[FOLLOWER, "BootcNode"].map(crd)).await;
        Self { desk: Desk::at(&site), site }
    }

    fn run(&self, args: &str) -> Run {
        let (namespace, host) = (self.site.namespace(), self.site.registry.host());
        self.desk.run(&format!("{args} -n {namespace} --insecure-registry {host}"))
    }

    /// Waits until the history is that of `image`, with this many rows.
    async fn history(&self, image: &str, rows: usize) -> Value {
        eventually("the history has the image", async || {
            let images = self.run("history --pool worker -o json").json()["images"].take();
            let has_it = images[0]["image"] == image && !images[0]["since"].is_null();
            if has_it && images.as_array().unwrap().len() == rows {
                Ok(images)
            } else {
                Err(images)
            }
        })
        .await
    }

    async fn bootc(&self, kind: &str, metadata: Value, status: Value) {
        let version = "node.bootc.dev/v1alpha1";
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "status": status});
        self.site.create(object).await;
    }

    async fn follow(&self, pool: &str) {
        let metadata = json!({"name": pool, "annotations": {"machinist/follows": pool}});
        self.bootc(FOLLOWER, metadata, json!({})).await;
    }

    async fn wait_given(&self, pool: &str, image: &str) {
        self.site.wait_for(FOLLOWER, pool, |it| it["spec"]["image"]["ref"] == image).await;
    }

    /// Applies what `machinist pin` prints, as its help says to.
    fn apply_pin(&self, args: &str) {
        self.desk.write("policy.yaml", self.run(&format!("pin {args}")).exits(0));
        self.desk.kubectl("apply -f policy.yaml");
    }

    async fn wait_pinned(&self, reason: &str) -> Value {
        let has_reason = |policy: &Value| {
            let pinned = condition(policy, "Pinned");
            pinned["reason"] == reason
                && pinned["observedGeneration"] == policy["metadata"]["generation"]
        };
        self.site.wait_for(POLICY, "worker", has_reason).await
    }

    fn status(&self) -> String {
        self.desk.run("status --controllers build").exits(0).to_owned()
    }
}

#[tokio::test]
async fn the_history_is_right_once_builds_and_renders_are_gone() {
    let fleet = Fleet::start(&["--build-history-limit=0", "--base-poll-interval=1s"]).await;
    let (site, worker) = (&fleet.site, &fleet.site.worker);
    fleet.run("history --pool worker").fails(1, "no MachineOSConfig for the pool worker");
    let architectures = ["amd64", "arm64"].map(|name| Image::minimal_os().architecture(name));
    let old_base = site.registry.push_index("base:latest", &architectures).await;
    let first = site.tagged_base_build().await;
    fleet.run("pin --pool worker --previous").fails(1, "pool worker has no earlier image");
    let second = worker.edit(&first, "two").await;
    worker.set_file("/etc/issue", "hello").await;
    let third = worker.wait_ready_after(&second).await;
    site.delete("MachineConfig", "worker-issue").await;
    let again = worker.wait_ready_after(&third).await;
    assert_eq!(again.image, second.image);

    let image = Image::minimal_os().layer(&[Entry::file("/new", "")]);
    let new_base = site.registry.push("base:latest", &image).await;
    site.wait_condition("MachineOSConfig", "worker", "BaseUpdateAvailable", "True").await;
    let update = format!("  update  {}", new_base.replace('@', ":latest now names "));
    assert_holds(&fleet.status(), &update);
    worker.annotate("rebuild", "").await;
    let last = worker.wait_ready_after(&again).await;

    site.wait_list(BUILD, |builds| builds.len() == 1).await;
    let current = text(&site.get(POOL, "worker").await["spec"]["configuration"]["name"]);
    for render in site.list("MachineConfig").await.iter().map(name) {
        if render.starts_with("rendered-") && render != current {
            site.delete("MachineConfig", &render).await;
        }
    }
    site.registry.delete(&third.image).await;
    site.node("amd64", "").await;
    let runs = json!({"machineconfiguration.openshift.io/currentImage": last.image});
    site.patch("Node", "node", json!({"metadata": {"annotations": runs}})).await;
    let (_, index) = site.registry.manifest(&first.image).await.unwrap();
    let booted = json!({"booted": {"imageDigest": index["manifests"][1]["digest"]}});
    fleet.bootc("BootcNode", json!({"name": "arm"}), booted).await;

    let rows = fleet.history(&last.image, 5).await;
    let column =
        |pointer: &str| json!(Vec::from_iter((0..5).map(|row| rows[row].pointer(pointer))));
    assert_eq!(
        column("/image"),
        json!([last.image, second.image, third.image, second.image, first.image])
    );
    assert_eq!(column("/base"), json!([new_base, old_base, null, old_base, old_base]));
    assert_eq!(column("/signed"), json!([false, false, null, false, false]));
    assert_eq!(column("/nodes"), json!([["node"], [], [], [], ["arm"]]));
    let changes = json!([
        {}, {"worker-issue": "removed"}, {"worker-issue": "added"}, {"worker-motd": "changed"},
        {"worker-base": "added", "worker-motd": "added"},
    ]);
    assert_eq!(column("/changes/named"), changes);
    assert!(
        rows[0]["until"].is_null()
            && (1..5).all(|row| rows[row]["until"] == rows[row - 1]["since"])
    );

    let run = fleet.run("history --pool worker");
    assert_holds(run.exits(0), &format!("{} (current)\n  since    20", last.image));
    assert_holds(&run.stdout, &format!("{} (not in the registry)\n", third.image));
    assert_holds(&run.stdout, "  changes  worker-motd changed\n  signed   no\n");
    assert_eq!(run.stderr, "");

    fleet.run(&format!("pin --pool worker --image {}", third.image)).fails(1, &third.image);
    site.assert_at_rest().await;
    let audit = site.audit_from_now();
    let tag = format!("{}:{}", worker.repository, first.name);
    let policy = fleet.run(&format!("pin --pool worker --image {tag} -o json")).json();
    assert_eq!(policy["spec"], json!({"pin": first.image}));
    assert!(audit.writes().is_empty(), "{:#?}", audit.writes());

    site.registry.process().kill();
    let run = fleet.run("history --pool worker");
    assert_holds(run.exits(0), "  base     unknown\n  changes  worker-motd changed\n");
    assert_holds(&run.stderr, "warning: the base and signature of 4 of the images are unknown");
}

#[tokio::test]
async fn a_pool_goes_back_while_its_build_fails_and_another_runs_its_very_digest() {
    let fleet = Fleet::start(&[]).await;
    let (site, worker) = (&fleet.site, &fleet.site.worker);
    let repository = format!("{}/production", site.registry.host());
    Pool::create(site, "production", &site.base, repository).await.first_build().await;
    worker.set_job_inputs(&["/etc/pki/**"]).await;
    fleet.follow("worker").await;
    let good = worker.first_build().await;
    fleet.wait_given("worker", &good.image).await;
    fleet.apply_pin("--pool production --from-pool worker");
    fleet.follow("production").await;

    site.patch(POOL, "worker", json!({"spec": {"paused": true}})).await;
    let half = worker.edit(&good, "half").await;
    let bad = worker.edit(&half, "bad").await;
    site.patch(POOL, "worker", json!({"spec": {"paused": false}})).await;
    fleet.wait_given("worker", &bad.image).await;
    fleet.wait_given("production", &good.image).await;
    worker.configure(steps("INVALID")).await;
    worker.wait_reason("BuildFailed").await;

    fleet.apply_pin("--pool worker --previous");
    fleet.wait_given("worker", &good.image).await;
    let policy = fleet.wait_pinned("ImageConfirmed").await;
    assert_eq!(policy["spec"], json!({"jobInputs": ["/etc/pki/**"], "pin": good.image}));
    assert_holds(&fleet.status(), "pool worker: Degraded, pinned");
    assert_holds(&fleet.status(), &format!("  pin     {}", good.image));
    worker.configure(json!({})).await;
    let mended = worker.edit(&bad, "mended").await;
    let rows = fleet.history(&mended.image, 4).await;
    assert_eq!(
        (&rows[3]["pinned"], &rows[3]["wantedBy"]),
        (&json!(true), &json!(["production", "worker"]))
    );

    // A pin that is refused keeps nodes on the last good image, and not on the latest.
    let pin =
        async |image: Value| site.patch(POLICY, "worker", json!({"spec": {"pin": image}})).await;
    let absent = format!("{}@sha256:{:064}", worker.repository, 0);
    pin(json!(absent)).await;
    let policy = fleet.wait_pinned("ImageNotFound").await;
    assert_eq!(condition(&policy, "Stalled")["status"], "True");
    assert_holds(&text(&condition(&policy, "Ready")["message"]), &absent);
    assert_holds(&fleet.status(), &format!("  cause   spec.pin: {absent}"));
    fleet.run("pin --pool production --from-pool worker").fails(1, "do not get its pin");
    site.node("amd64", "").await;
    pin(json!(site.registry.push("other:arm", &Image::minimal_os().architecture("arm64")).await))
        .await;
    fleet.wait_pinned("ArchitectureMissing").await;
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
    assert_eq!(site.get(FOLLOWER, "worker").await["spec"]["image"]["ref"], good.image);

    pin(Value::Null).await;
    fleet.wait_given("worker", &mended.image).await;
    assert!(condition(&site.get(POLICY, "worker").await, "Pinned").is_null());
    let policy = fleet.run("pin --pool worker --previous -o json").json();
    assert_eq!(policy["spec"]["pin"], good.image);
}
