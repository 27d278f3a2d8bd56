use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::*;
use crate::informer::Sink;
use crate::informer::tests::{informer, list, object, value};

const MINUTE: Duration = Duration::from_secs(60);

struct FnSyncer<F>(F);

impl<F, R> Syncer for FnSyncer<F>
where
    F: Fn(SyncContext) -> R + Send + Sync + 'static,
    R: Future<Output = anyhow::Result<()>> + Send,
{
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        self.0(context).await
    }
}

/// A leading process with one controller, whose synced keys are recorded.
struct Rig {
    context: ControllerContext,
    controller: Arc<Controller>,
    synced: Arc<Mutex<Vec<String>>>,
    stop: CancellationToken,
    run: JoinHandle<anyhow::Result<()>>,
}

impl Rig {
    fn new(configure: impl FnOnce(ControllerBuilder) -> ControllerBuilder) -> Self {
        Self::with_sync(configure, async |_| Ok(()))
    }

    fn with_sync<R: Future<Output = anyhow::Result<()>> + Send + 'static>(
        configure: impl FnOnce(ControllerBuilder) -> ControllerBuilder,
        sync: impl Fn(SyncContext) -> R + Send + Sync + 'static,
    ) -> Self {
        let context = crate::tests::offline_context();
        context.leadership().hold_until(Instant::now() + MINUTE * 600);
        let synced = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&synced);
        let controller = Arc::new(configure(Controller::builder(&context, "c")).build(FnSyncer(
            move |context: SyncContext| {
                log.lock().push(context.key.name.clone());
                sync(context)
            },
        )));
        let (stop, run) = Self::spawn(&controller);
        Self { context, controller, synced, stop, run }
    }

    fn spawn(controller: &Arc<Controller>) -> (CancellationToken, JoinHandle<anyhow::Result<()>>) {
        let (controller, stop) = (Arc::clone(controller), CancellationToken::new());
        (stop.clone(), tokio::spawn(async move { controller.run(stop).await }))
    }

    /// The keys synced up to a minute from now, since the last call.
    async fn synced(&self) -> Vec<String> {
        sleep(MINUTE).await;
        std::mem::take(&mut self.synced.lock())
    }

    async fn stop(&mut self) {
        self.stop.cancel();
        (&mut self.run).await.unwrap().unwrap();
    }

    fn results(&self) -> [u64; 4] {
        let reconciles = &self.context.metrics().builtin.reconciles;
        ["success", "error", "requeue", "requeue_after"]
            .map(|result| reconciles.with_label_values(&["c", result]).get())
    }
}

fn once(builder: ControllerBuilder) -> ControllerBuilder {
    builder.initial_event(Key::cluster("k"))
}

#[tokio::test(start_paused = true)]
async fn no_sync_starts_before_the_caches_that_it_reads_are_usable() {
    let ((needed, mut needed_feed), (optional, mut optional_feed), (unawaited, _)) =
        (informer(), informer(), informer());
    let rig = Rig::new(|builder| {
        once(builder)
            .informer_skip_events(&needed)
            .optional_informer(&optional, Filter::all())
            .informer_skip_sync(&unawaited, Filter::all())
    });
    needed_feed.not_served();
    optional_feed.not_served();
    sleep(CACHE_SYNC_LIMIT * 2).await;
    assert!(rig.synced().await.is_empty());

    list(&mut needed_feed, &[object("skipped", 1, 1, "")]);
    assert_eq!(rig.synced().await, ["k"]);

    needed_feed.not_served();
    list(&mut optional_feed, &[object("late", 2, 2, "")]);
    assert!(rig.synced().await.is_empty(), "the needed CRD went away again");
    list(&mut needed_feed, &[]);
    assert_eq!(rig.synced().await, ["late"]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_shows_no_change_still_syncs_every_parent() {
    let ((parents, mut parent_feed), (children, mut child_feed)) = (informer(), informer());
    let rig = Rig::new(|builder| {
        once(builder).informer(&parents, Filter::all()).informer(&children, Filter::all())
    });
    list(&mut parent_feed, &[object("parent", 1, 1, "")]);
    list(&mut child_feed, &[]);
    assert_eq!(rig.synced().await.len(), 2);

    // A child that the sync made has been deleted, and the watch saw neither.
    list(&mut child_feed, &[]);
    assert_eq!(rig.synced().await, ["parent", "k"]);
    assert!(rig.synced().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_never_syncs_is_fatal() {
    let (stuck, _) = informer();
    let rig = Rig::new(|builder| builder.informer(&stuck, Filter::all()));
    assert!(rig.run.await.unwrap().unwrap_err().to_string().contains("did not sync within 600s"));
}

#[tokio::test(start_paused = true)]
async fn a_child_wakes_its_former_and_its_new_parent() {
    let (children, mut feed) = informer();
    let filter = Filter::all().to_keys(|child: &ConfigMap| vec![Key::cluster(value(child))]);
    let rig = Rig::new(|builder| builder.informer(&children, filter));
    list(&mut feed, &[object("child", 1, 1, "first")]);
    assert_eq!(rig.synced().await, ["first"]);
    feed.changed(&object("child", 1, 2, "second"), "2");
    assert_eq!(rig.synced().await, ["first", "second"]);
    feed.changed(&object("child", 1, 3, 404), "3");
    assert_eq!(rig.synced().await, ["second"], "an undecodable child wakes its last parent");
    list(&mut feed, &[]);
    assert_eq!(rig.synced().await, ["second"], "so does one that was deleted unseen");
}

#[tokio::test(start_paused = true)]
async fn filters_pass_only_what_they_name() {
    let (objects, mut feed) = informer();
    list(&mut feed, &[]);
    let rig = Rig::new(|builder| {
        builder
            .informer(&objects, Filter::by_names(&["named"]))
            .informer(&objects, Filter::none().on_delete(|_| true).to_key(Key::cluster("deletes")))
            .informer(
                &objects,
                Filter::matching(|object| value(object) == "hot").to_key(Key::cluster("hot")),
            )
    });
    rig.synced().await;
    for (version, name, content, expected) in [
        (1, "other", "cold", vec![]),
        (2, "named", "cold", vec!["named"]),
        (3, "other", "hot", vec!["hot"]),
        (4, "other", "cold", vec!["hot"]),
    ] {
        feed.changed(&object(name, 1, version, content), "1");
        assert_eq!(rig.synced().await, expected, "version {version}");
    }
    feed.deleted(&object("other", 1, 5, "cold"), "5");
    assert_eq!(rig.synced().await, ["deletes"]);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_controller_runs_again_without_doubled_handlers() {
    let (objects, mut feed) = informer();
    list(&mut feed, &[]);
    let mapped = Arc::new(Mutex::new(0));
    let count = Arc::clone(&mapped);
    let filter = Filter::all().to_keys(move |object| {
        *count.lock() += 1;
        vec![Key::of(object)]
    });
    let mut rig = Rig::new(|builder| once(builder).informer(&objects, filter));
    assert_eq!(rig.synced().await, ["k"]);
    rig.stop().await;
    feed.changed(&object("while-stopped", 1, 1, ""), "1");
    assert!(rig.synced().await.is_empty());

    (rig.stop, rig.run) = Rig::spawn(&rig.controller);
    assert_eq!(rig.synced().await, ["while-stopped", "k"]);
    feed.changed(&object("later", 2, 2, ""), "2");
    assert_eq!((rig.synced().await, *mapped.lock()), (vec!["later".into()], 2));
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_failure_is_counted_and_retried_as_documented() {
    fn conflict() -> anyhow::Result<()> {
        Err(kube::Error::Api(
            kube::core::Status::failure("stale", "Conflict").with_code(409).boxed(),
        ))
        .context("writing")
    }
    type Sync = fn() -> anyhow::Result<()>;
    let cases: [(&str, Sync, [u64; 4]); 6] = [
        ("success", || Ok(()), [1, 0, 0, 0]),
        ("error", || Err(anyhow!("no")), [0, 7, 0, 0]),
        ("panic", || panic!("on purpose"), [0, 7, 0, 0]),
        ("wrapped requeue", || Err(Requeue).context("waiting"), [0, 0, 7, 0]),
        ("terminal", || Err(Terminal(anyhow!("never"))).context("checking"), [0, 1, 0, 0]),
        ("conflict", conflict, [0, 2, 5, 0]),
    ];
    for (name, outcome, results) in cases {
        let rig = Rig::with_sync(
            |builder| once(builder).max_retries(6),
            move |_| async move { outcome() },
        );
        rig.synced().await;
        assert_eq!(rig.results(), results, "{name}");
        let panics = rig.context.metrics().builtin.reconcile_panics.with_label_values(&["c"]).get();
        assert_eq!(panics, if name == "panic" { 7 } else { 0 });
        assert_eq!(rig.controller.worker.queue.failures(&Key::cluster("k")), 0, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_overruns_is_retried_by_the_given_limiter() {
    let limiter = crate::Backoff::new(Duration::from_secs(15), Duration::from_secs(15));
    let configure = |builder| once(builder).rate_limiter(limiter);
    let rig = Rig::with_sync(configure, |_| std::future::pending());
    sleep(MINUTE * 10).await;
    assert_eq!(rig.synced().await.len(), 3, "at 0, 315 and 630 s");
}

#[tokio::test(start_paused = true)]
async fn a_sync_can_ask_to_run_again_later() {
    let rig = Rig::with_sync(once, async |context: SyncContext| {
        context.requeue_after(Duration::from_secs(25));
        Ok(())
    });
    rig.synced().await;
    assert_eq!(rig.results(), [0, 0, 0, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_resync_replays_the_cache_through_the_update_test() {
    let (objects, mut feed) = informer();
    list(&mut feed, &[object("a", 1, 1, "")]);
    let changes_only =
        Filter::none().on_update(|old: &ConfigMap, new| old != new).to_key(Key::cluster("changed"));
    let rig = Rig::new(|builder| {
        builder.informer(&objects, Filter::all()).informer(&objects, changes_only)
    });
    assert_eq!(rig.synced().await, ["a"]);
    list(&mut feed, &[object("a", 1, 1, "")]);
    assert_eq!(rig.synced().await, ["a"]);
}

#[test]
fn an_owners_key_has_a_namespace_only_if_its_kind_does() {
    let keys = |filter: Filter<ConfigMap>, kind: &str, is_controller: bool| {
        let owner = json!({"apiVersion": "v1", "kind": kind, "name": "owner", "uid": "1", "controller": is_controller});
        let child =
            json!({"metadata": {"namespace": "shop", "name": "child", "ownerReferences": [owner]}});
        filter.keys(&crate::Event::Added(serde_json::from_value(child).unwrap())).0
    };
    let (pod, node) = (|| Filter::all().to_owner::<Pod>(), || Filter::all().to_owner::<Node>());
    assert_eq!(keys(pod(), "Pod", true), [Key::namespaced("shop", "owner")]);
    assert_eq!(keys(node(), "Node", true), [Key::cluster("owner")]);
    assert_eq!(keys(pod(), "Node", true), []);
    assert_eq!(keys(pod(), "Pod", false), []);
}

#[tokio::test(start_paused = true)]
async fn edits_in_quick_succession_give_one_sync() {
    let (objects, mut feed) = informer();
    list(&mut feed, &[]);
    let quiet = Duration::from_millis(100);
    let rig =
        Rig::new(|builder| builder.informer(&objects, Filter::all()).debounce(quiet, quiet * 20));
    for version in 1..10 {
        sleep(quiet / 2).await;
        feed.changed(&object("a", 1, version, ""), "1");
    }
    assert_eq!(rig.synced().await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn workers_bound_the_syncs_and_a_stop_gives_them_two_seconds() {
    let keys = |builder| {
        ["a", "b", "c"]
            .into_iter()
            .map(Key::cluster)
            .fold(builder, ControllerBuilder::initial_event)
    };
    let mut rig = Rig::with_sync(|builder| keys(builder).workers(2), |_| std::future::pending());
    assert_eq!(rig.synced().await, ["a", "b"]);
    let began = Instant::now();
    rig.stop().await;
    assert_eq!(began.elapsed(), Duration::from_secs(2));
    assert_eq!(rig.context.metrics().builtin.active_workers.with_label_values(&["c"]).get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_sync_does_not_outlive_the_lease() {
    let rig = Rig::with_sync(once, async |_| {
        sleep(MINUTE * 2).await;
        Ok(())
    });
    rig.context.leadership().hold_until(Instant::now() + MINUTE);
    sleep(MINUTE * 3).await;
    assert_eq!((rig.synced().await.len(), rig.results()), (1, [0; 4]));
    assert!(rig.run.await.unwrap().unwrap_err().is::<crate::NotLeading>());
}
