//! Which fields of a config can hold credentials. Keys match in any case, as they do in Ignition.

/// `custom` is the configuration of a Clevis pin.
const SECRET_KEYS: [&str; 4] = ["httpHeaders", "passwordHash", "keyFile", "custom"];
const URL_KEYS: [&str; 4] = ["source", "url", "httpProxy", "httpsProxy"];

/// Whether the field with this key, and all that it contains, is secret.
pub fn is_secret_key(key: &str) -> bool {
    SECRET_KEYS.iter().any(|secret| secret.eq_ignore_ascii_case(key))
}

/// Whether the field with this key is a URL, which may contain a login.
pub fn is_url_key(key: &str) -> bool {
    URL_KEYS.iter().any(|url| url.eq_ignore_ascii_case(key))
}
