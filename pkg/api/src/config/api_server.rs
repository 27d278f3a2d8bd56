//! The cluster's TLS policy, and what each of its profiles allows.

use kube::core::ObjectMeta;
use serde::Deserialize;

use super::foreign_kind;

/// Settings shared by the cluster's servers. Read only.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiServer {
    /// The standard object metadata.
    pub metadata: ObjectMeta,
    /// The settings.
    pub spec: ApiServerSpec,
}
foreign_kind!(ApiServer, "config.openshift.io", "APIServer", "apiservers");

/// The TLS settings of an [`ApiServer`].
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiServerSpec {
    /// The TLS profile. `None` means Intermediate.
    pub tls_security_profile: Option<TlsSecurityProfile>,
    /// Which components must follow the profile. Empty means only those that have always followed
    /// it.
    pub tls_adherence: String,
}

/// Selects a predefined TLS profile or a custom one.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct TlsSecurityProfile {
    /// `Old`, `Intermediate`, `Modern` or `Custom`.
    #[serde(rename = "type")]
    pub type_: String,
    /// The profile for the type `Custom`.
    pub custom: Option<CustomTlsProfile>,
}

/// A TLS profile that an administrator defined.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct CustomTlsProfile {
    /// The minimum version, such as `VersionTLS12`.
    #[serde(rename = "minTLSVersion")]
    pub min_tls_version: String,
    /// The allowed ciphers, by their OpenSSL names.
    pub ciphers: Vec<String>,
}

/// What a profile allows. The default is the Intermediate profile.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsSettings {
    /// The minimum version, such as `VersionTLS12`. Empty if a custom profile names none.
    pub min_version: String,
    /// The allowed ciphers, by their IANA names, in the profile's order.
    pub cipher_suites: Vec<&'static str>,
}

impl ApiServer {
    /// Resolves the TLS profile. A missing, unknown or incomplete profile means Intermediate.
    /// Ciphers that Go servers do not offer are left out.
    pub fn tls_settings(&self) -> TlsSettings {
        let profile = self.spec.tls_security_profile.as_ref();
        match profile.map(|profile| (profile.type_.as_str(), &profile.custom)) {
            Some(("Modern", _)) => TlsSettings::of("VersionTLS13", &[MODERN]),
            Some(("Old", _)) => TlsSettings::of("VersionTLS10", &[MODERN, INTERMEDIATE, OLD]),
            Some(("Custom", Some(custom))) => TlsSettings {
                min_version: custom.min_tls_version.clone(),
                cipher_suites: custom.ciphers.iter().filter_map(|name| iana_name(name)).collect(),
            },
            _ => TlsSettings::default(),
        }
    }
}

impl TlsSettings {
    fn of(min_version: &str, groups: &[Ciphers]) -> Self {
        let cipher_suites = groups.iter().copied().flatten().map(|(_, iana)| *iana).collect();
        Self { min_version: min_version.into(), cipher_suites }
    }
}

impl Default for TlsSettings {
    fn default() -> Self {
        Self::of("VersionTLS12", &[MODERN, INTERMEDIATE])
    }
}

fn iana_name(openssl: &str) -> Option<&'static str> {
    let mut known = [MODERN, INTERMEDIATE, OLD, CUSTOM_ONLY].into_iter().flatten();
    known.find(|(name, _)| *name == openssl).map(|(_, iana)| *iana)
}

/// OpenSSL and IANA names. Each profile adds its group to those of the stricter profiles.
type Ciphers = &'static [(&'static str, &'static str)];

const MODERN: Ciphers = &[
    ("TLS_AES_128_GCM_SHA256", "TLS_AES_128_GCM_SHA256"),
    ("TLS_AES_256_GCM_SHA384", "TLS_AES_256_GCM_SHA384"),
    ("TLS_CHACHA20_POLY1305_SHA256", "TLS_CHACHA20_POLY1305_SHA256"),
];
const INTERMEDIATE: Ciphers = &[
    ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-RSA-CHACHA20-POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"),
];
const OLD: Ciphers = &[
    ("ECDHE-ECDSA-AES128-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256"),
    ("ECDHE-RSA-AES128-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256"),
    ("ECDHE-ECDSA-AES128-SHA", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"),
    ("ECDHE-RSA-AES128-SHA", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"),
    ("ECDHE-ECDSA-AES256-SHA", "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA"),
    ("ECDHE-RSA-AES256-SHA", "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA"),
    ("AES128-GCM-SHA256", "TLS_RSA_WITH_AES_128_GCM_SHA256"),
    ("AES256-GCM-SHA384", "TLS_RSA_WITH_AES_256_GCM_SHA384"),
    ("AES128-SHA256", "TLS_RSA_WITH_AES_128_CBC_SHA256"),
    ("AES128-SHA", "TLS_RSA_WITH_AES_128_CBC_SHA"),
    ("AES256-SHA", "TLS_RSA_WITH_AES_256_CBC_SHA"),
    ("DES-CBC3-SHA", "TLS_RSA_WITH_3DES_EDE_CBC_SHA"),
];
const CUSTOM_ONLY: Ciphers = &[("ECDHE-RSA-DES-CBC3-SHA", "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA")];
