//! Throwaway certificates.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// The private key.
    pub key: String,
}

impl Authority {
    /// Makes a new authority.
    pub fn generate() -> Self {
        let mut params = params(&format!("test CA {}", fastrand::u32(..)), &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, new_key()).unwrap())
    }

    /// The authority's own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A serving certificate for `localhost` and `127.0.0.1`.
    pub fn loopback_server(&self) -> Identity {
        self.issue("localhost", &["localhost", "127.0.0.1"])
    }

    /// A certificate for a client, or for a server of these host names and addresses.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Identity {
        let key = new_key();
        let certificate = params(common_name, hosts).signed_by(&key, &self.0).unwrap();
        Identity { certificate: certificate.pem(), key: key.serialize_pem() }
    }
}

/// P-256, since a handshake with rcgen's default of P-384 costs several times as much CPU.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
