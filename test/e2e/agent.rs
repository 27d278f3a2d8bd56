//! The agent's way from a pod into its host, in namespaces of the test's own. Process 1 there has a
//! stand-in host as its root, so the agent can reach nothing of this machine.

use std::fs;
use std::path::Path;
use std::process::Command;

use machinist_harness::{Cluster, Machinist, Process, StandInHost, output, scratch_dir, tool};
use serde_json::json;

const BIN: &str = env!("CARGO_BIN_EXE_machinist");
const ACCOUNT: &str = "var/run/secrets/kubernetes.io/serviceaccount";
const OWN_PROCESSES: [&str; 4] = ["--pid", "--fork", "--kill-child", "--mount-proc"];
/// What the stand-in's scripts and [`NODE`] run.
const TOOLS: [&str; 12] = [
    "sh", "cat", "flock", "grep", "mkdir", "mv", "rm", "setsid", "sleep", "touch", "true", "umount",
];

/// Runs as process 1. The agent starts only once that process has left this machine's files.
const NODE: &str = r#"
set -eu
[ $$ = 1 ]
host=$1 pod=$2 binary=$3
unshare --mount sh -euc '
  touch "$1/unshared"
  until [ -e "$1/entered" ]; do sleep 0.1; done
  mount --bind "$2" "$2" && mount --bind "$3" "$2/machinist" && mount -t proc proc "$2/proc"
  cd "$2" && pivot_root . old
  exec /machinist agent --node-name pod' pod "$host" "$pod" "$binary" &
until [ -e "$host/unshared" ]; do sleep 0.1; done
mount --bind "$host" "$host" && mount --rbind /dev "$host/dev" && mount -t proc proc "$host/proc"
cd "$host" && pivot_root . old
cd / && /bin/umount -l /old && /bin/touch /entered
wait $!
"#;

fn copy(from: &Path, root: &Path, to: &Path) {
    output(Command::new("install").arg("-D").arg(from).arg(root.join(to)));
}

fn copy_libraries(program: &Path, root: &Path) {
    for library in output(Command::new("ldd").arg(program)).split_whitespace() {
        if let Some(relative) = library.strip_prefix('/') {
            copy(library.as_ref(), root, relative.as_ref());
        }
    }
}

#[tokio::test]
async fn the_agent_enters_its_host_and_still_follows_its_token() {
    let cluster = Cluster::lease().await;
    let image = |digit: &str| format!("registry.example.com/os@sha256:{}", digit.repeat(64));
    let (host, pod) = (StandInHost::new(&image("a")), scratch_dir());
    for name in TOOLS {
        copy(&tool(name), host.root(), &Path::new("bin").join(name));
        copy_libraries(&tool(name), host.root());
    }
    copy_libraries(BIN.as_ref(), pod.path());
    for folder in ["dev", "old", "proc"] {
        fs::create_dir_all(host.path(folder)).unwrap();
        fs::create_dir_all(pod.path().join(folder)).unwrap();
    }
    let account = pod.path().join(ACCOUNT);
    fs::create_dir_all(&account).unwrap();
    fs::write(pod.path().join("machinist"), "").unwrap();
    for (name, text) in [("token", "expired"), ("namespace", "a"), ("ca.crt", &cluster.ca_pem())] {
        fs::write(account.join(name), text).unwrap();
    }
    let spec =
        json!({"target": {"reference": image("b")}, "request": {"id": "1", "action": "Prepare"}});
    let (version, kind) = ("machinist.dev/v1alpha1", "MachineOSNode");
    let object =
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": "pod"}, "spec": spec});
    cluster.create(object).await;

    let mut node = Machinist::command("unshare");
    node.args(OWN_PROCESSES).args(["sh", "-c", NODE, "node"]);
    node.arg(host.root()).arg(pod.path()).arg(BIN).env("container", "oci");
    node.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    node.env("KUBERNETES_SERVICE_PORT", cluster.url().rsplit_once(':').unwrap().1);
    let node = Process::spawn(&mut node);
    node.wait_log("Unauthorized").await;
    host.wait_call("bootc status").await;

    // The client reads its token again within a minute.
    fs::write(account.join("new"), cluster.token()).unwrap();
    fs::rename(account.join("new"), account.join("token")).unwrap();
    cluster.wait_for(kind, "pod", |it| it["status"]["attempt"]["state"] == "Succeeded").await;
    assert_eq!(host.staged().unwrap().reference, image("b"));
    assert!(host.read("/var/lib/machinist/agent/record.json").is_some());
    assert!(!pod.path().join("var/lib").exists());
}

#[tokio::test]
async fn a_pod_without_the_hosts_processes_is_told_so() {
    let cluster = Cluster::lease().await;
    let mut pod = Machinist::command("unshare");
    pod.args(OWN_PROCESSES).args([BIN, "agent", "--node-name", "pod", "--kubeconfig"]);
    let pod = Process::spawn(pod.arg(cluster.kubeconfig()));
    assert_eq!(pod.wait_exit().await.code(), Some(1));
    assert!(pod.log().contains("its pod needs `hostPID: true`"), "{}", pod.log());
}
