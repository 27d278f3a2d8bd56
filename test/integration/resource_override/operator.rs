//! Installing the operand, and keeping it so.

use machinist_harness::{Cluster, condition, eventually_eq};
use serde_json::{Value, json};

use super::helpers::*;
use super::operand::{install, report_available};

const POD: &str = "/spec/template/spec";

pub(super) async fn wait_message(cluster: &Cluster, type_: &str, text: &str) -> Value {
    let says = |owner: &Value| {
        condition(owner, type_)["message"].as_str().is_some_and(|it| it.contains(text))
    };
    cluster.wait_for(CRO, "cluster", says).await
}

#[tokio::test]
async fn is_available_only_while_admissions_are_served() {
    let cluster = Cluster::lease().await;
    let _machinist = operator(&cluster, &["--operand-image", IMAGE]).await.start().await;
    cluster.create(cluster_override(Value::Null)).await;
    let owner = wait_message(&cluster, "Available", "no available pod").await;
    assert_eq!(condition(&owner, FAILURE)["reason"], "DeploymentNotReady");
    assert_eq!((cluster.get_opt(MWC, WEBHOOK).await, owner["status"].get("image")), (None, None));

    let mut stuck = pod();
    stuck["metadata"] =
        cluster.get("Deployment", OPERAND).await["spec"]["template"]["metadata"].take();
    stuck["metadata"]["name"] = "stuck".into();
    cluster.create(stuck).await;
    report_available(&cluster, 0).await;
    wait_message(&cluster, FAILURE, "0 are available").await;
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"});
    cluster.patch_status("Pod", "stuck", json!({"conditions": [unscheduled]})).await;
    wait_message(&cluster, FAILURE, "pod stuck: Unschedulable: no room").await;

    let _webhook = Webhook::serve(&cluster).await;
    report_available(&cluster, 1).await;
    let owner = cluster.wait_condition(CRO, "cluster", "Available", "True").await;
    assert_eq!(condition(&owner, FAILURE)["status"], "True");
    report_available(&cluster, 2).await;
    let owner = cluster.wait_condition(CRO, "cluster", FAILURE, "False").await;
    assert_eq!(owner["status"]["image"], IMAGE);
    assert_eq!(owner["status"]["resources"]["deploymentRef"]["name"], OPERAND);
    for (kind, name) in INSTALLED {
        assert_eq!(
            cluster.get(kind, name).await["metadata"]["ownerReferences"][0]["uid"],
            owner["metadata"]["uid"]
        );
    }

    report_available(&cluster, 0).await;
    cluster.wait_condition(CRO, "cluster", "Available", "False").await;
    cluster.get(MWC, WEBHOOK).await;
    report_available(&cluster, 2).await;
    cluster.wait_condition(CRO, "cluster", "Available", "True").await;

    let audit = cluster.audit_from_now();
    set_overrides(&cluster, json!({"replicas": 0})).await;
    wait_message(&cluster, "Available", "replicas is 0").await;
    let written = async || {
        let writes = audit.writes().into_iter().filter(|request| request.subresource != "status");
        writes.map(|request| request.resource).collect::<Vec<_>>()
    };
    eventually_eq("the writes", ["mutatingwebhookconfigurations", "deployments"], written).await;
    assert_eq!(cluster.get_opt(MWC, WEBHOOK).await, None);
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn overrides_are_honoured_and_then_nothing_is_written_even_at_a_restart() {
    let cluster = Cluster::lease().await;
    let (mut machinist, _webhook) = install(&cluster).await;
    let defaults = cluster.get("Deployment", OPERAND).await["spec"].take();
    let toleration =
        json!({"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60});
    let overrides = json!({"replicas": 3, "nodeSelector": {"pool": ""}, "tolerations": [toleration, {"key": "a", "value": ""}]});
    set_overrides(&cluster, overrides).await;
    let deployment =
        cluster.wait_for("Deployment", OPERAND, |it| it["spec"]["replicas"] == 3).await;
    let pod = deployment.pointer(POD).unwrap();
    assert_eq!((&pod["nodeSelector"], &pod["tolerations"][0]), (&json!({"pool": ""}), &toleration));

    cluster.assert_at_rest().await;
    let audit = cluster.audit_from_now();
    machinist.restart().await;
    cluster.assert_at_rest().await;
    assert!(audit.writes().is_empty(), "{:#?}", audit.writes());

    set_memory_percent(&cluster, 10).await;
    let has_policy = |it: &Value| {
        it["data"]["configuration.yaml"] == "spec:\n  memoryRequestToLimitPercent: 10\n"
    };
    cluster.wait_for("ConfigMap", "clusterresourceoverride-configuration", has_policy).await;
    set_overrides(&cluster, Value::Null).await;
    let reverted = cluster.wait_for("Deployment", OPERAND, |it| it["spec"] == defaults).await;
    assert_eq!(reverted["metadata"]["generation"], 3, "only the two edits of overrides changed it");
}

#[tokio::test]
async fn drift_is_undone_and_other_peoples_fields_are_kept() {
    let cluster = Cluster::lease().await;
    let _installed = install(&cluster).await;
    let container = format!("{POD}/containers/0");
    let nobody = json!({"matchLabels": {"a": "b"}});
    for (kind, path, value) in [
        (MWC, "/webhooks/0/failurePolicy", json!("Ignore")),
        (MWC, "/webhooks/0/objectSelector", nobody.clone()),
        (MWC, "/webhooks/0/matchConditions", json!([{"name": "never", "expression": "false"}])),
        (MWC, "/webhooks/0/clientConfig/caBundle", json!("AAAA")),
        (MWC, "/webhooks/0/rules/0/operations", json!(["CREATE", "UPDATE"])),
        ("ValidatingAdmissionPolicy", "/spec/validations", json!([{"expression": "true"}])),
        ("ValidatingAdmissionPolicyBinding", "/spec/validationActions", json!(["Audit"])),
        ("Secret", "/metadata/ownerReferences", json!([])),
        ("ConfigMap", "/data/configuration.yaml", json!("{}")),
        ("Deployment", "/spec/replicas", json!(0)),
        ("Deployment", "/spec/strategy", json!({"type": "Recreate"})),
        ("Deployment", &format!("{POD}/nodeSelector"), json!({"a": "b"})),
        ("Deployment", &format!("{container}/image"), json!("other")),
        ("Deployment", &format!("{container}/command"), json!(["true"])),
        (
            "Deployment",
            &format!("{container}/readinessProbe"),
            json!({"exec": {"command": ["true"]}}),
        ),
        ("PodDisruptionBudget", "/spec/maxUnavailable", json!(0)),
        ("Service", "/spec/selector/a", json!("b")),
        ("Service", "/spec/type", json!("NodePort")),
        ("Service", "/spec/ports/0/targetPort", json!(1)),
        ("ServiceAccount", "/metadata/labels", json!({})),
        ("Role", "/rules/0/verbs", json!(["list"])),
        ("RoleBinding", "/subjects/0/name", json!("other")),
        (
            "ClusterRole",
            "/rules/-",
            json!({"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}),
        ),
        ("ClusterRoleBinding", "/subjects/-", json!({"kind": "User", "name": "other"})),
    ] {
        let name = INSTALLED.iter().find(|(known, _)| *known == kind).unwrap().1;
        let content = |object: &Value| {
            let mut content = object.clone();
            content["metadata"] =
                json!([object["metadata"]["labels"], object["metadata"]["ownerReferences"]]);
            content["status"].take();
            content
        };
        let sound = content(&cluster.get(kind, name).await);
        let drifted =
            cluster.patch(kind, name, json!([{"op": "add", "path": path, "value": value}])).await;
        assert_ne!(content(&drifted), sound, "{path}");
        cluster.wait_for(kind, name, |it| content(it) == sound).await;
    }

    for (kind, name) in INSTALLED.into_iter().filter(|(kind, _)| *kind != "Secret") {
        report_available(&cluster, 2).await;
        let uid = cluster.get(kind, name).await["metadata"]["uid"].take();
        cluster.delete(kind, name).await;
        cluster.wait_for(kind, name, |it| it["metadata"]["uid"] != uid).await;
    }

    cluster.assert_at_rest().await;
    let audit = cluster.audit_from_now();
    cluster
        .patch("ServiceAccount", OPERAND, json!({"imagePullSecrets": [{"name": "theirs"}]}))
        .await;
    let restarted =
        json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}});
    cluster
        .patch(
            "Deployment",
            OPERAND,
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"template": restarted}}),
        )
        .await;
    cluster.assert_at_rest().await;
    assert!(
        audit.writes().iter().all(|request| request.subresource == "status"),
        "{:#?}",
        audit.writes()
    );
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn the_operand_is_upgraded_with_the_operator_and_changes_kind() {
    let cluster = Cluster::lease().await;
    let (first, _webhook) = install(&cluster).await;
    first.terminate().await;
    let registration = cluster.get(MWC, WEBHOOK).await;

    let upgraded = operator(
        &cluster,
        &[
            "--operand-image=registry.invalid/machinist:2",
            "--operand-version=2",
            "--operand-image-pull-policy=Always",
        ],
    )
    .await;
    let machinist = upgraded.start().await;
    let owner = cluster.wait_condition(CRO, "cluster", FAILURE, "True").await;
    assert_eq!(
        (&owner["status"]["image"], &condition(&owner, "Available")["status"]),
        (&json!(IMAGE), &json!("True"))
    );
    let deployment = cluster.get("Deployment", OPERAND).await;
    assert_eq!(
        deployment.pointer(POD).unwrap()["containers"][0]["image"],
        "registry.invalid/machinist:2"
    );
    assert_eq!(deployment.pointer(POD).unwrap()["containers"][0]["imagePullPolicy"], "Always");
    report_available(&cluster, 2).await;
    cluster.wait_for(CRO, "cluster", |it| it["status"]["version"] == "2").await;
    machinist.terminate().await;

    let machinist = upgraded.args(&["--operand-kind=daemonset"]).start().await;
    let daemons = cluster.wait_exists("DaemonSet", OPERAND).await;
    assert_eq!(daemons.pointer(POD).unwrap()["hostNetwork"], true);
    cluster.assert_at_rest().await;
    cluster.get("Deployment", OPERAND).await;
    let counts = [
        "desiredNumberScheduled",
        "currentNumberScheduled",
        "updatedNumberScheduled",
        "numberAvailable",
        "observedGeneration",
    ];
    cluster
        .patch_status("DaemonSet", OPERAND, counts.into_iter().map(|field| (field, 1)).collect())
        .await;
    cluster.wait_gone("Deployment", OPERAND).await;
    cluster.wait_condition(CRO, "cluster", FAILURE, "False").await;
    assert_eq!(cluster.get(MWC, WEBHOOK).await, registration);
    machinist.terminate().await;

    let _machinist = operator(&cluster, &[&loopback_url()]).await.start().await;
    cluster.wait_gone("ServiceAccount", OPERAND).await;
    assert_eq!(cluster.get_opt("DaemonSet", OPERAND).await, None);
    assert!(cluster.get(MWC, WEBHOOK).await["webhooks"][0]["clientConfig"]["url"].is_string());
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn a_bad_spec_is_reported_and_harms_nothing() {
    let cluster = Cluster::lease().await;
    let (machinist, _webhook) = install(&cluster).await;
    let deployment = cluster.get("Deployment", OPERAND).await;

    set_overrides(&cluster, json!({"tolerations": [{"operator": "Sometimes"}]})).await;
    let owner = wait_message(&cluster, FAILURE, "tolerations[0].operator").await;
    assert_eq!(condition(&owner, "Available")["status"], "True");
    set_overrides(&cluster, Value::Null).await;
    cluster.wait_condition(CRO, "cluster", FAILURE, "False").await;

    machinist.terminate().await;
    let _machinist = operator(&cluster, &[]).await.start().await;
    let owner = wait_message(&cluster, FAILURE, "--operand-image or --webhook-url").await;
    assert_eq!(condition(&owner, FAILURE)["reason"], "InvalidParameters");
    cluster.assert_at_rest().await;
    assert_eq!(cluster.get("Deployment", OPERAND).await, deployment);
}

#[tokio::test]
async fn the_cluster_tls_profile_is_followed_once_its_kind_appears() {
    let cluster = Cluster::lease().await;
    let _installed = install(&cluster).await;
    let anything = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "apiservers.config.openshift.io"},
        "spec": {
            "group": "config.openshift.io", "scope": "Cluster", "names": {"kind": "APIServer", "plural": "apiservers"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": anything}],
        },
    });
    cluster.install_crds(&[crd]).await;
    for (adherence, is_followed) in
        [("StrictAllComponents", true), ("LegacyAdheringComponentsOnly", false)]
    {
        let spec = json!({"tlsAdherence": adherence, "tlsSecurityProfile": {"type": "Modern"}});
        cluster.apply(json!({"apiVersion": "config.openshift.io/v1", "kind": "APIServer", "metadata": {"name": "cluster"}, "spec": spec})).await;
        let follows =
            |it: &Value| it["spec"].to_string().contains("--tls-min-version=VersionTLS13");
        cluster.wait_for("Deployment", OPERAND, |it| follows(it) == is_followed).await;
    }
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn a_controller_that_keeps_editing_the_selector_is_named_and_not_fought() {
    let cluster = Cluster::lease().await;
    let _installed = install(&cluster).await;
    let sound = cluster.get(MWC, WEBHOOK).await["webhooks"].take();
    let path = format!("{}?fieldManager=enforcer", cluster.path(MWC, WEBHOOK).await);
    let edit = json!([{
        "op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-",
        "value": {"key": "control-plane", "operator": "DoesNotExist"},
    }]);
    let mut edits = 0;
    let fight = async {
        loop {
            cluster.wait_for(MWC, WEBHOOK, |it| it["webhooks"] == sound).await;
            let body = Some(("application/json-patch+json", &edit));
            cluster.request("PATCH", &path, body).await.unwrap();
            edits += 1;
        }
    };
    let owner = tokio::select! {
        () = fight => unreachable!(),
        owner = wait_message(&cluster, FAILURE, "enforcer keeps changing Mutating") => owner,
    };
    assert_eq!(condition(&owner, FAILURE)["reason"], "ObjectContested");
    assert!(edits < 12, "{edits} edits were undone with no pause");

    cluster.wait_for(MWC, WEBHOOK, |it| it["webhooks"] == sound).await;
    cluster.wait_condition(CRO, "cluster", "Ready", "True").await;
}
