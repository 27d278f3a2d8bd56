//! Several managers in this process, where their leadership can be read at any instant.

use std::time::{Duration, Instant};

use machinist_harness::{Cluster, consistently, eventually, eventually_eq};
use machinist_runtime::{
    CancellationToken, ElectionOptions, Key, Leadership, Manager, ManagerOptions, Stage,
};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::context;
use super::relay::Relay;

const LEASE_DURATION: Duration = Duration::from_secs(5);

struct Candidate {
    leadership: Leadership,
    shutdown: CancellationToken,
    run: AbortOnDropHandle<anyhow::Result<()>>,
}

impl Candidate {
    async fn start(cluster: &Cluster) -> Self {
        Self::start_with(cluster.kube_config().await, cluster.namespace(), |_, _| {})
    }

    fn start_with(
        config: kube::Config,
        namespace: &str,
        adjust: impl FnOnce(&mut ElectionOptions, &mut Vec<Task>),
    ) -> Self {
        let context = context(config, namespace);
        let (mut election, mut tasks) =
            (ElectionOptions::new(Key::namespaced(namespace, "lease")), Vec::new());
        election.lease_duration = LEASE_DURATION;
        election.renew_deadline = Duration::from_secs(4);
        election.retry_period = Duration::from_millis(500);
        adjust(&mut election, &mut tasks);
        let mut options = ManagerOptions::default();
        options.election = Some(election);
        let mut manager = Manager::new(&context, options);
        for finished in tasks {
            manager.add_task("slow to stop", Stage::Leader, async |_| Ok(finished.await?));
        }
        let shutdown = CancellationToken::new();
        let run = AbortOnDropHandle::new(tokio::spawn(manager.run(shutdown.clone())));
        Self { leadership: context.leadership().clone(), shutdown, run }
    }

    async fn leads(&self) {
        eventually_eq("the candidate leads", true, async || self.leadership.is_leading()).await;
    }

    async fn stays_a_standby(&self, period: Duration) {
        let probe = async || if self.leadership.is_leading() { Err("it leads") } else { Ok(()) };
        consistently(period, "the candidate waits", probe).await;
    }

    async fn stop(self) {
        self.shutdown.cancel();
        self.run.await.unwrap().unwrap();
    }
}

/// A leader runnable that ends when the test says so.
type Task = oneshot::Receiver<()>;

async fn put_lease(cluster: &Cluster, spec: Value) {
    cluster.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "lease"}, "spec": spec})).await;
}

async fn sole_leader(candidates: &[Candidate]) -> usize {
    eventually("someone leads", async || {
        let leaders: Vec<_> = (0..candidates.len())
            .filter(|index| candidates[*index].leadership.is_leading())
            .collect();
        assert!(leaders.len() < 2, "two leaders");
        leaders.first().copied().ok_or("nobody does")
    })
    .await
}

/// With hours between polls, only the watch can bring about a takeover.
fn without_polling(election: &mut ElectionOptions, _: &mut Vec<Task>) {
    let hours = |hours: u64| Duration::from_secs(hours * 3600);
    (election.lease_duration, election.renew_deadline, election.retry_period) =
        (hours(3), hours(2), hours(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_standbys_that_race_for_a_released_lease_exactly_one_wins_at_once() {
    const ROUNDS: usize = 25;
    let cluster = Cluster::lease().await;
    let config = cluster.kube_config().await;
    let candidate = || Candidate::start_with(config.clone(), cluster.namespace(), without_polling);
    let mut candidates = vec![candidate(), candidate(), candidate(), candidate()];
    for _ in 0..ROUNDS {
        sole_leader(&candidates).await;
        // Long enough for a second winner's reply to arrive.
        tokio::time::sleep(Duration::from_millis(50)).await;
        candidates.remove(sole_leader(&candidates).await).stop().await;
        candidates.push(candidate());
    }
    sole_leader(&candidates).await;
    assert_eq!(cluster.get("Lease", "lease").await["spec"]["leaseTransitions"], ROUNDS);
    let refused = cluster
        .audit()
        .requests()
        .into_iter()
        .filter(|request| request.verb == "patch" && request.code == 409);
    assert!(refused.count() > 0, "no round was contested");
}

#[tokio::test]
async fn a_lease_is_taken_after_its_duration_whatever_its_clock_and_fields() {
    let cluster = Cluster::lease().await;
    for spec in [
        json!({"holderIdentity": "behind", "leaseDurationSeconds": 2, "renewTime": "2001-01-01T00:00:00.000000Z"}),
        json!({"holderIdentity": "ahead", "leaseDurationSeconds": 2, "renewTime": "2999-01-01T00:00:00.000000Z"}),
        json!({"holderIdentity": "terse", "leaseDurationSeconds": 2}),
    ] {
        put_lease(&cluster, spec).await;
        let began = Instant::now();
        let candidate = Candidate::start(&cluster).await;
        candidate.leads().await;
        assert!(began.elapsed() >= Duration::from_secs(2));
        candidate.stop().await;
        let released = cluster.get("Lease", "lease").await["spec"].take();
        assert_eq!(
            [
                &released["holderIdentity"],
                &released["leaseDurationSeconds"],
                &released["leaseTransitions"]
            ],
            [&json!(""), &json!(1), &json!(1)]
        );
        cluster.delete("Lease", "lease").await;
    }
    put_lease(&cluster, json!({})).await;
    Candidate::start(&cluster).await.leads().await;
}

#[tokio::test]
async fn a_leader_restores_its_deleted_lease_and_steps_down_when_it_is_given_away() {
    let cluster = Cluster::lease().await;
    let leader =
        Candidate::start_with(cluster.kube_config().await, cluster.namespace(), without_polling);
    leader.leads().await;
    let holder = cluster.get("Lease", "lease").await["spec"]["holderIdentity"].take();
    cluster.delete("Lease", "lease").await;
    assert_eq!(cluster.wait_exists("Lease", "lease").await["spec"]["holderIdentity"], holder);
    assert!(leader.leadership.is_leading());

    cluster.patch("Lease", "lease", json!({"spec": {"holderIdentity": "usurper"}})).await;
    let error = leader.run.await.unwrap().unwrap_err();
    assert_eq!(
        format!("{error:#}"),
        format!("lost the leader lease {}/lease: usurper holds it", cluster.namespace())
    );
}

#[tokio::test]
async fn a_renewal_reads_the_lease_only_after_someone_else_has_changed_it() {
    let cluster = Cluster::lease().await;
    let leader = Candidate::start(&cluster).await;
    leader.leads().await;
    let wait_requests = async |expected: &[&str]| {
        let audit = cluster.audit_from_now();
        let requests = async || {
            let sent = audit.requests_by("leader-election").into_iter();
            let sent: Vec<_> = sent.map(|sent| format!("{} {}", sent.verb, sent.code)).collect();
            if sent.windows(expected.len()).any(|run| run == expected) {
                Ok(())
            } else {
                Err(sent.join(", "))
            }
        };
        eventually(&format!("the leader sends {expected:?}"), requests).await;
    };
    wait_requests(&["patch 200"; 3]).await;

    let label = cluster.patch("Lease", "lease", json!({"metadata": {"labels": {"team": "a"}}}));
    tokio::join!(wait_requests(&["patch 409", "get 200", "patch 200", "patch 200"]), label);
    assert!(leader.leadership.is_leading());
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_a_standby_starts_even_if_the_lease_vanishes() {
    let cluster = Cluster::lease().await;
    let relay = Relay::to(&cluster).await;
    let leader = Candidate::start_with(relay.config(), cluster.namespace(), |_, _| {});
    leader.leads().await;
    let standby_relay = Relay::to(&cluster).await;
    let standby = Candidate::start_with(standby_relay.config(), cluster.namespace(), |_, _| {});
    let has_read =
        async || standby_relay.take_requests().iter().any(|request| request.contains("watch=true"));
    eventually_eq("the standby has seen the lease", true, has_read).await;

    relay.cut();
    let began = Instant::now();
    cluster.delete("Lease", "lease").await;
    standby.leads().await;
    assert!(!leader.leadership.is_leading() && began.elapsed() >= LEASE_DURATION);
    assert!(
        format!("{:#}", leader.run.await.unwrap().unwrap_err())
            .ends_with("it was not renewed within 4s")
    );
}

#[tokio::test]
async fn a_replica_that_starts_after_the_lease_was_deleted_waits_for_its_holder() {
    let cluster = Cluster::lease().await;
    // The leader takes over a Lease, as it does after an upgrade.
    put_lease(&cluster, json!({})).await;
    let relay = Relay::to(&cluster).await;
    let leader = Candidate::start_with(relay.config(), cluster.namespace(), |_, _| {});
    leader.leads().await;
    cluster.wait_exists("Lease", "lease-elected").await;

    relay.cut();
    cluster.delete("Lease", "lease").await;
    let began = Instant::now();
    let newcomer = Candidate::start(&cluster).await;
    newcomer.leads().await;
    assert!(!leader.leadership.is_leading() && began.elapsed() >= LEASE_DURATION);
}

#[tokio::test]
async fn a_candidate_whose_every_request_is_slow_does_not_hold_the_lease_without_leading() {
    let cluster = Cluster::lease().await;
    let relay = Relay::to(&cluster).await;
    // One request fits into half the renew deadline, and two do not.
    relay.delay_requests(Duration::from_millis(2100));
    let timing = |election: &mut ElectionOptions, _: &mut _| {
        (election.lease_duration, election.renew_deadline) =
            (LEASE_DURATION * 2, Duration::from_secs(8));
    };
    Candidate::start_with(relay.config(), cluster.namespace(), timing).leads().await;
}

#[tokio::test]
async fn the_lease_is_kept_until_the_workers_have_stopped() {
    let cluster = Cluster::lease().await;
    let (finish, finished) = oneshot::channel();
    let leader =
        Candidate::start_with(cluster.kube_config().await, cluster.namespace(), |_, tasks| {
            tasks.push(finished)
        });
    leader.leads().await;
    let standby = Candidate::start(&cluster).await;
    leader.shutdown.cancel();
    standby.stays_a_standby(LEASE_DURATION + Duration::from_secs(1)).await;
    finish.send(()).unwrap();
    leader.stop().await;
    standby.leads().await;
}
