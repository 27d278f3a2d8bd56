//! What a release may do.

use std::collections::BTreeSet;

use machinist_harness::{Cluster, Machinist, eventually};

use super::*;

/// One line for each verb on each object, as in `Role patch apps/deployments NAME`.
fn rights(objects: &[Value]) -> BTreeSet<String> {
    let mut rights = BTreeSet::new();
    for role in objects {
        for rule in items(&role["rules"]) {
            let each = |field: &str| items(&rule[field]).iter().map(text).collect::<Vec<_>>();
            let names = Some(each("resourceNames")).filter(|names| !names.is_empty());
            for name in names.unwrap_or(vec![""]) {
                for (group, resource) in pairs(&each("apiGroups"), &each("resources")) {
                    let kind = text(&role["kind"]);
                    let right = |verb| format!("{kind} {verb} {group}/{resource} {name}");
                    rights.extend(each("verbs").into_iter().map(right));
                }
            }
        }
    }
    rights
}

fn pairs<'a>(left: &[&'a str], right: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    left.iter().flat_map(|left| right.iter().map(move |right| (*left, *right))).collect()
}

/// The rights of the roles that are bound to this ServiceAccount.
pub(super) fn rights_of(release: &Release, account: &str) -> BTreeSet<String> {
    let is_bound = |role: &&Value| {
        release.0.iter().any(|binding| {
            binding["roleRef"]["kind"] == role["kind"]
                && binding["roleRef"]["name"] == role["metadata"]["name"]
                && items(&binding["subjects"]).iter().any(|subject| subject["name"] == account)
        })
    };
    rights(&release.0.iter().filter(is_bound).cloned().collect::<Vec<_>>())
}

/// The rights in a file of manifests/rbac.
pub(super) fn listed(name: &str) -> BTreeSet<String> {
    let file = repository_root().join(format!("manifests/rbac/{name}.yaml"));
    rights(&parse_yaml(&fs::read_to_string(file).unwrap()))
}

#[test]
fn each_controller_brings_the_rights_of_its_file_and_no_others() {
    let common = listed("manager");
    for (key, name) in CONTROLLERS {
        let mut expected: BTreeSet<_> = with_needed(key).flat_map(|(_, it)| listed(it)).collect();
        // The common right to record events everywhere covers these.
        expected.retain(|right| !right.contains("events.k8s.io"));
        expected.extend(common.clone());
        let granted = rights_of(&Release::new("machinist", &only(key)), "machinist");
        let (extra, missing) = (&granted - &expected, &expected - &granted);
        assert!(
            extra.is_empty() && missing.is_empty(),
            "against manifests/rbac/{name}.yaml, the chart adds {extra:#?} and lacks {missing:#?}"
        );
    }
}

#[test]
fn nothing_is_granted_by_wildcard_and_secrets_only_at_home() {
    let release = Release::new("home", &everything());
    for right in rights(&release.0) {
        let is_broad =
            ["*", " escalate ", " bind ", " impersonate "].iter().any(|it| right.contains(it));
        assert!(!is_broad, "{right}");
    }
    for object in &release.0 {
        let has_secrets =
            rights(std::slice::from_ref(object)).iter().any(|it| it.contains("/secrets"));
        assert!(!has_secrets || object["metadata"]["namespace"] == "home", "{object:#}");
    }
}

#[test]
fn only_a_namespace_can_let_the_manager_impersonate_and_only_by_name() {
    let release = Release::new("machinist", &json!({}));
    let impersonations = |rights: BTreeSet<String>| -> Vec<_> {
        rights.into_iter().filter(|right| right.contains(" impersonate ")).collect()
    };
    let offered = impersonations(rights(&release.0));
    assert_eq!(offered, ["ClusterRole impersonate /serviceaccounts config-observer"]);
    assert_eq!(impersonations(rights_of(&release, "machinist")), [""; 0]);
}

#[test]
fn build_jobs_have_an_account_with_no_rights() {
    let release = Release::new("machinist", &json!({}));
    assert!(release.manager_args().contains(&"--build-service-account=machinist-build"));
    let accounts = release.all("ServiceAccount");
    let account = accounts.iter().find(|it| it["metadata"]["name"] == "machinist-build").unwrap();
    assert_eq!(account["automountServiceAccountToken"], false);
    assert_eq!(rights_of(&release, "machinist-build"), BTreeSet::new());
}

#[test]
fn an_observer_of_another_cluster_cannot_read_the_sources_of_this_one() {
    let mut values = only("configObserver");
    values["configObserver"]["targetKubeconfig"] = json!({"secretName": "target"});
    let granted = rights_of(&Release::new("machinist", &values), "machinist");
    assert!(granted.iter().any(|right| right.contains("openshift-controller-manager-config")));
    assert!(!granted.iter().any(|right| right.contains(" config.openshift.io")), "{granted:#?}");
}

#[test]
fn releases_in_two_namespaces_share_no_object() {
    let names = |namespace| -> BTreeSet<String> {
        let name =
            |it: &Value| json!([it["kind"], it["metadata"]["namespace"], it["metadata"]["name"]]);
        let mut values = only("configObserver");
        values["configObserver"]["declared"] = json!(namespace == "one");
        let release = Release::new(namespace, &values);
        release.0.iter().map(|object| name(object).to_string()).collect()
    };
    assert_eq!(&names("one") & &names("two"), BTreeSet::new());
}

#[tokio::test]
async fn each_controller_runs_alone_and_passes_helm_test_on_its_own_rights() {
    for (key, name) in CONTROLLERS {
        let cluster = Cluster::lease().await;
        let release = Release::new(cluster.namespace(), &only(key));
        for object in release.0.iter().filter(|it| text(&it["apiVersion"]).starts_with("rbac")) {
            cluster.apply(object.clone()).await;
        }
        let account =
            cluster.kubeconfig_for_service_account(cluster.namespace(), "machinist").await;
        // The last binding to be applied.
        let mut last = Command::new(tool("kubectl"));
        last.env("KUBECONFIG", &account).args(["auth", "can-i", "create", "leases"]);
        eventually("the roles take effect", async || {
            last.output().unwrap().status.success().then_some(()).ok_or("not yet")
        })
        .await;

        let mut args = release.manager_args().split_off(1);
        let names: Vec<_> = with_needed(key).map(|(_, name)| name).collect();
        assert!(args.contains(&&*format!("--controllers={}", names.join(","))), "{args:?}");
        args.retain(|arg| !arg.contains("-listen-address="));
        let launcher = Machinist::launcher(BIN, &cluster).kubeconfig(&account);
        let _machinist = launcher.args(&args).start().await;
        cluster.wait_exists("Lease", "machinist").await;
        cluster.assert_at_rest().await;
        let helm_test =
            items(&release.first("Pod")["spec"]["containers"][0]["args"]).iter().map(text);
        output(Machinist::command(BIN).env("KUBECONFIG", &account).args(helm_test));
        let requests = cluster.audit().requests();
        let refused: Vec<_> = requests.iter().filter(|request| request.code == 403).collect();
        assert!(refused.is_empty(), "{name}: {refused:#?}");
    }
}
