//! Encrypts a Secret's value so that only one node can read it, as libsodium's sealed box does:
//! X25519 with a new key for each value, and XSalsa20-Poly1305.
//!
//! Nothing here does I/O. Keys and sealed values are base64 text.

#![warn(missing_docs)]

use base64::prelude::{BASE64_STANDARD, Engine};
use crypto_box::aead::OsRng;

/// Values are padded to a multiple of this, so that a password's length does not show.
const BLOCK: usize = 128;
/// Ends a value. Only zeros follow it.
const END: u8 = 0x80;

/// What a value is sealed for. It opens for nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    /// The node's name.
    pub node: &'a str,
    /// The file's path.
    pub path: &'a str,
}

impl Destination<'_> {
    /// A sealed box has no associated data, so this goes inside it.
    fn header(&self) -> Vec<u8> {
        format!("{}\0{}\0", self.node, self.path).into_bytes()
    }
}

/// The key to which a node's values are sealed.
#[derive(Clone, Debug)]
pub struct PublicKey(crypto_box::PublicKey);

impl PublicKey {
    /// Reads what [`PrivateKey::public`] gave.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(key_bytes(text)?.into()))
    }

    /// Each call gives another result, so nobody can test a guess of the value.
    pub fn seal(&self, destination: Destination, value: &[u8]) -> Option<String> {
        let header = destination.header();
        let mut contents = [&header, value, &[END]].concat();
        contents.resize(header.len() + (value.len() + 1).next_multiple_of(BLOCK), 0);
        Some(BASE64_STANDARD.encode(self.0.seal(&mut OsRng, &contents).ok()?))
    }
}

/// A node's own key. `Debug` does not show it.
#[derive(Clone, Debug)]
pub struct PrivateKey(crypto_box::SecretKey);

impl PrivateKey {
    /// A new random key.
    pub fn generate() -> Self {
        Self(crypto_box::SecretKey::generate(&mut OsRng))
    }

    /// Reads what [`export`](Self::export) gave.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(key_bytes(text)?.into()))
    }

    /// The key itself, for storing.
    pub fn export(&self) -> String {
        BASE64_STANDARD.encode(self.0.to_bytes())
    }

    /// The public key, for publishing.
    pub fn public(&self) -> String {
        BASE64_STANDARD.encode(self.0.public_key())
    }

    /// The value, unless it is damaged, or was sealed to another key or for another destination.
    pub fn open(&self, destination: Destination, sealed: &str) -> Option<Vec<u8>> {
        let contents = self.0.unseal(&BASE64_STANDARD.decode(sealed).ok()?).ok()?;
        let padded = contents.strip_prefix(&*destination.header())?;
        let end = padded.iter().rposition(|byte| *byte != 0)?;
        (padded[end] == END).then(|| padded[..end].to_vec())
    }
}

fn key_bytes(text: &str) -> Option<[u8; crypto_box::KEY_SIZE]> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: Destination = Destination { node: "a", path: "/run/token" };

    fn seal(key: &PrivateKey, value: &[u8]) -> String {
        PublicKey::parse(&key.public()).unwrap().seal(HERE, value).unwrap()
    }

    #[test]
    fn any_value_comes_back_whole_with_a_stored_key() {
        let key = PrivateKey::generate();
        let stored = PrivateKey::parse(&key.export()).unwrap();
        for value in [&b""[..], b"\0", b"\x80", b"a\x80\0\0", &[7; 127], &[0; 128], &[0x80; 5000]] {
            assert_eq!(stored.open(HERE, &seal(&key, value)).as_deref(), Some(value));
        }
    }

    #[test]
    fn a_value_opens_only_with_its_key_on_its_node_at_its_path() {
        let key = PrivateKey::generate();
        let sealed = seal(&key, b"hunter2");
        assert_eq!(PrivateKey::generate().open(HERE, &sealed), None);
        for (node, path) in [("b", "/run/token"), ("a", "/run/toke"), ("a", "/run/token2")] {
            assert_eq!(key.open(Destination { node, path }, &sealed), None);
        }
        let mut damaged = BASE64_STANDARD.decode(&sealed).unwrap();
        damaged[60] ^= 1;
        for text in [&*BASE64_STANDARD.encode(damaged), &sealed[..40], &sealed[..48], "", "?"] {
            assert_eq!(key.open(HERE, text), None);
        }
    }

    #[test]
    fn a_sealed_value_shows_neither_a_repeat_nor_a_length() {
        let key = PrivateKey::generate();
        assert_ne!(seal(&key, b"hunter2"), seal(&key, b"hunter2"));
        assert_eq!(seal(&key, b"").len(), seal(&key, &[1; 127]).len());
    }
}
