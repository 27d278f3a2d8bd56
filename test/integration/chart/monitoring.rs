//! The alerts, and the objects that bring them to Prometheus.

use super::*;

fn case_files() -> [PathBuf; 2] {
    ["alerts.yaml", "rollout-alerts.yaml"]
        .map(|it| repository_root().join("test/data/chart").join(it))
}

#[test]
fn alerts_fire_when_they_should_and_only_then() {
    output(Command::new(tool("promtool")).args(["test", "rules"]).args(case_files()));
}

#[test]
fn each_alert_has_a_case_in_which_it_fires_and_a_runbook_entry() {
    let cases = case_files().map(read_yaml);
    let cases = cases.iter().flat_map(|file| items(&file["tests"]));
    let checks = cases.flat_map(|case| items(&case["promql_expr_test"]));
    let fired: String = checks.map(|check| check["exp_samples"].to_string()).collect();
    let runbook = manual::section("reference/metrics.md", "## Alerts");
    let entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("### ")).collect();

    let rules = read_yaml(chart_path("files/rules.yaml"));
    let rules = items(&rules["groups"]).iter().flat_map(|group| items(&group["rules"]));
    let alerts: Vec<_> = rules.map(|rule| text(&rule["alert"])).collect();
    assert_eq!(entries, alerts);
    for alert in alerts {
        assert!(fired.contains(alert), "{alert} fires in no case");
    }
}

#[test]
fn queries_name_the_namespace_and_service_of_their_release() {
    let release = Release::named("os", "platform", &everything());
    assert_eq!(release.first("Service")["metadata"]["name"], "os-machinist-metrics");
    let maps = release.all("ConfigMap");
    let dashboard = maps.iter().find(|map| map["metadata"]["labels"]["grafana_dashboard"] == "1");
    for queries in [&release.first("PrometheusRule")["spec"], &dashboard.unwrap()["data"]] {
        let queries = queries.to_string();
        assert!(queries.contains("namespace='platform', service='os-machinist-metrics'"));
        assert_eq!(queries.matches("namespace='").count(), queries.matches("='platform'").count());
        assert!(!queries.contains("'machinist-metrics"), "{queries}");
    }
}
