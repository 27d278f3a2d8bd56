//! The release `machinist`, driven through Helm.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use machinist_harness::{Node, output, repository_root, scratch_dir};
use serde_json::Value;
use tempfile::TempDir;

pub(super) const POOL_CRD: &str = "machineconfigpools.machineconfiguration.openshift.io";

pub(super) struct Helm<'a> {
    node: &'a Node,
    folder: TempDir,
}

impl<'a> Helm<'a> {
    pub(super) fn new(node: &'a Node) -> Self {
        Self { node, folder: scratch_dir() }
    }

    /// The chart's archive.
    pub(super) fn package(&self) -> PathBuf {
        self.package_as(repository_root().join("manifests/chart"), env!("CARGO_PKG_VERSION"))
    }

    /// The archive of an earlier version, in which the pool's short name is `old`.
    pub(super) fn package_earlier(&self) -> PathBuf {
        let copy = self.folder.path().join("earlier");
        output(
            Command::new("cp").arg("-r").args([&repository_root().join("manifests/chart"), &copy]),
        );
        let crds = copy.join("templates/crds/machineconfiguration.yaml");
        fs::write(&crds, fs::read_to_string(&crds).unwrap().replace("- mcp\n", "- old\n")).unwrap();
        self.package_as(copy, "0.0.1")
    }

    fn package_as(&self, chart: PathBuf, version: &str) -> PathBuf {
        let args = ["package", "--version", version, "--destination"];
        output(self.command().args(args).arg(self.folder.path()).arg(chart));
        self.folder.path().join(format!("machinist-{version}.tgz"))
    }

    /// `install` or `upgrade`, until the pods are ready.
    pub(super) async fn deploy(
        &self,
        verb: &str,
        chart: &Path,
        values: &Value,
    ) -> Result<String, String> {
        let file = self.folder.path().join("values.json");
        fs::write(&file, values.to_string()).unwrap();
        self.run(verb, &[chart.to_str().unwrap(), "--wait", "--values", file.to_str().unwrap()])
            .await
    }

    /// Lets the test's other futures go on meanwhile.
    pub(super) async fn run(&self, verb: &str, args: &[&str]) -> Result<String, String> {
        let mut command = self.command();
        command.args([verb, "machinist", "--namespace", self.node.namespace()]).args(args);
        let result =
            tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
        let printed =
            String::from_utf8_lossy(&[result.stdout, result.stderr].concat()).into_owned();
        if result.status.success() { Ok(printed) } else { Err(printed) }
    }

    fn command(&self) -> Command {
        let mut command = self.node.command("helm");
        for home in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            command.env(home, self.folder.path());
        }
        command
    }
}
