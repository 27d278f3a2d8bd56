//! Three real processes, each as its own user, so that the audit log tells who wrote what.

use machinist_harness::{Cluster, Machinist, Request, Signal, eventually};
use serde_json::json;

use super::BIN;

const FLAGS: [&str; 5] = [
    "--controllers=render",
    "--base-image=registry.example/os:1",
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];

struct Replicas<'a> {
    cluster: &'a Cluster,
    running: Vec<Machinist>,
    started: u32,
    edits: u32,
}

impl Replicas<'_> {
    async fn fill(&mut self) {
        while self.running.len() < 3 {
            self.started += 1;
            let user = format!("replica-{}", self.started);
            let binding = json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": user},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "User", "name": user}],
            });
            self.cluster.apply(binding).await;
            let kubeconfig = self.cluster.kubeconfig_for_user(&user);
            self.running.push(
                Machinist::launcher(BIN, self.cluster)
                    .args(&FLAGS)
                    .kubeconfig(kubeconfig)
                    .start()
                    .await,
            );
        }
    }

    /// Waits for a leader, has it render an edit, and takes it out of the set.
    async fn take_working_leader(&mut self) -> Machinist {
        self.edits += 1;
        let name = format!("50-edit-{}", self.edits);
        let metadata = json!({"name": name, "labels": {"role": "worker"}});
        let (api_version, spec) =
            ("machineconfiguration.openshift.io/v1", json!({"kernelArguments": [name]}));
        self.cluster.apply(json!({"apiVersion": api_version, "kind": "MachineConfig", "metadata": metadata, "spec": spec})).await;
        let rendered = |pool: &serde_json::Value| {
            pool["spec"]["configuration"]["source"].to_string().contains(&name)
        };
        self.cluster.wait_for("MachineConfigPool", "worker", rendered).await;

        let mut leaders = Vec::new();
        for (index, replica) in self.running.iter().enumerate() {
            let status = replica
                .metrics()
                .await
                .value("leader_election_master_status", &[("name", "machinist")]);
            leaders.extend((status.unwrap() == 1.0).then_some(index));
        }
        assert_eq!(leaders.len(), 1, "replicas that claim to lead");
        self.running.remove(leaders[0])
    }
}

/// Who made each unbroken run of accepted writes, the lease's included.
fn terms(mut requests: Vec<Request>) -> Vec<String> {
    requests.retain(|request| request.is_write() && request.user.starts_with("replica-"));
    requests.retain(|request| request.resource != "leases" || request.code < 300);
    requests.sort_by(|a, b| a.received.cmp(&b.received));
    let mut users: Vec<_> = requests.into_iter().map(|request| request.user).collect();
    users.dedup();
    users
}

#[tokio::test]
async fn three_replicas_have_one_leader_at_a_time_across_kills_releases_and_a_freeze() {
    let cluster = Cluster::lease().await;
    let spec = json!({"machineConfigSelector": {"matchLabels": {"role": "worker"}}});
    let api_version = "machineconfiguration.openshift.io/v1";
    cluster.apply(json!({"apiVersion": api_version, "kind": "MachineConfigPool", "metadata": {"name": "worker"}, "spec": spec})).await;
    let mut replicas = Replicas { cluster: &cluster, running: Vec::new(), started: 0, edits: 0 };

    for signal in [Signal::TERM, Signal::KILL, Signal::INT, Signal::KILL] {
        replicas.fill().await;
        let leader = replicas.take_working_leader().await;
        leader.signal(signal);
        assert_eq!(leader.wait_exit().await.success(), signal != Signal::KILL);
        assert_eq!(leader.log().contains("released the lease"), signal != Signal::KILL);
    }

    replicas.fill().await;
    let frozen = replicas.take_working_leader().await;
    frozen.signal(Signal::STOP);
    let successor = replicas.take_working_leader().await;
    // It wakes with an edit waiting on its watch, and must not act on it.
    frozen.signal(Signal::CONT);
    assert_eq!(frozen.wait_exit().await.code(), Some(1));
    assert!(frozen.log().contains("lost the leader lease"));

    let standby = replicas.running.remove(0);
    assert!(standby.terminate().await.success());
    assert!(!standby.log().contains("controller started"));

    assert!(successor.terminate().await.success());
    let terms = eventually("six terms are in the audit log", async || {
        Some(terms(cluster.audit().requests())).filter(|terms| terms.len() >= 6).ok_or("fewer")
    })
    .await;
    let distinct: std::collections::HashSet<_> = terms.iter().collect();
    assert_eq!((terms.len(), distinct.len()), (6, 6), "writers overlapped: {terms:?}");
}
