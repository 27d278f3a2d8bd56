//! Runs docs/walkthrough.md: each `sh` block must succeed, and print the `text` block after it.

use machinist_harness::{Account, Entry, Image, Registry, repository_root};

use super::*;

const REGISTRY: &str = "registry.example.com";
const SEPARATOR: &str = "=== next block\n";

#[tokio::test]
async fn the_walkthrough_leads_from_a_machine_config_to_a_node_pool() {
    let (cluster, registry) = tokio::join!(Cluster::lease(), Registry::start_secure());
    let chronyd = Entry::file(
        "/usr/lib/systemd/system/chronyd.service",
        "[Install]\nWantedBy=multi-user.target\n",
    );
    registry.push("os/base:1", &Image::minimal_os().layer(&[chronyd])).await;
    let host = registry.host();
    let desk = Desk::at(&cluster);
    desk.write("ca.pem", registry.ca_pem());
    desk.write(".docker/config.json", Account::FIRST.docker_config(host).to_string());
    cluster
        .install_crds(&[any_crd("node.bootc.dev", "v1alpha1", "BootcNodePool", "Cluster")])
        .await;
    cluster.create_namespace("machinist").await;
    let flags = ["--namespace", "machinist", "--base-image", &format!("{host}/os/base:1")];
    let launcher = Machinist::launcher(BIN, &cluster).args(&flags);
    let _manager = launcher.env("SSL_CERT_FILE", desk.path("ca.pem")).start().await;

    let steps = steps();
    let script: String =
        steps.iter().map(|(commands, _)| format!("{commands}printf '{SEPARATOR}'\n")).collect();
    let folders =
        [PathBuf::from(BIN), tool("kubectl")].map(|program| program.parent().unwrap().to_owned());
    let path = std::env::var_os("PATH").unwrap();
    let path =
        std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&path))).unwrap();
    let mut shell = desk.program("bash");
    shell.args(["-euo", "pipefail", "-c", &script.replace(REGISTRY, host)]);
    let run = Run::of(shell.env("PATH", path).env("SSL_CERT_FILE", desk.path("ca.pem")), b"");

    let printed = run.exits(0).replace(host, REGISTRY);
    println!("{printed}");
    for ((commands, expected), printed) in steps.iter().zip(printed.split(SEPARATOR)) {
        if let Some(expected) = expected {
            assert_eq!(steady(printed), steady(expected), "{commands}");
        }
    }
    let nodes = cluster.get("BootcNodePool", "worker").await;
    let image = registry.pull(nodes["spec"]["image"]["ref"].as_str().unwrap()).await;
    assert_holds(image.text("/etc/chrony.conf"), "server ntp.example.com iburst");
    assert!(
        image.files.contains_key("/etc/systemd/system/multi-user.target.wants/chronyd.service")
    );
}

/// The commands of each block before the part that needs a node, and the output shown for them.
fn steps() -> Vec<(String, Option<String>)> {
    let page = std::fs::read_to_string(repository_root().join("docs/walkthrough.md")).unwrap();
    let (runnable, _) = page.split_once("\n## On the node\n").unwrap();
    let mut steps = Vec::new();
    for block in runnable.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push((commands.to_owned(), None)),
            ("text", output) => steps.last_mut().unwrap().1 = Some(output.to_owned()),
            (language, _) => panic!("a block of {language:?} would be neither run nor checked"),
        }
    }
    steps
}

/// Without what differs from run to run: hashes, the leader's name and ages.
fn steady(text: &str) -> String {
    let is_age = |word: &str| {
        word.strip_suffix(['s', 'm']).is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let is_hash = |word: &str| word.len() >= 32 && word.chars().all(|c| c.is_ascii_hexdigit());
    let lines =
        text.lines().map(|line| if line.starts_with("  holder") { "  holder" } else { line });
    let words =
        lines.flat_map(|line| line.split_inclusive(|c: char| !c.is_alphanumeric()).chain(["\n"]));
    let word = |piece: &str| piece.trim_end_matches(|c: char| !c.is_alphanumeric()).to_owned();
    words.filter(|piece| !is_age(&word(piece)) && !is_hash(&word(piece))).collect()
}
