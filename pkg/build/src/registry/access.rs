//! How registries are reached: credentials, certificate authorities, mirrors and proxies.

use machinist_api::conditions::Verdict;
use machinist_api::machineconfiguration::{ControllerConfigSpec, MachineConfigSpec};
use machinist_image::{
    CertificateAuthority, Credentials, Error, Proxy, PublicKey, Reference, RegistriesConf, Remote,
    Settings,
};
use machinist_osconfig::build_names::sha256;

use crate::job::pull_settings;
use crate::objects::Secret;
use crate::options::Options;
use crate::signing::Signer;

/// The Secret that `field` names, or the verdict that it is awaited. Another controller, or the same
/// Helm release, may be about to create it.
pub(crate) fn secret_or_missing<'a>(
    field: &str,
    name: &str,
    secret: Option<&'a Secret>,
) -> Result<&'a Secret, Verdict> {
    secret.ok_or_else(|| {
        let message = format!("{field}: Secret {name} does not exist in the manager's namespace");
        Verdict::reconciling("SecretMissing", message)
    })
}

/// Credentials, and the Secret that they are from.
#[derive(Clone, Default)]
pub(crate) struct Login {
    pub(crate) secret: Option<String>,
    pub(crate) credentials: Credentials,
}

impl Login {
    /// Reads the Secret that `field` names.
    pub(crate) fn new(field: &str, name: &str, secret: Option<&Secret>) -> Result<Self, Verdict> {
        let secret = secret_or_missing(field, name, secret)?;
        let credentials = Credentials::from_secret(&secret.type_, |key| secret.value(key))
            .map_err(|error| {
                Verdict::stalled(
                    "SecretInvalid",
                    format!("{field}: Secret {name} is invalid: {error}"),
                )
            })?;
        Ok(Self { secret: Some(name.to_owned()), credentials })
    }

    pub(crate) fn at(&self, reference: Reference) -> Remote {
        Remote::new(reference, self.credentials.clone())
    }
}

/// All that is needed to talk to a build's registries.
#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) pull: Login,
    pub(crate) push: Login,
    pub(crate) settings: Settings,
    pub(crate) job_proxy: Proxy,
    /// The manager's `registries.conf`, which overrides that of a render.
    pub(crate) registries_conf: Vec<u8>,
    /// `None` if images are not signed.
    pub(crate) signer: Option<Signer>,
    /// One of these must have signed the base. With none, it is not verified.
    pub(crate) base_keys: Vec<PublicKey>,
}

impl Access {
    pub(crate) fn new(
        pull: Login,
        push: Login,
        options: &Options,
        cluster: Option<&ControllerConfigSpec>,
    ) -> Self {
        let mut authorities = vec![(None, options.registry_ca.clone())];
        let of_cluster = cluster.into_iter().flat_map(ControllerConfigSpec::registry_authorities);
        authorities.extend(of_cluster.map(|(host, pem)| (host, pem.to_vec())));
        authorities.retain(|(_, pem)| !pem.trim_ascii().is_empty());

        let proxy = cluster.and_then(|cluster| cluster.proxy.as_ref());
        let proxy = proxy.filter(|p| !p.http_proxy.is_empty() || !p.https_proxy.is_empty());
        let proxy = proxy.map(|proxy| Proxy {
            http: proxy.http_proxy.clone(),
            https: proxy.https_proxy.clone(),
            no_proxy: proxy.no_proxy.clone(),
        });
        let authorities = authorities.into_iter();
        Self {
            pull,
            push,
            signer: None,
            base_keys: Vec::new(),
            registries_conf: options.registries_conf.clone(),
            job_proxy: proxy.clone().unwrap_or_else(|| options.proxy.clone()),
            settings: Settings {
                insecure_registries: options.insecure_registries.clone(),
                certificate_authorities: authorities
                    .map(|(host, pem)| CertificateAuthority { host, pem })
                    .collect(),
                proxy,
                ..Settings::default()
            },
        }
    }

    /// A base image, with the mirrors that `render` and the manager's flag give it.
    pub(crate) fn base(
        &self,
        image: Reference,
        render: &MachineConfigSpec,
    ) -> Result<Remote, Error> {
        let mut mirrors = RegistriesConf::from_system_files(&pull_settings(render))?;
        mirrors.merge(&RegistriesConf::parse(&self.registries_conf)?);
        Ok(self.pull.at(image).with_mirrors(mirrors))
    }

    /// A hash of the logins and settings. When it changes, a failed attempt might now succeed.
    pub(crate) fn fingerprint(&self) -> String {
        let logins = [&self.pull, &self.push].map(|login| login.credentials.to_docker_config());
        let authorities = self.settings.certificate_authorities.iter();
        let authorities: Vec<_> = authorities.map(|a| (&a.host, sha256(&a.pem))).collect();
        let Proxy { http, https, no_proxy } = &self.job_proxy;
        let signer = self.signer.as_ref().map(|signer| (signer.key_ids(), signer.is_trusted));
        let base_keys = Vec::from_iter(self.base_keys.iter().map(PublicKey::id));
        let all =
            serde_json::json!([logins, authorities, http, https, no_proxy, signer, base_keys]);
        sha256(all.to_string())
    }
}
