//! Reaching a pool's registry as the manager does.

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;
use machinist_api::machineconfiguration::ControllerConfig;
use machinist_api::os_build::MachineOSConfig;
use machinist_registry::{CertificateAuthority, Credentials, Proxy, Reference, Remote, Settings};

use super::Prune;
use crate::cluster::{Cluster, Query, answer};

impl Prune {
    /// The flags' settings, and the ControllerConfig's.
    pub(super) async fn settings(&self, cluster: &Cluster) -> anyhow::Result<Settings> {
        let mut settings = self.registry.settings()?;
        let query = Query::new(ApiResource::erase::<ControllerConfig>(&()));
        let Some(object) = cluster.list(&query.named(ControllerConfig::NAME)).await?.objects.pop()
        else {
            return Ok(settings);
        };
        let config: ControllerConfig =
            object.try_parse().context("cannot decode the ControllerConfig")?;
        let authorities = config.spec.registry_authorities();
        settings
            .certificate_authorities
            .extend(authorities.map(|(host, pem)| CertificateAuthority { host, pem: pem.into() }));
        // The cluster's proxy serves its pods. A workstation has its own, in the environment.
        if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            && let Some(proxy) = config.spec.proxy
            && !(proxy.http_proxy.is_empty() && proxy.https_proxy.is_empty())
        {
            let (http, https) = (proxy.http_proxy, proxy.https_proxy);
            settings.proxy = Some(Proxy { http, https, no_proxy: proxy.no_proxy });
        }
        Ok(settings)
    }

    /// The config's repository, with the login from `--authfile` or else from its push Secret.
    pub(super) async fn remote(
        &self,
        cluster: &Cluster,
        config: &MachineOSConfig,
    ) -> anyhow::Result<Remote> {
        let reference: Reference =
            config.spec.rendered_image_push_spec.parse().context("spec.renderedImagePushSpec")?;
        if self.registry.auth_file.is_some() {
            return self.registry.remote(reference);
        }
        let (namespace, name) = (&self.namespace, &config.spec.rendered_image_push_secret.name);
        let api = cluster.api(&Query::new(ApiResource::erase::<Secret>(&())).within(namespace));
        let secret = answer(api.get(name)).await.with_context(|| {
            format!("cannot read the push Secret {namespace}/{name} (see -n and --authfile)")
        })?;
        let invalid = || format!("the push Secret {namespace}/{name} is invalid");
        // The decoder's message could quote the data.
        let secret: Secret = secret.try_parse().ok().with_context(invalid)?;
        let data = |key: &str| Some(&secret.data.as_ref()?.get(key)?.0[..]);
        let credentials =
            Credentials::from_secret(secret.type_.as_deref().unwrap_or_default(), data);
        Ok(Remote::new(reference, credentials.with_context(invalid)?))
    }
}
