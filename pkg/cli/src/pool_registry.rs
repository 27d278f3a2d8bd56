//! Reaching a pool's registry as the manager does.

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;
use machinist_api::machineconfiguration::ControllerConfig;
use machinist_api::os_build::MachineOSConfig;
use machinist_image::{Client, Images};
use machinist_registry::{CertificateAuthority, Credentials, Proxy, Reference, Remote, Settings};

use crate::cluster::{Cluster, Query, answer, status_code};
use crate::registry::RegistryOptions;

/// A client for a pool's images, and for others that the pool may be pinned to.
pub(crate) struct PoolRegistry {
    pub(crate) client: Client,
    options: RegistryOptions,
    /// With the push Secret's login, if the user may read that.
    repository: Option<Remote>,
}

impl PoolRegistry {
    pub(crate) async fn open(
        options: &RegistryOptions,
        cluster: &Cluster,
        namespace: &str,
        config: &MachineOSConfig,
    ) -> anyhow::Result<Self> {
        let settings = match options.settings_in(cluster).await {
            Err(error) if status_code(&error) == Some(403) => options.settings(),
            settings => settings,
        };
        Ok(Self {
            client: Images::new().client(settings?)?,
            options: options.clone(),
            repository: options.repository_of(cluster, namespace, config).await.ok(),
        })
    }

    /// With the pool's login for its own registry, or else with the user's.
    pub(crate) fn remote(&self, image: Reference) -> anyhow::Result<Remote> {
        match &self.repository {
            Some(ours) if ours.reference.registry() == image.registry() => {
                Ok(Remote::new(image, ours.credentials.clone()))
            }
            _ => self.options.remote(image),
        }
    }
}

impl RegistryOptions {
    /// The flags' settings, and the ControllerConfig's.
    pub(crate) async fn settings_in(&self, cluster: &Cluster) -> anyhow::Result<Settings> {
        let mut settings = self.settings()?;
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
    pub(crate) async fn repository_of(
        &self,
        cluster: &Cluster,
        namespace: &str,
        config: &MachineOSConfig,
    ) -> anyhow::Result<Remote> {
        let reference: Reference =
            config.spec.rendered_image_push_spec.parse().context("spec.renderedImagePushSpec")?;
        if self.auth_file.is_some() {
            return self.remote(reference);
        }
        let name = &config.spec.rendered_image_push_secret.name;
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
