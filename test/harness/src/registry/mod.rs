//! A real registry, and images written and read without the product's code.

mod client;
mod image;
mod pulled;

use std::fs;
use std::ops::Deref;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

pub use self::client::{RegistryClient, sha256_digest};
pub use self::image::{Entry, EntryKind, Image};
pub use self::pulled::PulledImage;
use crate::pki::Authority;
use crate::process::Process;
use crate::system::{free_port, scratch_dir, tool};

/// A login that a test registry can accept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Account {
    /// The user's name.
    pub user: &'static str,
    /// The password.
    pub password: &'static str,
    bcrypt: &'static str,
}

impl Account {
    /// The account that a registry starts with.
    pub const FIRST: Self = Self {
        user: "builder",
        password: "first-s3cret",
        bcrypt: "$2y$04$KmpruUsnTyDIRG/KF3zOo.xs4VOdjZYmjmfrcqFiFFG81R7BJ83S2",
    };

    /// An account to rotate to.
    pub const SECOND: Self = Self {
        user: "rotated",
        password: "second-s3cret",
        bcrypt: "$2y$04$3X5mycbOJ0BhsaCJiaCwDuUxpAIjllyjJUtHJyJmWN.wQumc8BUx6",
    };

    /// The content of a `.dockerconfigjson` with this login for `host`.
    pub fn docker_config(&self, host: &str) -> Value {
        json!({"auths": {host: {"auth": BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password))}}})
    }
}

/// What a registry demands of its clients.
#[derive(Clone, Default)]
pub struct RegistryOptions {
    /// Serve HTTPS, under an authority of its own.
    pub tls: bool,
    /// Require [`Account::FIRST`].
    pub basic_auth: bool,
    /// The IP address to listen on instead of loopback: that of a [`Node`](crate::Node), for its pods.
    pub address: Option<&'static str>,
    /// Top-level sections that replace those of the registry's configuration, such as `auth`.
    pub config: Map<String, Value>,
}

/// The Distribution registry on loopback, with deletion enabled. It starts in a moment, so each
/// test has its own. It is also a [`RegistryClient`].
pub struct Registry {
    client: RegistryClient,
    process: Process,
    ca_pem: Option<String>,
    dir: TempDir,
}

impl Registry {
    /// Starts a registry that takes plain HTTP from anyone.
    pub async fn start() -> Self {
        Self::start_with(RegistryOptions::default()).await
    }

    /// Starts a registry with TLS and basic authentication.
    pub async fn start_secure() -> Self {
        Self::start_with(RegistryOptions { tls: true, basic_auth: true, ..Default::default() })
            .await
    }

    /// Starts a registry.
    pub async fn start_with(options: RegistryOptions) -> Self {
        let dir = scratch_dir();
        let address = options.address.unwrap_or("127.0.0.1");
        let host = format!("{address}:{}", free_port());
        let mut config = json!({
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": dir.path().join("storage")}, "delete": {"enabled": true}},
            "http": {"addr": host, "secret": "test"},
        });
        let ca_pem = options.tls.then(|| {
            let authority = Authority::generate();
            let serving = authority.issue("localhost", &["localhost", address]);
            write(&dir, "tls.crt", &serving.certificate);
            write(&dir, "tls.key", &serving.key);
            config["http"]["tls"] = json!({"certificate": "tls.crt", "key": "tls.key"});
            authority.pem()
        });
        let mut client = RegistryClient::new(&host, ca_pem.as_deref());
        if options.basic_auth {
            write_account(&dir, Account::FIRST);
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": "htpasswd"}});
            client.account = Some(Account::FIRST);
        }
        config.as_object_mut().unwrap().extend(options.config);
        write(&dir, "config.yml", &config.to_string());
        Self { process: serve(&dir, &client).await, client, ca_pem, dir }
    }

    /// Starts crane's in-memory registry, which can be had without root on any Linux. It has
    /// none of the methods of [`Registry`], and lives as long as the process that is returned.
    pub async fn start_crane() -> (RegistryClient, Process) {
        let client = RegistryClient::new(&format!("127.0.0.1:{}", free_port()), None);
        let mut command = Command::new(tool("crane"));
        let process =
            answering(command.args(["registry", "serve", "--address", client.host()]), &client)
                .await;
        (client, process)
    }

    /// The authority that signed the certificate of a registry with TLS.
    pub fn ca_pem(&self) -> &str {
        self.ca_pem.as_deref().expect("this registry has no TLS")
    }

    /// Makes `account` the only login of a registry with basic authentication.
    pub async fn set_account(&mut self, account: Account) {
        write_account(&self.dir, account);
        self.client.account = Some(account);
        self.restart().await;
    }

    /// The server, to kill or freeze.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Starts the server again, with the same port and content, after killing it if it runs.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = serve(&self.dir, &self.client).await;
    }

    /// The requests answered since the server last started, such as `GET /v2/ 200`.
    pub fn requests(&self) -> Vec<String> {
        let request = |line: &str| {
            let (request, rest) = line.split_once("] \"")?.1.split_once(" HTTP/")?;
            Some(format!("{request} {}", rest.split(' ').nth(1)?))
        };
        self.process.log().lines().filter_map(request).collect()
    }
}

impl Deref for Registry {
    type Target = RegistryClient;

    fn deref(&self) -> &RegistryClient {
        &self.client
    }
}

fn write(dir: &TempDir, name: &str, contents: &str) {
    fs::write(dir.path().join(name), contents).expect(name);
}

fn write_account(dir: &TempDir, account: Account) {
    write(dir, "htpasswd", &format!("{}:{}\n", account.user, account.bcrypt));
}

async fn serve(dir: &TempDir, client: &RegistryClient) -> Process {
    let mut command = Command::new(tool("docker-registry"));
    // The registry takes any REGISTRY_* variable for a setting.
    answering(command.args(["serve", "config.yml"]).env_clear().current_dir(dir), client).await
}

async fn answering(command: &mut Command, client: &RegistryClient) -> Process {
    let process = Process::spawn(command);
    let answers = async || {
        client.request("GET", "/v2/").send().await.map(drop).map_err(|error| format!("{error:?}"))
    };
    process.wait_started(answers).await;
    process.quiet()
}
