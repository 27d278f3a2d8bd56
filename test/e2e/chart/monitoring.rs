//! The release's metrics, rules and dashboard, as Prometheus sees them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Command;

use machinist_harness::{Authority, http_client, parse_yaml, scratch_dir, tool};

use super::prometheus::Prometheus;
use super::*;

const SECRET: &str = "metrics-tls";

/// A leader may lack these until it has run a Job, and the one that did has been replaced.
const JOB_METRICS: [&str; 3] =
    ["ocl_build_job_state", "ocl_build_queue_duration_seconds", "ocl_build_retries_total"];

/// A base that is given by digest, as this release's is, has none of these.
const BASE_TAG_METRICS: [&str; 3] = [
    "machinist_base_update_available",
    "machinist_base_update_waiting",
    "machinist_base_check_failing",
];

/// What promtool holds against names that come from the Go programs.
const BORROWED_NAME_FAULTS: [&str; 1] = ["mco_mosc_count "];

/// Makes what a cluster with the Prometheus operator would have, and gives the chart's `metrics`.
pub(super) async fn prepare(node: &Node) -> Value {
    let crd = |kind| schemaless_crd("monitoring.coreos.com/v1", kind, "Namespaced");
    node.install_crds(&["ServiceMonitor", "PrometheusRule"].map(crd)).await;
    let authority = Authority::generate();
    let identity = authority.issue("metrics", &[&server_name(node)]);
    node.create(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET},
        "stringData": {
            "tls.crt": identity.certificate, "tls.key": identity.key, "ca.crt": authority.pem(),
            "token": token(node, "prometheus").await,
        },
    }))
    .await;
    let on = json!({"enabled": true});
    json!({
        "secure": true, "certificateSecret": SECRET,
        "readers": [{"kind": "ServiceAccount", "name": "prometheus", "namespace": node.namespace()}],
        "serviceMonitor": {"enabled": true, "tokenSecret": SECRET},
        "prometheusRule": on, "dashboard": on,
    })
}

fn server_name(node: &Node) -> String {
    format!("machinist-metrics.{}.svc", node.namespace())
}

async fn token(node: &Node, account: &str) -> String {
    let kubeconfig = node.kubeconfig_for_service_account(node.namespace(), account).await;
    text(&parse_yaml(&fs::read_to_string(kubeconfig).unwrap())[0]["users"][0]["user"]["token"])
}

/// The text that a `{name, key}` picks from a Secret.
async fn selected(node: &Node, selector: &Value) -> String {
    let secret = node.get("Secret", &text(&selector["name"])).await;
    overrides::decoded(&secret["data"][text(&selector["key"])])
}

/// Does the Prometheus operator's part: a scrape job for each of the release's ServiceMonitors.
pub(super) async fn start(node: &Node) -> Prometheus {
    let (files, mut jobs) = (scratch_dir(), Vec::new());
    for monitor in node.list("ServiceMonitor").await {
        let endpoint = &monitor["spec"]["endpoints"][0];
        let keep = |label: String, value: &Value| json!({"action": "keep", "source_labels": [format!("__meta_kubernetes_{label}")], "regex": value});
        let copy = |from: &str, to: &str| json!({"source_labels": [format!("__meta_kubernetes_{from}")], "target_label": to});
        let mut relabelling = vec![
            keep("endpoint_port_name".into(), &endpoint["port"]),
            copy("namespace", "namespace"),
            copy("service_name", "service"),
            copy("pod_name", "pod"),
        ];
        for (label, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
            relabelling.push(keep(
                format!("service_label_{}", label.replace(['.', '/', '-'], "_")),
                value,
            ));
        }
        let mut job = json!({
            "job_name": name(&monitor),
            "kubernetes_sd_configs": [{"role": "endpoints", "namespaces": {"names": [node.namespace()]}}],
            "relabel_configs": relabelling,
        });
        if endpoint["scheme"] == "https" {
            let (tls, ca_file) = (&endpoint["tlsConfig"], files.path().join("ca.crt"));
            fs::write(&ca_file, selected(node, &tls["ca"]["secret"]).await).unwrap();
            job["scheme"] = json!("https");
            job["tls_config"] = json!({"ca_file": ca_file, "server_name": tls["serverName"]});
            let token = selected(node, &endpoint["authorization"]["credentials"]).await;
            job["authorization"] = json!({"credentials": token});
        }
        jobs.push(job);
    }
    let rules = &node.get("PrometheusRule", "machinist").await["spec"];
    Prometheus::start(node, files, jobs.into(), rules).await
}

pub(super) async fn check(node: &Node, prometheus: &Prometheus, apps: &Api) {
    prometheus.wait_targets().await;
    prometheus.wait_calm().await;
    let mut exported =
        &metrics_of(&manager_page(node).await) | &metrics_of(&webhook_page(node).await);
    // The integration tests of base updates read these by name.
    exported.extend(BASE_TAG_METRICS.map(String::from));

    let documented = documented_metrics().filter(|name| !is_of_rollouts(name)).collect();
    let undocumented = &exported - &documented;
    let absent = &(&documented - &exported) - &JOB_METRICS.map(String::from).into();
    assert!(
        undocumented.is_empty() && absent.is_empty(),
        "docs/reference/metrics.md lacks {undocumented:?}, and {absent:?} are not exported"
    );

    overrides::assert_overridden(apps, &["500Mi"]).await;
    check_queries(node, prometheus, &exported, |_| true).await;
}

/// The same for the metrics, rules and panels that `rollout.enabled` adds.
pub(super) async fn check_rollouts(node: &Node, prometheus: &Prometheus) {
    let mut exported = metrics_of(&manager_page(node).await);
    exported.retain(|name| is_of_rollouts(name));
    assert_eq!(exported, documented_metrics().filter(|name| is_of_rollouts(name)).collect());
    check_queries(node, prometheus, &exported, is_of_rollouts).await;
}

fn is_of_rollouts(name_or_query: &str) -> bool {
    name_or_query.contains("machinist_rollout_")
}

fn documented_metrics() -> impl Iterator<Item = String> {
    let reference = manual::section("reference/metrics.md", "## Metrics");
    let names = manual::rows(&reference).flat_map(|cells| manual::code(cells[0]));
    names.map(String::from).collect::<Vec<_>>().into_iter()
}

/// The chosen rules and panels must use only exported metrics, and the panels must show data.
async fn check_queries(
    node: &Node,
    prometheus: &Prometheus,
    exported: &BTreeSet<String>,
    is_chosen: fn(&str) -> bool,
) {
    let data = node.get("ConfigMap", "machinist-dashboard").await["data"].take();
    let dashboard = text(data.as_object().unwrap().values().next().unwrap());
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = expressions(&dashboard["panels"], "targets", is_chosen);
    let groups = &node.get("PrometheusRule", "machinist").await["spec"]["groups"];
    for query in panels.iter().chain(&expressions(groups, "rules", is_chosen)) {
        let names = metric_names(query);
        assert!(!names.is_empty(), "{query}");
        for name in names {
            let family = name.trim_end_matches("_bucket").trim_end_matches("_count");
            assert!(name == "up" || exported.contains(family), "nothing exports {name}: {query}");
        }
    }
    for query in panels {
        prometheus.wait_data(&query.replace("$__rate_interval", "1m")).await;
    }
}

fn expressions(parents: &Value, field: &str, is_chosen: fn(&str) -> bool) -> Vec<String> {
    let children = items(parents).iter().flat_map(|parent| items(&parent[field]));
    let found: Vec<_> =
        children.map(|child| text(&child["expr"])).filter(|it| is_chosen(it)).collect();
    assert!(!found.is_empty());
    found
}

/// The words of a query that are neither labels, durations, functions nor keywords.
fn metric_names(query: &str) -> Vec<String> {
    let mut query = query.to_owned();
    for (open, close) in [("{", '}'), ("[", ']'), (" by (", ')'), (" on (", ')')] {
        while let Some(start) = query.find(open) {
            let length = query[start..].find(close).unwrap();
            query.replace_range(start..=start + length, " ");
        }
    }
    let pieces = query.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
    let words =
        pieces.filter(|piece| !piece.ends_with('(') && piece.starts_with(char::is_alphabetic));
    let words = words.map(|word| word.trim_end_matches(|c: char| !c.is_alphanumeric()));
    words
        .filter(|word| !["sum", "max", "min", "and", "or", "unless"].contains(word))
        .map(String::from)
        .collect()
}

fn address(pod: &Value, port: u16) -> SocketAddr {
    SocketAddr::new(text(&pod["status"]["podIP"]).parse().unwrap(), port)
}

async fn page(request: reqwest::RequestBuilder) -> String {
    request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

/// Scrapes the leader, which must refuse all but its readers.
async fn manager_page(node: &Node) -> String {
    let manager = address(&node.get("Pod", &leader(node).await).await, 8797);
    let authority = reqwest::Certificate::from_pem(
        selected(node, &json!({"name": SECRET, "key": "ca.crt"})).await.as_bytes(),
    )
    .unwrap();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([authority]);
    let http = http.resolve(&server_name(node), manager).build().unwrap();
    let secure = || http.get(format!("https://{}:8797/metrics", server_name(node)));

    assert_eq!(secure().send().await.unwrap().status(), 401);
    let stranger = secure().bearer_auth(token(node, "default").await);
    assert_eq!(stranger.send().await.unwrap().status(), 403);
    page(secure().bearer_auth(token(node, "prometheus").await)).await
}

async fn webhook_page(node: &Node) -> String {
    let webhook = address(&node.list_labelled("Pod", "clusterresourceoverride").await[0], 9401);
    page(http_client(None).get(format!("http://{webhook}/metrics"))).await
}

/// Has promtool judge a page, and names its metrics.
fn metrics_of(page: &str) -> BTreeSet<String> {
    assert_sound(page);
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    families.map(String::from).collect()
}

fn assert_sound(page: &str) {
    let folder = scratch_dir();
    let file = folder.path().join("page");
    fs::write(&file, page).unwrap();
    let mut promtool = Command::new(tool("promtool"));
    let result =
        promtool.args(["check", "metrics"]).stdin(File::open(file).unwrap()).output().unwrap();
    let verdict = String::from_utf8_lossy(&result.stderr);
    let is_borrowed = |fault: &str| BORROWED_NAME_FAULTS.iter().any(|name| fault.starts_with(name));
    // 3 means that the page parses, and breaks a convention.
    assert!(
        matches!(result.status.code(), Some(0 | 3)) && verdict.lines().all(is_borrowed),
        "{verdict}"
    );

    // By now there have been many MachineConfigs, renders, builds and pods.
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let mut unbounded = samples
        .filter(|line| ["worker-", "sample-", "\"apps\""].iter().any(|it| line.contains(it)));
    assert_eq!(unbounded.next(), None);
}
