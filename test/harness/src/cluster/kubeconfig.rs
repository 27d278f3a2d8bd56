//! Kubeconfigs for the users that tests act as.

use std::fs;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Cluster;
use crate::http::use_ring;

pub(crate) fn text(url: &str, ca_pem: &str, namespace: &str, credentials: &Value) -> String {
    let cluster =
        json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca_pem)});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "local",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "local", "user": credentials}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
    });
    format!("{config:#}")
}

impl Cluster {
    /// A kubeconfig for a user who has only the rights that the test binds to that name.
    pub fn kubeconfig_for_user(&self, user: &str) -> PathBuf {
        let identity = self.plane().authority.issue(user, &[]);
        let credentials = json!({
            "client-certificate-data": BASE64_STANDARD.encode(identity.certificate),
            "client-key-data": BASE64_STANDARD.encode(identity.key),
        });
        self.write_kubeconfig(self.url(), &self.ca_pem(), &credentials)
    }

    /// A kubeconfig with a token of this ServiceAccount, which is created if it is missing.
    pub async fn kubeconfig_for_service_account(&self, namespace: &str, name: &str) -> PathBuf {
        let api = self.in_namespace(namespace);
        if api.get_opt("ServiceAccount", name).await.is_none() {
            api.create(
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}),
            )
            .await;
        }
        let path = format!("{}/token", api.path("ServiceAccount", name).await);
        let issued =
            api.request("POST", &path, Some(("application/json", &json!({"spec": {}})))).await;
        let credentials = json!({"token": issued.expect("a token")["status"]["token"]});
        self.write_kubeconfig(self.url(), &self.ca_pem(), &credentials)
    }

    /// Like [`kubeconfig`](Self::kubeconfig), but through a proxy of the test's own at `url`,
    /// whose certificate `ca_pem` signed.
    pub fn kubeconfig_through(&self, url: &str, ca_pem: &str) -> PathBuf {
        self.write_kubeconfig(url, ca_pem, &json!({"token": self.token()}))
    }

    /// The bearer token in [`kubeconfig`](Self::kubeconfig).
    pub fn token(&self) -> String {
        self.access.machinist_token.clone()
    }

    /// The authority that signed the API server's certificate.
    pub fn ca_pem(&self) -> String {
        self.access.ca_pem.clone()
    }

    /// [`kubeconfig`](Self::kubeconfig), loaded, for tests of library code.
    pub async fn kube_config(&self) -> kube::Config {
        use_ring();
        let file = kube::config::Kubeconfig::read_from(self.kubeconfig()).expect("a kubeconfig");
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default())
            .await
            .expect("a kubeconfig");
        config.proxy_url = None;
        config
    }

    fn write_kubeconfig(&self, url: &str, ca_pem: &str, credentials: &Value) -> PathBuf {
        let path = self.dir.path().join(format!("kubeconfig-{:x}", fastrand::u32(..)));
        fs::write(&path, text(url, ca_pem, self.namespace(), credentials))
            .expect("write a kubeconfig");
        path
    }
}
