//! What `rollout.enabled` adds to a release.

use machinist_harness::{Api, Cluster, eventually, http_client};

use super::rbac::{listed, rights_of};
use super::*;

const NODE: &str = "MachineOSNode";

fn switched_on() -> Value {
    json!({"rollout": {"enabled": true}})
}

/// The release of a chart whose values never had `rollout`, as after `--reuse-values`.
fn with_older_values(values: &Value) -> Release {
    let folder = scratch_dir();
    output(Command::new("cp").arg("-r").args([&chart_path("."), folder.path()]));
    let mut defaults = read_yaml(chart_path("values.yaml"));
    defaults.as_object_mut().unwrap().remove("rollout").unwrap();
    fs::write(folder.path().join("values.yaml"), defaults.to_string()).unwrap();
    let file = folder.path().join("given.json");
    fs::write(&file, values.to_string()).unwrap();
    let mut helm = Command::new(tool("helm"));
    helm.args(["template", "machinist", "--namespace", "machinist", "--values"]);
    Release(parse_yaml(&output(helm.args([&file, folder.path()]))))
}

#[test]
fn values_that_were_reused_from_an_older_chart_give_the_defaults() {
    for values in [json!({}), switched_on()] {
        assert_eq!(with_older_values(&values).0, Release::new("machinist", &values).0);
    }
}

#[test]
fn nothing_of_it_is_in_a_release_that_has_not_asked() {
    let mut values = everything();
    values["rollout"]["enabled"] = json!(false);
    // The CronJob must spare the images of nodes that another release manages.
    values["prune"]["enabled"] = json!(false);
    for object in Release::new("machinist", &values).0 {
        let text = object.to_string();
        let signs = ["-agent", "machineosnodes", "machinist_rollout", "unschedulable", ",rollout"];
        let sign = signs.iter().find(|sign| text.contains(*sign));
        assert!(sign.is_none() || object["kind"] == "CustomResourceDefinition", "{sign:?}: {text}");
        assert_ne!(object["spec"]["names"]["kind"], NODE);
    }
}

#[test]
fn the_agent_has_the_rights_of_its_file_and_nothing_else_selects_its_pods() {
    let granted = rights_of(&Release::new("machinist", &switched_on()), "machinist-agent");
    assert_eq!(granted, listed("agent"));

    let release = Release::new("machinist", &everything());
    let labels = &release.first("DaemonSet")["spec"]["template"]["metadata"]["labels"];
    for (kind, pointer) in [
        ("Deployment", "/spec/selector/matchLabels"),
        ("NetworkPolicy", "/spec/podSelector/matchLabels"),
        ("PodDisruptionBudget", "/spec/selector/matchLabels"),
        ("Service", "/spec/selector"),
    ] {
        assert!(!release.all(kind).is_empty(), "{kind}");
        for object in release.all(kind) {
            let selector = object.pointer(pointer).unwrap().as_object().unwrap();
            assert!(selector.iter().any(|(key, value)| labels[key] != *value), "{object:#}");
        }
    }
}

#[test]
fn the_kustomize_component_gives_what_the_chart_gives() {
    let overlay = scratch_dir();
    let base = repository_root().join("manifests/kustomize");
    output(Command::new("cp").arg("-r").args([base, overlay.path().join("base")]));
    let documented = manual::section("start/install.md", "## Without Helm");
    let component = manual::code(&documented).find(|it| it.starts_with("components:")).unwrap();
    let component = component.replace("../manifests/kustomize", "base");
    let kustomization = format!("resources: [base]\n{component}");
    fs::write(overlay.path().join("kustomization.yaml"), kustomization).unwrap();
    let built = output(Command::new(tool("kubectl")).arg("kustomize").arg(overlay.path()));
    let plain = Release(parse_yaml(&built));

    let level = &plain.first("Namespace")["metadata"]["labels"];
    assert_eq!(level["pod-security.kubernetes.io/enforce"], "privileged");
    let chart = Release::new("machinist", &switched_on()).without_hooks();
    assert_eq!(plain.0.len(), chart.0.len() + 1);
    for object in &chart.0 {
        let (kind, name) = (text(&object["kind"]), &object["metadata"]["name"]);
        let twin = plain.all(kind).into_iter().find(|it| it["metadata"]["name"] == *name);
        let twin = twin.unwrap_or_else(|| panic!("there is no {kind} {name}"));
        if kind != "Deployment" {
            assert_eq!([&twin["spec"], &twin["rules"]], [&object["spec"], &object["rules"]]);
        }
    }
    let [ours, theirs] = [&plain, &chart].map(|release| {
        let args = release.manager_args();
        let lists = args.iter().filter_map(|arg| arg.strip_prefix("--controllers="));
        let controllers = lists.collect::<Vec<_>>().join(",");
        (controllers, release.manager_pod()["spec"]["tolerations"].clone())
    });
    assert_eq!(ours, theirs);
}

/// A token of the agents' ServiceAccount, as the kubelet asks for it if there is a pod.
async fn token(api: &Api, pod: Option<Value>) -> String {
    let mut spec = json!({});
    if let Some(pod_spec) = pod {
        let metadata = json!({"generateName": "agent-"});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec});
        let name = api.create(pod).await["metadata"]["name"].take();
        spec["boundObjectRef"] = json!({"apiVersion": "v1", "kind": "Pod", "name": name});
    }
    let path = format!("{}/token", api.path("ServiceAccount", "machinist-agent").await);
    let request = json!({"spec": spec});
    let issued = api.request("POST", &path, Some(("application/json", &request))).await;
    text(&issued.unwrap()["status"]["token"]).to_owned()
}

/// Sends a merge patch with a token, until the answer has `code` and holds `words`.
async fn wait_answer(cluster: &Cluster, token: &str, target: &str, code: u16, words: &str) {
    let url = format!("{}{}", cluster.url(), cluster.path(NODE, target).await);
    let patch = json!({"spec": {"pool": "other"}, "status": {"bootID": "written"}});
    let http = http_client(Some(&cluster.ca_pem()));
    eventually(&format!("a patch of {target} gets {code}: {words}"), async || {
        // Until the policy takes effect, only a dry run can do no harm.
        let request = http.patch(&url).query(&[("dryRun", "All")]).bearer_auth(token);
        let request = request.header("content-type", "application/merge-patch+json");
        let response = request.body(patch.to_string()).send().await.unwrap();
        let (status, body) = (response.status(), response.text().await.unwrap());
        if status == code && body.contains(words) { Ok(()) } else { Err(body) }
    })
    .await;
}

#[tokio::test]
async fn an_agents_token_writes_only_the_status_of_its_own_node() {
    let cluster = Cluster::lease().await;
    let release = Release::new(cluster.namespace(), &switched_on());
    let is_agents = |object: &&Value| text(&object["metadata"]["name"]).ends_with("-agent");
    for object in release.0.iter().filter(is_agents) {
        cluster.apply(object.clone()).await;
    }
    for name in ["own", "other"] {
        let metadata = json!({"name": name});
        cluster.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
        let (version, spec) = ("machinist.dev/v1alpha1", json!({"pool": "worker"}));
        let node = json!({"apiVersion": version, "kind": NODE, "metadata": metadata, "spec": spec});
        cluster.create(node).await;
    }
    let mut pod = release.first("DaemonSet")["spec"]["template"]["spec"].clone();
    let unscheduled = token(&cluster, Some(pod.clone())).await;
    pod["nodeName"] = json!("own");
    let (bound, unbound) = (token(&cluster, Some(pod)).await, token(&cluster, None).await);

    wait_answer(&cluster, &bound, "other/status", 403, "the status of its own node").await;
    wait_answer(&cluster, &bound, "own/status", 200, r#""pool":"worker""#).await;
    wait_answer(&cluster, &bound, "own/status", 200, r#""bootID":"written""#).await;
    wait_answer(&cluster, &bound, "own", 403, "cannot patch resource").await;
    for token in [&unscheduled, &unbound] {
        wait_answer(&cluster, token, "own/status", 403, "the token of a pod on a node").await;
    }
    wait_answer(&cluster, &cluster.token(), "other/status", 200, "written").await;

    // The policy holds even if someone widens the role.
    let role = format!("{}:machinist-agent", cluster.namespace());
    let widen = json!([{"op": "add", "path": "/rules/0/verbs/-", "value": "patch"}]);
    cluster.patch("ClusterRole", &role, widen).await;
    wait_answer(&cluster, &bound, "own", 403, "only the status of a MachineOSNode").await;
}
