//! Someone who has installed machinist, and types what a page says.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use machinist_harness::{
    Account, Api, Cluster, Entry, Image, Machinist, PulledImage, Registry, condition, eventually,
    scratch_dir, tool,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::steps::{Step, steady, steps};
use crate::build::job_result;
use crate::build::pool::text;
use crate::cli::any_crd;
use crate::manual;

const BIN: &str = env!("CARGO_BIN_EXE_machinist");
pub(crate) const WALKTHROUGH: &str = "start/walkthrough.md";

/// Each block runs in a new shell. These lines carry variables and functions from one to the next.
const RESTORE: &str = "set -aeuo pipefail; source \"$HOME/.shell\"; cd \"$PWD\"";
const SAVE: &str = "{ export -p; declare -f; } > \"$HOME/.shell\"";

/// A cluster with a manager in the namespace `machinist`, a registry with TLS and a login, and a
/// home folder. The manager's base image is `os/base:1` in that registry.
pub(crate) struct Reader {
    _manager: Machinist,
    pub(crate) registry: Registry,
    home: TempDir,
    /// Words of the manual, and what stands for them here.
    stand_ins: Vec<(String, String)>,
    pub(crate) cluster: Cluster,
}

impl Reader {
    /// Starts the manager with these further flags.
    pub(crate) async fn start(flags: &[&str]) -> Self {
        let (cluster, registry) = tokio::join!(Cluster::lease(), Registry::start_secure());
        let chronyd = Entry::file(
            "/usr/lib/systemd/system/chronyd.service",
            "[Install]\nWantedBy=multi-user.target\n",
        );
        registry.push("os/base:1", &Image::minimal_os().layer(&[chronyd])).await;
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
        cluster.create_namespace("machinist").await.apply(account).await;

        let (home, host) = (scratch_dir(), registry.host().to_owned());
        let authorities = home.path().join(".registry-ca.pem");
        fs::write(&authorities, registry.ca_pem()).unwrap();
        let manager = Machinist::launcher(BIN, &cluster)
            .args(&["--namespace", "machinist", "--base-image", &format!("{host}/os/base:1")])
            .args(flags)
            .env("SSL_CERT_FILE", authorities)
            .start()
            .await;
        cluster.in_namespace("machinist").wait_exists("Lease", "machinist").await;

        let login = Account::FIRST.docker_config(&host).to_string();
        let stand_ins = vec![("registry.example.com".to_owned(), host)];
        let reader = Self { _manager: manager, registry, home, stand_ins, cluster };
        reader.write(".docker/config.json", &login);
        reader.write(".shell", "");
        reader
    }

    /// Has the walk-through's folder `config`, its Secret, and a first image of the pool `worker`.
    pub(crate) async fn after_walkthrough() -> Self {
        let reader = Self::start(&[]).await;
        reader.follow(WALKTHROUGH, "## Write the configuration").await;
        reader.follow(WALKTHROUGH, "## Build the first image").await;
        reader
    }

    /// Puts `actual` in place of `word` in all later steps. A page must reach no real host.
    pub(crate) fn stand_in(&mut self, word: &str, actual: &str) {
        self.stand_ins.push((word.to_owned(), actual.to_owned()));
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Saves the files and runs the commands under a heading, and checks the output that is shown.
    pub(crate) async fn follow(&self, page: &str, heading: &str) {
        for step in steps(&manual::section(page, heading)) {
            match step {
                Step::Save { path, contents } => self.write(&path, &self.localize(&contents)),
                Step::Run { commands, shown } => {
                    let printed = self.run(&commands).await;
                    if let Some(shown) = shown {
                        let is_same = steady(&printed) == steady(&shown);
                        assert!(is_same, "{page}:\n{commands}\nprints:\n{printed}\nnot:\n{shown}");
                    }
                }
            }
        }
    }

    /// Runs commands in the reader's shell, which must succeed, and gives their stdout. The
    /// commands and the output use the manual's names, such as `registry.example.com`.
    pub(crate) async fn run(&self, commands: &str) -> String {
        let folders = [BIN.into(), tool("kubectl"), tool("crane")]
            .map(|program: PathBuf| program.parent().unwrap().to_owned());
        let path = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&path)));
        let mut shell = Command::new("bash");
        shell
            .args(["-c", &format!("{RESTORE}\n{}\n{SAVE}", self.localize(commands))])
            .current_dir(&self.home)
            .env_clear()
            .env("PATH", path.unwrap())
            .env("HOME", self.home.path())
            .env("XDG_RUNTIME_DIR", self.home.path())
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .env("SSL_CERT_FILE", self.path(".registry-ca.pem"));
        // The test may have to play a pod's part while a command waits.
        let output = tokio::task::spawn_blocking(move || shell.output()).await.unwrap().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success(), "{commands}\n{}\n{stdout}\n{stderr}", output.status);
        self.stand_ins.iter().fold(stdout, |text, (word, actual)| text.replace(actual, word))
    }

    fn localize(&self, text: &str) -> String {
        self.stand_ins
            .iter()
            .fold(text.to_owned(), |text, (word, actual)| text.replace(word, actual))
    }

    /// The manager's namespace.
    pub(crate) fn namespace(&self) -> Api {
        self.cluster.in_namespace("machinist")
    }

    /// Installs a stand-in for bootc-operator's BootcNodePool CRD.
    pub(crate) async fn install_node_pool_crd(&self) {
        let crd = any_crd("node.bootc.dev", "v1alpha1", "BootcNodePool", "Cluster");
        self.cluster.install_crds(&[crd]).await;
    }

    /// Waits until the pool `worker` is ready with an image that passes `check`.
    pub(crate) async fn wait_image(&self, check: impl Fn(&PulledImage) -> bool) -> PulledImage {
        eventually("the pool has the expected image", async || {
            let config = self.cluster.get("MachineOSConfig", "worker").await;
            let status = &config["status"];
            if condition(&config, "Ready")["status"] != "True" {
                return Err(status.to_string());
            }
            let image = self.registry.pull(&text(&status["currentImagePullSpec"])).await;
            if check(&image) { Ok(image) } else { Err(status.to_string()) }
        })
        .await
    }

    /// Waits for a build Job whose steps start from an image that passes `check`, and ends it as if
    /// the steps had made these files. No kubelet runs here. Gives the Job's Containerfile.
    ///
    /// Objects that are applied together arrive one by one, so earlier Jobs may come and go. Make
    /// `check` true only for the last.
    pub(crate) async fn finish_job(
        &self,
        check: impl Fn(&PulledImage) -> bool,
        made: &[(&str, &str)],
    ) -> String {
        let api = self.namespace();
        let job = eventually("the expected Job exists", async || {
            let [job]: [Value; 1] = api.list("Job").await.try_into().map_err(|_| "not one Job")?;
            let start = text(&job["metadata"]["annotations"]["machinist/provisional-image"]);
            // The manager deletes the image of a Job that it replaces.
            let start = self.registry.try_pull(&start).await.ok_or("its image is gone")?;
            if check(&start) { Ok(job) } else { Err("the Job starts from another image") }
        })
        .await;
        let name = format!("containerfile-{}", crate::build::site::build_of(&job));
        let containerfile =
            text(&api.wait_exists("ConfigMap", &name).await["data"]["Containerfile"]);
        let digest = job_result::push(&self.registry, &job, made).await;
        job_result::report(&api, &job, &digest).await;
        containerfile
    }
}
