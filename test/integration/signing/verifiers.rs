//! Keys, and other projects' programs that make and verify signatures.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{PulledImage, free_port, scratch_dir, tool};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value, json};
use tempfile::TempDir;

const POLICY: &str = "/etc/containers/policy.json";
const REGISTRIES: &str = "/etc/containers/registries.d/machinist.yaml";

/// Gives stdout, or stderr after a failure. A server of the test's own goes on meanwhile.
pub(super) async fn run(mut command: Command) -> Result<String, String> {
    let output = tokio::task::spawn_blocking(move || command.stdin(Stdio::null()).output());
    let output = output.await.unwrap().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

/// A program whose home is `folder`. Whatever it asks of a host other than loopback goes to a
/// closed port, and so does cosign's search for Sigstore's public keys.
fn confined(program: &str, folder: &TempDir) -> Command {
    let (mut command, closed) =
        (Command::new(tool(program)), format!("http://127.0.0.1:{}", free_port()));
    command.env_clear().current_dir(folder);
    command.envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, folder.path())));
    command.envs(["TUF_MIRROR", "HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, &closed)));
    command
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Cosign {
    V2,
    V3,
}

/// `cosign.key` and `cosign.pub`, in a folder of their own.
pub(crate) struct Key {
    folder: TempDir,
    pub(super) password: &'static str,
}

impl Key {
    /// In PKCS#8 form. cosign can verify with it, but not sign.
    pub(crate) fn plain() -> Self {
        let (folder, pair) =
            (scratch_dir(), KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap());
        std::fs::write(folder.path().join("cosign.key"), pair.serialize_pem()).unwrap();
        std::fs::write(folder.path().join("cosign.pub"), pair.public_key_pem()).unwrap();
        Self { folder, password: "" }
    }

    pub(super) async fn encrypted() -> Self {
        let key = Self { folder: scratch_dir(), password: "correct-h0rse" };
        key.cosign(Cosign::V3, "generate-key-pair").await.unwrap();
        key
    }

    pub(super) fn private_path(&self) -> PathBuf {
        self.folder.path().join("cosign.key")
    }

    pub(super) fn private(&self) -> String {
        std::fs::read_to_string(self.private_path()).unwrap()
    }

    pub(super) fn public(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("cosign.pub")).unwrap()
    }

    async fn cosign(&self, version: Cosign, arguments: &str) -> Result<String, String> {
        let program = match version {
            Cosign::V2 => "cosign2",
            Cosign::V3 => "cosign3",
        };
        let mut command = confined(program, &self.folder);
        command.args(arguments.split_whitespace()).env("COSIGN_PASSWORD", self.password);
        run(command).await
    }

    /// Signs in the version's own format, with no transparency log.
    pub(super) async fn sign(&self, version: Cosign, image: &str) {
        let offline = match version {
            Cosign::V2 => "--tlog-upload=false",
            Cosign::V3 => "--tlog-upload=false --use-signing-config=false",
        };
        self.cosign(version, &format!("sign --key cosign.key --yes {offline} {image}"))
            .await
            .unwrap();
    }

    pub(super) async fn verify(&self, version: Cosign, image: &str) -> Result<String, String> {
        self.cosign(version, &format!("verify --key cosign.pub --insecure-ignore-tlog {image}"))
            .await
    }

    /// The predicate of the provenance that cosign 3 verifies with this key.
    pub(super) async fn provenance(&self, image: &str) -> Value {
        let flags = "--key cosign.pub --insecure-ignore-tlog --type slsaprovenance1";
        let said = self.cosign(Cosign::V3, &format!("verify-attestation {flags} {image}")).await;
        let envelope: Value = serde_json::from_str(&said.unwrap()).unwrap();
        let statement = BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap();
        serde_json::from_slice::<Value>(&statement).unwrap()["predicate"].take()
    }
}

/// The settings with which a host pulls images.
pub(super) struct Host {
    policy: String,
    registries: String,
}

impl Host {
    /// Requires a signature by `key` of every image, under the default rule for its name.
    pub(super) fn trusting(key: &Key) -> Self {
        let rule =
            json!({"type": "sigstoreSigned", "keyData": BASE64_STANDARD.encode(key.public())});
        Self {
            policy: json!({"default": [rule]}).to_string(),
            registries: "default-docker: {use-sigstore-attachments: true}".into(),
        }
    }

    pub(super) fn running(image: &PulledImage) -> Self {
        Self { policy: image.text(POLICY).into(), registries: image.text(REGISTRIES).into() }
    }

    /// Pulls every architecture with skopeo.
    pub(super) async fn pull(&self, image: &str) -> Result<String, String> {
        let folder = scratch_dir();
        std::fs::write(folder.path().join("policy.json"), &self.policy).unwrap();
        std::fs::write(folder.path().join("registries.yaml"), &self.registries).unwrap();
        let mut command = confined("skopeo", &folder);
        command.args(["--policy", "policy.json", "--registries.d", ".", "copy", "--all"]);
        command.args(["--src-tls-verify=false", &format!("docker://{image}"), "dir:pulled"]);
        run(command).await
    }
}
