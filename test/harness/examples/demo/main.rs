//! `make demo`: runs the manager on a local control plane, and shows what becomes of the examples.
//!
//! Usage: `demo BINARY [FOLDER]`. With a folder, it puts a kubeconfig and the manager's log there,
//! and keeps running until it is signalled.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "the harness fails by panicking"
)]

mod results;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, future};

use machinist_harness::{Cluster, Crds, Image, Machinist, Registry, free_port};
use tokio::signal::unix::{SignalKind, signal};

const NAMESPACE: &str = "machinist";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut args = env::args_os().skip(1).map(PathBuf::from);
    let binary = args.next().expect("the path of the machinist binary");
    let keep = args.next();
    let mut interrupt = signal(SignalKind::interrupt()).unwrap();
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    // Dropping `run` stops the servers.
    tokio::select! {
        () = run(&binary, keep.as_deref()) => ExitCode::SUCCESS,
        _ = interrupt.recv() => ExitCode::from(130),
        _ = terminate.recv() => ExitCode::from(143),
    }
}

async fn run(binary: &Path, keep: Option<&Path>) {
    heading("Starting etcd, kube-apiserver, kube-controller-manager and a registry on loopback");
    let cluster = Cluster::dedicated_in(NAMESPACE, Crds::Ours).await;
    let (registry, _server) = Registry::start_crane().await;
    let base = registry.push("os/base:1", &Image::minimal_os()).await;

    let flags = [
        format!("--namespace={NAMESPACE}"),
        format!("--base-image={base}"),
        format!("--insecure-registry={}", registry.host()),
        format!("--webhook-url=https://127.0.0.1:{}", free_port()),
    ];
    heading("Starting the manager");
    println!("machinist start \\\n    {}", flags.join(" \\\n    "));
    let machinist = Machinist::start(binary, &cluster, &flags.each_ref().map(String::as_str)).await;

    results::os_image(&cluster, &registry).await;
    results::resource_override(&cluster, binary).await;
    results::config_observer(&cluster).await;
    results::declared_observer(&cluster).await;

    let Some(folder) = keep else {
        return heading("Done. Stopping everything; `make dev` leaves it running");
    };
    heading("Still running");
    println!("registry:  {} (plain HTTP)", registry.host());
    println!("metrics:   http://{}/metrics", machinist.metrics_address());
    println!("log:       {}", folder.join("machinist.log").display());
    symlink(machinist.log_path(), folder.join("machinist.log")).expect("link the log");
    // Last: hack/dev waits for it.
    symlink(cluster.kubeconfig(), folder.join("kubeconfig")).expect("link the kubeconfig");
    future::pending().await
}

fn heading(text: &str) {
    println!("\n==> {text}");
}
