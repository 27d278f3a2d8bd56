//! cosign's key files: JSON that holds a PKCS#8 key, sealed with scrypt and NaCl's secretbox.

use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use serde::Deserialize;

use crate::{KeyError, from_base64};

/// The most that cosign writes. scrypt takes `128 * N * r` bytes, so this is 128 MiB.
const MAX_COST: Cost = Cost { n: 1 << 17, r: 8, p: 1 };

#[derive(Deserialize)]
struct Sealed {
    kdf: Derivation,
    cipher: Cipher,
    #[serde(deserialize_with = "from_base64")]
    ciphertext: Vec<u8>,
}

#[derive(Deserialize)]
struct Derivation {
    name: String,
    params: Cost,
    #[serde(deserialize_with = "from_base64")]
    salt: Vec<u8>,
}

#[derive(Deserialize)]
struct Cost {
    #[serde(rename = "N")]
    n: u64,
    r: u32,
    p: u32,
}

#[derive(Deserialize)]
struct Cipher {
    name: String,
    #[serde(deserialize_with = "from_base64")]
    nonce: Vec<u8>,
}

pub(crate) fn decrypt(json: &[u8], password: &[u8]) -> Result<Vec<u8>, KeyError> {
    let Sealed { kdf, cipher, ciphertext } =
        serde_json::from_slice(json).map_err(|_| KeyError::Damaged)?;
    let Cost { n, r, p } = kdf.params;
    if n > MAX_COST.n || r > MAX_COST.r || p > MAX_COST.p {
        return Err(KeyError::TooCostly);
    }
    if kdf.name != "scrypt" || cipher.name != "nacl/secretbox" || !n.is_power_of_two() {
        return Err(KeyError::Damaged);
    }
    let cost = scrypt::Params::new(n.ilog2() as u8, r, p).map_err(|_| KeyError::Damaged)?;
    let nonce = <[u8; 24]>::try_from(cipher.nonce).map_err(|_| KeyError::Damaged)?.into();
    let open = |password: &[u8]| {
        let mut key = [0; 32];
        scrypt::scrypt(password, &kdf.salt, &cost, &mut key).ok()?;
        XSalsa20Poly1305::new(&key.into()).decrypt(&nonce, &*ciphertext).ok()
    };
    // A password's file usually ends with a line break. That is part of the password only if the
    // file was piped to cosign.
    let line = password.strip_suffix(b"\r\n").or(password.strip_suffix(b"\n"));
    line.into_iter().chain([password]).find_map(open).ok_or(KeyError::WrongPassword)
}
