//! A real Prometheus, beside the node, that finds its targets through the API server.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use machinist_harness::{Process, eventually_eq, free_port, http_client, tool};
use tempfile::TempDir;

use super::*;

pub(super) struct Prometheus {
    _process: Process,
    url: String,
    http: reqwest::Client,
    _folder: TempDir,
}

/// A kubeconfig of the ServiceAccount `prometheus`, which may discover targets.
async fn credentials(node: &Node) -> PathBuf {
    let rule = json!({"apiGroups": [""], "resources": ["pods", "services", "endpoints"], "verbs": ["list", "watch"]});
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": "prometheus"}, "rules": [rule],
    });
    overrides::grant(node, "prometheus", role).await;
    node.kubeconfig_for_service_account(node.namespace(), "prometheus").await
}

impl Prometheus {
    /// Runs in `folder`, where the jobs' files are.
    pub(super) async fn start(
        node: &Node,
        folder: TempDir,
        mut jobs: Value,
        rules: &Value,
    ) -> Self {
        let kubeconfig = credentials(node).await;
        for job in jobs.as_array_mut().unwrap() {
            job["kubernetes_sd_configs"][0]["kubeconfig_file"] = json!(kubeconfig);
        }
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.json"],
            "scrape_configs": jobs,
        });
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        fs::write(folder.path().join("rules.json"), rules.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(tool("prometheus"));
        command.current_dir(folder.path()).args(["--web.listen-address", &address]);
        Self {
            _process: Process::spawn(&mut command),
            url: format!("http://{address}/api/v1"),
            http: http_client(None),
            _folder: folder,
        }
    }

    async fn get(&self, path: &str, query: &str) -> Result<Value, String> {
        let request = self.http.get(format!("{}/{path}", self.url)).query(&[("query", query)]);
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        let reply = response.map_err(|error| error.to_string())?.json::<Value>().await;
        Ok(reply.map_err(|error| error.to_string())?["data"].take())
    }

    /// Waits until a query is answered with at least one series.
    pub(super) async fn wait_data(&self, query: &str) {
        eventually(&format!("there is data for {query}"), async || {
            let data = self.get("query", query).await?;
            items(&data["result"]).first().map(drop).ok_or("none".to_owned())
        })
        .await;
    }

    /// Waits until two managers and two webhooks, and nothing else, are being scraped.
    pub(super) async fn wait_targets(&self) {
        let expected = [[overrides::OPERAND; 2], ["machinist-metrics"; 2]].concat();
        eventually_eq("the list of healthy targets", expected, async || {
            let targets = self.get("targets", "").await.unwrap_or_default();
            let describe = |target: &Value| match target["health"].as_str() {
                Some("up") => text(&target["labels"]["service"]),
                _ => format!("{} {}", target["labels"], target["lastError"]),
            };
            let mut found: Vec<_> = items(&targets["activeTargets"]).iter().map(describe).collect();
            found.sort();
            found
        })
        .await;
        self.wait_data("sum(leader_election_master_status) == 1").await;
        self.wait_data("count(leader_election_master_status) == 2").await;
    }

    /// Waits until every rule evaluates without error, and none is on its way to firing.
    pub(super) async fn wait_calm(&self) {
        eventually("no alert is pending", async || {
            let data = self.get("rules", "").await?;
            let rules = items(&data["groups"][0]["rules"]);
            assert!(!rules.is_empty());
            // An error of the past stays in this one's window, but is over before it would fire.
            let is_calm = |rule: &Value| {
                rule["state"] == "inactive" || rule["name"] == "MachinistReconcilesFailing"
            };
            let upset = rules.iter().find(|rule| rule["health"] != "ok" || !is_calm(rule));
            upset.map_or(Ok(()), |rule| Err(format!("{rule:#}")))
        })
        .await;
        self.wait_data("sum(increase(controller_runtime_reconcile_errors_total[10s])) == 0").await;
        // A key that waited for ever would set off MachinistQueueStuck, but only after minutes.
        let has_synced = "on (instance, controller) workqueue_work_duration_seconds_count > 0";
        self.wait_data(&format!("sum(workqueue_depth and {has_synced}) == 0")).await;
    }

    pub(super) async fn wait_alert(&self, alert: &str) {
        self.wait_data(&format!("ALERTS{{alertname='{alert}'}}")).await;
    }
}
