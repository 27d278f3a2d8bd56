//! Issues and reads serving certificates. Each has a CA of its own, whose key is never stored.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject};
use machinist_runtime::{ControllerContext, Informer, Metrics};
use prometheus::{IntGaugeVec, Opts};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use serde_json::Value;
use time::OffsetDateTime;

use crate::names::SERVING_SECRET;

pub(crate) const CERTIFICATE_KEY: &str = "tls.crt";
pub(crate) const PRIVATE_KEY_KEY: &str = "tls.key";
pub(crate) const BUNDLE_KEY: &str = "ca.crt";

/// Certificates are backdated by this much, for API servers whose clocks are behind ours.
const BACKDATING_SECONDS: i64 = 3600;

/// The content of a certificate's Secret, as PEM.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Material {
    pub(crate) certificate: Vec<u8>,
    pub(crate) key: Vec<u8>,
    /// The certificate's CA, then the former CAs that are still trusted.
    pub(crate) bundle: Vec<u8>,
}

impl Material {
    /// What is missing or is not base64 reads as empty.
    pub(crate) fn of_secret(secret: &Value) -> Self {
        let [certificate, key, bundle] =
            [CERTIFICATE_KEY, PRIVATE_KEY_KEY, BUNDLE_KEY].map(|key| decode(&secret["data"][key]));
        Self { certificate, key, bundle }
    }

    /// Whether a caller that trusts `bundle` accepts this certificate from `host` now.
    pub(crate) fn is_accepted(&self, bundle: &[u8], host: &str, now: Timestamp) -> bool {
        let authority = CertificateDer::from_pem_slice(&self.bundle).ok();
        self.load().is_ok_and(|identity| identity.is_good(host, now))
            && CertificateDer::pem_slice_iter(bundle).any(|trusted| trusted.ok() == authority)
    }

    /// An ECDSA P-256 certificate for `host`, a DNS name or an IP address.
    pub(crate) fn issue(host: &str, now: Timestamp, lifetime: Duration) -> Result<Self> {
        let params = |names: Vec<String>, common_name: &str| -> Result<_> {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name = DistinguishedName::new();
            params.distinguished_name.push(DnType::CommonName, common_name);
            params.not_before =
                OffsetDateTime::from_unix_timestamp(now.as_second() - BACKDATING_SECONDS)?;
            params.not_after =
                OffsetDateTime::from_unix_timestamp(now.checked_add(lifetime)?.as_second())?;
            Ok(params)
        };
        // rcgen's default is P-384, which makes each handshake cost several times as much CPU.
        let new_key = || KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256);
        let mut authority =
            params(Vec::new(), &format!("machinist-webhook-ca@{}", now.as_millisecond()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;

        let mut leaf = params(vec![host.into()], "machinist-webhook")?;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok(Self {
            certificate: leaf.signed_by(&key, &authority)?.pem().into(),
            key: key.serialize_pem().into(),
            bundle: authority.pem().into(),
        })
    }

    /// Succeeds if the key is the certificate's and the bundle's first CA signed that. Whether it
    /// has expired is left to the caller.
    pub(crate) fn load(&self) -> Result<Identity> {
        // PEM errors quote the input, which must not happen to a key.
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .ok()
            .context("tls.key holds no private key")?;
        let leaf = CertificateDer::from_pem_slice(&self.certificate)
            .ok()
            .context("tls.crt holds no certificate")?;
        let authority = CertificateDer::from_pem_slice(&self.bundle)
            .ok()
            .context("ca.crt holds no certificate")?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(&leaf).context("tls.crt is malformed")?;
        let (not_before, not_after) =
            (parsed.validity.not_before.timestamp(), parsed.validity.not_after.timestamp());

        #[allow(deprecated, reason = "ring is the one provider in the binary")]
        let provider = ring::default_provider();
        let mut roots = RootCertStore::empty();
        roots.add(authority).context("ca.crt is malformed")?;
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(&leaf)?,
            &roots,
            &[],
            UnixTime::since_unix_epoch(Duration::from_secs(not_after.try_into()?)),
            provider.signature_verification_algorithms.all,
        )
        .context("ca.crt does not vouch for tls.crt")?;
        CertifiedKey::from_der(vec![leaf.clone()], key, &provider)
            .context("tls.key does not fit tls.crt")?;
        Ok(Identity {
            leaf,
            expiry: Timestamp::from_second(not_after)?,
            lifetime: Duration::from_secs(
                (not_after - not_before - BACKDATING_SECONDS).try_into().unwrap_or(0),
            ),
        })
    }
}

/// What a sound certificate says.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    leaf: CertificateDer<'static>,
    pub(crate) expiry: Timestamp,
    /// What it was issued for.
    pub(crate) lifetime: Duration,
}

impl Identity {
    pub(crate) fn is_good(&self, host: &str, now: Timestamp) -> bool {
        let parsed = (ParsedCertificate::try_from(&self.leaf), ServerName::try_from(host));
        self.expiry > now
            && matches!(parsed, (Ok(leaf), Ok(name)) if verify_server_name(&leaf, &name).is_ok())
    }
}

/// The first `count` certificates of a PEM text, without whatever else it holds.
pub(crate) fn first_certificates(bundle: &[u8], count: usize) -> Vec<u8> {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let certificates = CertificateDer::pem_slice_iter(bundle).map_while(Result::ok).take(count);
    certificates
        .flat_map(|der| {
            pem::encode_config(&pem::Pem::new("CERTIFICATE", &*der), config).into_bytes()
        })
        .collect()
}

/// The bytes of a base64 field, or none.
pub(crate) fn decode(field: &Value) -> Vec<u8> {
    field.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default()
}

/// Watches the Secret that is served.
pub(crate) fn informer(context: &ControllerContext) -> Informer<DynamicObject> {
    context
        .factories()
        .kube_namespaced
        .named(SERVING_SECRET)
        .informer_with(&ApiResource::erase::<Secret>(&()))
}

/// Exports when a certificate expires. While there is none, there is no series to alert on.
pub(crate) fn export_expiry(
    metrics: &Metrics,
    material: impl Fn() -> Option<Material> + Send + Sync + 'static,
) -> prometheus::Result<()> {
    let name = "machinist_webhook_certificate_expiration_timestamp_seconds";
    let gauge = metrics.register(IntGaugeVec::new(
        Opts::new(name, "When the webhook's certificate expires."),
        &[],
    )?)?;
    metrics.on_scrape(move || {
        gauge.reset();
        if let Some(identity) = material().and_then(|material| material.load().ok()) {
            gauge.with_label_values::<&str>(&[]).set(identity.expiry.as_second());
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use x509_parser::public_key::PublicKey;

    use super::*;

    #[test]
    fn a_certificate_and_its_ca_have_p256_keys() {
        let issued = Material::issue("a", Timestamp::now(), Duration::from_secs(60)).unwrap();
        for pem in [issued.certificate, issued.bundle] {
            let der = CertificateDer::from_pem_slice(&pem).unwrap();
            let (_, certificate) = x509_parser::parse_x509_certificate(&der).unwrap();
            let key = certificate.public_key().parsed().unwrap();
            assert!(matches!(&key, PublicKey::EC(point) if point.key_size() == 256), "{key:?}");
        }
    }
}
