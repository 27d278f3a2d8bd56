//! Verifies servers' certificates.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature,
        verify_tls13_signature,
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use crate::{Error, Result};

/// The system's roots, loaded on first use. A minimal container has none, which is not an error.
static SYSTEM_ROOTS: LazyLock<RootCertStore> =
    LazyLock::new(|| store(rustls_native_certs::load_native_certs().certs));

pub(super) fn parse_bundle(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() || pem.trim_ascii().is_empty() => {
            Ok(certificates)
        }
        _ => Err(Error::invalid("not a bundle of PEM certificates")),
    }
}

pub(super) fn client_config(trusted: Vec<CertificateDer<'static>>) -> Result<ClientConfig> {
    let provider = Arc::new(provider());
    let verifier = Verifier { roots: store(trusted), algorithms: *super::ecdsa::ALGORITHMS };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    Ok(builder
        .map_err(Error::invalid)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

#[allow(
    deprecated,
    reason = "kube brings ring, and a second provider would only add to the binary"
)]
pub(super) fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn store(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store
}

/// Whether `certificate` is a root in `store` with no name constraints. A server may present such a
/// root, since the holder of its key could issue a certificate for any name anyway.
fn is_root(certificate: &CertificateDer<'_>, store: &RootCertStore) -> bool {
    webpki::anchor_from_trusted_cert(certificate)
        .is_ok_and(|anchor| anchor.name_constraints.is_none() && store.roots.contains(&anchor))
}

/// Verifies as rustls does, but also lets a server present a trusted root itself. Many private
/// registries use a certificate from `openssl req -x509`, which is marked as an authority. rustls
/// alone would refuse it.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let certificate = ParsedCertificate::try_from(end_entity)?;
        let chain_to = |roots| {
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )
        };
        match chain_to(&self.roots) {
            Ok(()) => {}
            // The dates are checked before this error can arise.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                if !is_root(end_entity, &self.roots) && !is_root(end_entity, &SYSTEM_ROOTS) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            Err(error) => chain_to(&SYSTEM_ROOTS).map_err(|_| error)?,
        }
        verify_server_name(&certificate, server_name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed_authority(last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["r.example".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_self_signed_server_must_be_trusted_in_date_and_rightly_named() {
        let [good, expired, stranger] = [4000, 2001, 4000].map(self_signed_authority);
        let trusted = vec![good.clone(), expired.clone()];
        let algorithms = provider().signature_verification_algorithms;
        let verifier = Verifier { roots: store(trusted), algorithms };
        let accepts = |certificate, name: &str| {
            verifier
                .verify_server_cert(
                    certificate,
                    &[],
                    &name.try_into().unwrap(),
                    &[],
                    UnixTime::now(),
                )
                .is_ok()
        };
        assert!(accepts(&good, "r.example"));
        assert!(!accepts(&good, "other.example"));
        assert!(!accepts(&expired, "r.example"));
        assert!(!accepts(&stranger, "r.example"));
    }
}
