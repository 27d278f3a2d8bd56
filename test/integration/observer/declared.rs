//! ConfigObserver resources.

use std::process::Command;

use machinist_harness::{Metrics, condition, eventually, repository_root, scratch_dir, tool};

use super::*;

const OBSERVER: &str = "ConfigObserver";

fn manifest(path: &str) -> Vec<Value> {
    parse_yaml(&std::fs::read_to_string(repository_root().join("manifests").join(path)).unwrap())
}

fn example(kind: &str) -> Value {
    let mut objects = manifest("examples/roll-a-workload.yaml");
    objects.retain(|object| object["kind"] == kind);
    objects.pop().unwrap()
}

/// The example's object of this kind, under another name and in the client's namespace.
fn like_example(kind: &str, name: &str) -> Value {
    let mut object = example(kind);
    object["metadata"] = json!({"name": name});
    object
}

fn workload(kind: &str, name: &str) -> Value {
    let mut object = like_example("Deployment", name);
    object["kind"] = json!(kind);
    object["spec"].as_object_mut().unwrap().remove("replicas");
    object
}

fn declare(name: &str, changes: Value) -> Value {
    let mut observer = like_example(OBSERVER, name);
    json_patch::merge(&mut observer["spec"], &changes);
    observer
}

/// Waits until the status describes the present spec with this reason, and gives its message.
async fn wait_reason(api: &Api, name: &str, reason: &str) -> String {
    let has_reason = |observer: &Value| {
        observer["status"]["observedGeneration"] == observer["metadata"]["generation"]
            && condition(observer, "Ready")["reason"] == reason
    };
    let observer = api.wait_for(OBSERVER, name, has_reason).await;
    condition(&observer, "Ready")["message"].as_str().unwrap().to_owned()
}

async fn wait_rolls(api: &Api, kind: &str, name: &str, rolls: u64) {
    api.wait_for(kind, name, |workload| workload["metadata"]["generation"] == rolls + 1).await;
}

async fn file(api: &Api) -> String {
    text_of(&api.get("ConfigMap", "app").await).to_owned()
}

async fn set_port(api: &Api, port: u16) {
    api.patch("Service", "postgres", json!({"spec": {"ports": [{"name": "sql", "port": port}]}}))
        .await;
}

/// Runs kubectl as a user with only the rights that the test binds. Gives its error, if any.
fn kubectl_as(cluster: &Cluster, user: &str, args: &[&str]) -> Result<(), String> {
    let mut kubectl = Command::new(tool("kubectl"));
    kubectl.arg("--kubeconfig").arg(cluster.kubeconfig_for_user(user));
    let output = kubectl.args(args).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.success() { Ok(()) } else { Err(error) }
}

async fn bind(api: &Api, subject: Value, rules: Value) {
    let (version, name) = ("rbac.authorization.k8s.io/v1", &subject["name"]);
    let metadata = json!({"name": name});
    api.apply(json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules}))
        .await;
    api.apply(json!({
        "apiVersion": version, "kind": "RoleBinding", "metadata": metadata, "subjects": [subject],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
    }))
    .await;
}

/// Creates a ServiceAccount that may read and patch all objects of these resources.
async fn create_account(api: &Api, name: &str, resources: &[&str]) {
    api.apply(like_example("ServiceAccount", name)).await;
    let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": api.namespace()});
    let verbs = ["get", "list", "watch", "patch"];
    bind(api, subject, json!([{"apiGroups": ["*"], "resources": resources, "verbs": verbs}])).await;
}

/// Starts a manager with the roles and the admission policy of the plain manifests.
async fn start_as_installed(cluster: &Cluster) -> Machinist {
    cluster.create_namespace("machinist").await;
    for object in manifest("kustomize/machinist.yaml") {
        if object["apiVersion"].as_str().unwrap().contains(".k8s.io/") {
            cluster.apply(object).await;
        }
    }
    let account = cluster.kubeconfig_for_service_account("machinist", "machinist").await;
    observer(cluster).kubeconfig(account).args(&["--namespace=machinist"]).start().await
}

#[tokio::test]
async fn the_example_rolls_once_for_each_change_and_only_within_the_accounts_rights() {
    let cluster = Cluster::lease().await;
    let shop = cluster.in_namespace("shop");
    let mut machinist = start_as_installed(&cluster).await;
    let (opt_in, rest): (Vec<_>, Vec<_>) = manifest("examples/roll-a-workload.yaml")
        .into_iter()
        .partition(|object| object["roleRef"]["kind"] == "ClusterRole");
    for object in rest {
        cluster.apply(object).await;
    }
    wait_reason(&shop, "app", "ImpersonationForbidden").await;
    let own_text = file(&shop).await;
    assert_eq!(own_text, text_of(&example("ConfigMap")));

    cluster.apply(opt_in[0].clone()).await;
    wait_reason(&shop, "app", "UpToDate").await;
    let address = shop.get("Service", "postgres").await["spec"]["clusterIP"].take();
    let address = address.as_str().unwrap();
    let with_port = |port| format!("{own_text}  host: {address}\n  port: {port}\n");
    assert_eq!(file(&shop).await, with_port(5432));
    // The authorizer learns of the binding between any two requests, so the first roll may be two.
    let first = shop.get("Deployment", "app").await["metadata"]["generation"].as_u64().unwrap() - 1;

    set_port(&shop, 5433).await;
    wait_rolls(&shop, "Deployment", "app", first + 1).await;
    assert_eq!(file(&shop).await, with_port(5433));
    shop.patch("Secret", "db-login", json!({"stringData": {"password": "hunter2"}})).await;
    wait_rolls(&shop, "Deployment", "app", first + 2).await;

    cluster.assert_at_rest().await;
    let audit = cluster.audit_from_now();
    shop.patch("Secret", "db-login", json!({"metadata": {"labels": {"a": "b"}}})).await;
    machinist.restart().await;
    let has_read = async || work(&audit).contains(&"list secrets 200".into());
    eventually_eq("the successor has synced", true, has_read).await;
    cluster.assert_at_rest().await;
    assert!(audit.writes().is_empty(), "{:?}", audit.writes());

    // The watch stays open after the right has gone.
    shop.patch("Role", "config-observer", json!([{"op": "remove", "path": "/rules/0"}])).await;
    let account = "system:serviceaccount:shop:config-observer";
    let can_read = ["auth", "can-i", "get", "services/postgres", "--namespace=shop"];
    let is_allowed = async || kubectl_as(&cluster, account, &can_read).is_ok();
    eventually_eq("the right is revoked", false, is_allowed).await;
    set_port(&shop, 5434).await;
    assert!(wait_reason(&shop, "app", "Forbidden").await.contains("Service postgres"));
    assert_eq!(file(&shop).await, with_port(5433));
    cluster.apply(example("Role")).await;
    wait_rolls(&shop, "Deployment", "app", first + 3).await;
    wait_reason(&shop, "app", "UpToDate").await;

    shop.delete("ServiceAccount", "config-observer").await;
    set_port(&shop, 5435).await;
    wait_reason(&shop, "app", "ServiceAccountNotFound").await;
    // The opt-in covers one name.
    create_account(&shop, "stronger", &["*"]).await;
    shop.patch(OBSERVER, "app", json!({"spec": {"serviceAccountName": "stronger"}})).await;
    wait_reason(&shop, "app", "ImpersonationForbidden").await;
    assert_eq!(file(&shop).await, with_port(5434));

    let mut shown = machinist.log();
    for kind in [OBSERVER, "ConfigMap", "Deployment", "Event"] {
        shown += &json!(shop.list(kind).await).to_string();
    }
    assert!(!shown.contains("hunter2") && !shown.contains("aHVudGVyMg"));
    assert_authors_need_the_right_to_impersonate(&cluster, &shop).await;
}

async fn assert_authors_need_the_right_to_impersonate(cluster: &Cluster, shop: &Api) {
    let rules = json!([
        {"apiGroups": ["machinist.dev"], "resources": ["configobservers"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["serviceaccounts"], "resourceNames": ["weak"], "verbs": ["impersonate"]},
    ]);
    bind(shop, json!({"kind": "User", "name": "author"}), rules).await;
    let author = |args: &[&str]| {
        kubectl_as(cluster, "author", &[args, &["--namespace=shop", "--dry-run=server"]].concat())
    };
    let folder = scratch_dir();
    let create = |account: &str| {
        let path = folder.path().join("observer.json");
        std::fs::write(&path, declare("new", json!({"serviceAccountName": account})).to_string())
            .unwrap();
        author(&["create", "--validate=false", "--filename", path.to_str().unwrap()])
    };
    let is_refused = |outcome: Result<(), String>| {
        outcome.is_err_and(|error| error.contains("the right to impersonate the ServiceAccount"))
    };
    eventually("the author may name their own account", async || create("weak")).await;
    eventually_eq("the policy is in force", true, async || is_refused(create("stronger"))).await;
    let patch =
        |patch| author(&["patch", "configobserver", "app", "--type=merge", "--patch", patch]);
    assert!(is_refused(patch(r#"{"spec": {"rollOn": []}}"#)));
    assert_eq!(patch(r#"{"metadata": {"labels": {"a": "b"}}}"#), Ok(()));
}

#[tokio::test]
async fn the_status_names_each_obstacle_and_the_last_good_values_stay() {
    let cluster = Cluster::lease().await;
    create_account(&cluster, "config-observer", &["*"]).await;
    let _machinist = observer(&cluster).start().await;
    let kinds = ["Deployment", "StatefulSet", "DaemonSet"];
    let roll = kinds.map(|kind| json!({"kind": kind, "name": "app"}));
    let port = |path| json!([{"path": path, "from": "db", "jsonPath": "{.spec.ports[0].port}"}]);
    cluster.create(like_example("Secret", "db-login")).await;
    cluster.create(declare("app", json!({"roll": roll, "values": port("port")}))).await;

    let message = wait_reason(&cluster, "app", "SourceNotFound").await;
    assert!(
        message.starts_with("Service postgres does not exist\nConfigMap app does"),
        "{message}"
    );
    cluster.create(like_example("Service", "postgres")).await;
    wait_reason(&cluster, "app", "ConfigMapNotFound").await;
    cluster.create(like_example("ConfigMap", "app")).await;
    wait_reason(&cluster, "app", "WorkloadNotFound").await;
    for kind in kinds {
        cluster.create(workload(kind, "app")).await;
        wait_rolls(&cluster, kind, "app", 1).await;
    }
    wait_reason(&cluster, "app", "UpToDate").await;
    let good = file(&cluster).await;
    assert!(good.ends_with("\nport: 5432\n"), "{good}");

    cluster.apply(like_example("ConfigMap", "app")).await;
    eventually_eq("the file is repaired", good.clone(), async || file(&cluster).await).await;
    let field = |field| json!({"values": [{"path": "port", "from": "db", "jsonPath": field}]});
    let source = |version, kind, name| {
        let db = json!({"name": "db", "apiVersion": version, "kind": kind, "objectName": name});
        json!({"sources": [db], "rollOn": null, "values": port("port")})
    };
    for (changes, reason, cause) in [
        (field(".spec.ports["), "InvalidPath", "jsonPath .spec.ports[: it is not a JSONPath"),
        (field(".spec.prots"), "FieldNotFound", ".spec.prots of Service postgres matches no field"),
        (json!({"values": port("database.name.port")}), "InvalidPath", "not a mapping"),
        (source("v1", "Service", "other"), "SourceNotFound", "Service other does not exist"),
        (source("v1", "ConfigMap", "app"), "InvalidSource", "this observer writes it"),
        (source("v1", "Namespace", "default"), "Forbidden", "Namespace default"),
        (source("example.com/v1", "Widget", "one"), "KindNotServed", "no kind Widget"),
        (source("v1", "Service", "postgres"), "UpToDate", "up to date"),
    ] {
        cluster.patch(OBSERVER, "app", json!({"spec": changes})).await;
        let message = wait_reason(&cluster, "app", reason).await;
        assert!(message.contains(cause), "{message}");
        assert_eq!(file(&cluster).await, good, "{reason}");
    }

    let address = json!([{"path": "port", "from": "db", "jsonPath": ".metadata.name"}]);
    cluster.create(declare("rival", json!({"values": address}))).await;
    let message = wait_reason(&cluster, "rival", "PathConflict").await;
    assert!(message.contains("rival") && message.contains("ConfigObserver app owns"), "{message}");
    // Both observers now roll the Deployment for this one change.
    set_port(&cluster, 5433).await;
    wait_rolls(&cluster, "DaemonSet", "app", 2).await;
    cluster.assert_at_rest().await;
    for kind in kinds {
        wait_rolls(&cluster, kind, "app", 2).await;
    }
    cluster.delete(OBSERVER, "app").await;
    wait_reason(&cluster, "rival", "UpToDate").await;
    assert!(file(&cluster).await.ends_with("\nport: postgres\n"));

    assert_the_crd_refuses_what_cannot_work(&cluster).await;
    assert_a_huge_source_is_refused(&cluster).await;
    assert_a_loop_is_slowed(&cluster).await;
}

/// An observer that rolls one Deployment when another changes.
fn follower(rolled: &str, followed: &str) -> Value {
    let source = json!({"name": "other", "apiVersion": "apps/v1", "kind": "Deployment", "objectName": followed});
    let changes = json!({
        "sources": [source], "configMap": null, "values": null, "rollOn": ["other"],
        "roll": [{"kind": "Deployment", "name": rolled}],
    });
    declare(rolled, changes)
}

async fn assert_a_huge_source_is_refused(api: &Api) {
    let mut huge = workload("Deployment", "huge");
    huge["spec"]["template"]["spec"]["containers"][0]["args"] = json!(vec!["a"; 100_000]);
    api.create(huge).await;
    api.create(follower("reader", "huge")).await;
    assert!(wait_reason(api, "reader", "ValueTooLarge").await.contains("Deployment huge"));
}

async fn assert_a_loop_is_slowed(api: &Api) {
    for (rolled, followed) in [("ping", "pong"), ("pong", "ping")] {
        api.create(workload("Deployment", rolled)).await;
        api.create(follower(rolled, followed)).await;
    }
    let waits = |observer: &Value| condition(observer, "Ready")["reason"] == "ChangingTooOften";
    eventually_eq("one waits", true, async || api.list(OBSERVER).await.iter().any(waits)).await;

    // Once the loop is broken, the roll that waited is made.
    api.delete(OBSERVER, "pong").await;
    let template = async || api.get("Deployment", "ping").await["spec"]["template"].take();
    let before = template().await;
    api.patch("Deployment", "pong", json!({"spec": {"minReadySeconds": 1}})).await;
    eventually_eq("ping has rolled", true, async || template().await != before).await;
    wait_reason(api, "ping", "UpToDate").await;
}

async fn assert_the_crd_refuses_what_cannot_work(api: &Api) {
    let from = |name| json!({"values": [{"path": "a", "from": name, "jsonPath": ".metadata"}]});
    let pod = |name: String, object| json!({"name": name, "apiVersion": "v1", "kind": "Pod", "objectName": object});
    let many: Vec<_> = (0..17).map(|index| pod(index.to_string(), "a")).collect();
    for (changes, cause) in [
        (from("login"), "nothing of a Secret is copied"),
        (from("bd"), "each `from` must be"),
        (json!({"rollOn": ["logni"]}), "spec.rollOn"),
        (json!({"configMap": null}), "values need a configMap"),
        (json!({"roll": null}), "rollOn needs a workload"),
        (json!({"roll": [{"kind": "Job", "name": "a"}]}), "spec.roll[0].kind"),
        (json!({"sources": [pod("db".into(), "a/log")]}), "spec.sources[0].objectName"),
        (json!({"sources": many}), "at most 16"),
    ] {
        let error = api.dry_run(declare("bad", changes)).await.unwrap_err();
        assert!(error.code == 422 && error.message.contains(cause), "{cause}: {error}");
    }
}

/// The server's count of the watches of one resource that do not span the cluster.
async fn watches(api: &Api, resource: &str) -> f64 {
    let page = api.request("GET", "/metrics", None).await.unwrap();
    let metrics = Metrics { text: page.as_str().unwrap().to_owned() };
    let count = |scope| {
        let labels = [("verb", "WATCH"), ("resource", resource), ("scope", scope)];
        metrics.value("apiserver_longrunning_requests", &labels).unwrap_or_default()
    };
    count("namespace") + count("resource")
}

#[tokio::test]
async fn observers_share_watches_within_an_account_only_and_leave_none_behind() {
    const COUNT: usize = 30;
    let cluster = Cluster::lease().await;
    create_account(&cluster, "config-observer", &["*"]).await;
    create_account(&cluster, "weak", &["configmaps"]).await;
    cluster.create(like_example("Service", "postgres")).await;
    cluster.create(like_example("Secret", "db-login")).await;
    let create = async |name: &str, account: &str| {
        let mut config_map = like_example("ConfigMap", name);
        config_map["data"] = json!({"app.json": r#"{"mine": 1.50}"#});
        cluster.create(config_map).await;
        cluster.create(workload("StatefulSet", name)).await;
        let changes = json!({
            "serviceAccountName": account, "configMap": {"name": name, "key": "app.json"},
            "values": [{"path": "port", "from": "db", "jsonPath": ".spec.ports[0].port"}],
            "roll": [{"kind": "StatefulSet", "name": name}],
        });
        cluster.create(declare(name, changes)).await;
    };
    let names: Vec<_> = (0..COUNT).map(|index| format!("app-{index}")).collect();
    for name in &names {
        create(name, "config-observer").await;
    }
    let machinist = observer(&cluster).start().await;
    let ready = async || {
        machinist.metrics().await.value("machinist_config_observers", &[("condition", "Ready")])
    };
    eventually_eq("the ready observers", Some(COUNT as f64), ready).await;
    let wait_watches = async |expected| {
        for resource in ["services", "secrets", "statefulsets"] {
            eventually_eq(resource, expected, async || watches(&cluster, resource).await).await;
        }
    };
    wait_watches(1.0).await;

    create("weak", "weak").await;
    wait_reason(&cluster, "weak", "Forbidden").await;
    set_port(&cluster, 5433).await;
    for name in &names {
        wait_rolls(&cluster, "StatefulSet", name, 2).await;
    }
    let text = async |name| cluster.get("ConfigMap", name).await["data"]["app.json"].take();
    assert_eq!(text("app-0").await, "{\n  \"mine\": 1.50,\n  \"port\": 5433\n}\n");
    assert_eq!(text("weak").await, r#"{"mine": 1.50}"#);

    for name in &names[1..] {
        cluster.delete(OBSERVER, name).await;
    }
    eventually_eq("the ready observers", Some(1.0), ready).await;
    set_port(&cluster, 5434).await;
    wait_rolls(&cluster, "StatefulSet", "app-0", 3).await;
    cluster.delete(OBSERVER, "app-0").await;
    wait_watches(0.0).await;
}
