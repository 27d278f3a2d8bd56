//! Content addresses.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256, Sha512};

use crate::{Error, Result};

/// A `sha256:` or `sha512:` content address. It is safe in a URL or a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(Arc<str>);

impl Digest {
    /// The SHA-256 digest of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(Sha256::digest(bytes))).into())
    }

    /// The text form, `<algorithm>:<hex>`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The algorithm and the hexadecimal sum.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').unwrap_or_default()
    }

    /// `<algorithm>-<hex>`, with which the tags of an image's signatures and referrers begin.
    pub fn as_tag(&self) -> String {
        let (algorithm, sum) = self.parts();
        format!("{algorithm}-{sum:.64}")
    }

    /// Begins to check bytes against this digest.
    pub fn verifier(&self) -> Verifier {
        let hasher = match self.parts().0 {
            "sha512" => Hasher::Sha512(Sha512::new()),
            _ => Hasher::Sha256(Sha256::new()),
        };
        Verifier { expected: self.clone(), hasher }
    }

    /// Fails unless `bytes` have this digest.
    pub fn verify(&self, bytes: &[u8]) -> Result<()> {
        let mut verifier = self.verifier();
        verifier.update(bytes);
        verifier.check()
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_hex = |sum: &str, length| {
            sum.len() == length && sum.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        match text.split_once(':') {
            Some(("sha256", sum)) if is_hex(sum, 64) => Ok(Self(text.into())),
            Some(("sha512", sum)) if is_hex(sum, 128) => Ok(Self(text.into())),
            _ => Err(Error::invalid(
                "a digest is sha256: and 64 lower-case hex digits, or sha512: and 128",
            )),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks bytes that arrive in pieces against a digest.
pub struct Verifier {
    expected: Digest,
    hasher: Hasher,
}

enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Verifier {
    /// Takes the next piece.
    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.hasher {
            Hasher::Sha256(hasher) => hasher.update(bytes),
            Hasher::Sha512(hasher) => hasher.update(bytes),
        }
    }

    /// Fails unless the bytes match. The error is transient, since a cache or proxy may be at
    /// fault.
    pub fn check(&self) -> Result<()> {
        let actual = match &self.hasher {
            Hasher::Sha256(hasher) => hex::encode(hasher.clone().finalize()),
            Hasher::Sha512(hasher) => hex::encode(hasher.clone().finalize()),
        };
        if actual == self.expected.parts().1 {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "the bytes received do not match their digest {}",
            self.expected
        )))
    }
}
