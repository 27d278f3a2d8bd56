//! The pool's pull Secret, as bootc and skopeo read it.
//!
//! bootc has no flag for credentials. It reads the first of three files that exists, and no other.
//! A file at [`BOOTC_AUTH`] therefore hides the host's own, and must hold those logins too.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::files::STATE;
use crate::host::Host;

pub(super) const BOOTC_AUTH: &str = "/run/ostree/auth.json";
/// What bootc reads otherwise, in this order.
pub(super) const LASTING_AUTH: [&str; 2] = ["/etc/ostree/auth.json", "/usr/lib/ostree/auth.json"];
/// The name in [`STATE`] of the host's logins together with the pool's.
pub(super) const MERGED: &str = "auth.json";
/// The name in [`STATE`] of the pool's logins, while they are all that [`BOOTC_AUTH`] should hold.
pub(super) const LENT: &str = "lent-auth.json";

/// Where this process finds the logins for skopeo's `--authfile`, if there are any.
pub(crate) fn auth_file(host: &Host) -> Option<PathBuf> {
    let merged = format!("{STATE}/{MERGED}");
    let candidates = [&*merged, BOOTC_AUTH].into_iter().chain(LASTING_AUTH);
    candidates.map(|path| host.path(path)).find(|path| path.exists())
}

/// The host's auth.json with the logins of the pool's. If both have one for a registry, the pool's
/// counts, unless it `is_default`. A file that bootc could not have read adds nothing.
pub(super) fn merge(of_host: Option<&[u8]>, of_pool: &[u8], is_default: bool) -> Vec<u8> {
    let parse = |json| serde_json::from_slice::<Map<String, Value>>(json).unwrap_or_default();
    let take = |file: &mut Map<String, Value>, section| match file.remove(section) {
        Some(Value::Object(entries)) => entries,
        _ => Map::new(),
    };
    let mut merged = of_host.map(parse).unwrap_or_default();
    let (mut auths, mut helpers) = (take(&mut merged, "auths"), take(&mut merged, "credHelpers"));
    for (key, login) in take(&mut parse(of_pool), "auths") {
        let is_same = |own: &String| own == &key || host_of_url(own) == Some(&key);
        if is_default && auths.keys().chain(helpers.keys()).any(is_same) {
            continue;
        }
        // A helper would come before any login.
        helpers.remove(&key);
        auths.insert(key, login);
    }
    merged.insert("auths".into(), auths.into());
    if !helpers.is_empty() {
        merged.insert("credHelpers".into(), helpers.into());
    }
    json!(merged).to_string().into_bytes()
}

/// The host's auth.json less the logins that it has from the pool's, if there are any.
pub(super) fn without(of_host: &[u8], of_pool: &[u8]) -> Option<Vec<u8>> {
    let [mut of_host, of_pool] = [of_host, of_pool].map(serde_json::from_slice::<Value>);
    let (of_host, of_pool) = (of_host.as_mut().ok()?, of_pool.ok()?);
    let auths = of_host.get_mut("auths")?.as_object_mut()?;
    let count = auths.len();
    auths.retain(|key, login| *login != of_pool["auths"][key]);
    (auths.len() < count).then(|| of_host.to_string().into_bytes())
}

/// Docker once wrote keys such as `https://registry.example.com/v1/`.
fn host_of_url(key: &str) -> Option<&str> {
    key.split_once("://")?.1.split('/').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_logins_stay_and_only_a_named_secret_wins_over_them() {
        let pool = json!({"auths": {"a": "pool", "b": "pool", "c": "pool", "d": "pool"}});
        let host = json!({
            "auths": {"a": "host", "https://b/v1/": "host", "e": "host"},
            "credHelpers": {"c": "helper", "f": "helper"},
            "other": 1,
        });
        let merged = |host: Option<&[u8]>, is_default| -> Value {
            serde_json::from_slice(&merge(host, pool.to_string().as_bytes(), is_default)).unwrap()
        };
        let mut expected = host.clone();
        expected["auths"]["d"] = json!("pool");
        assert_eq!(merged(Some(host.to_string().as_bytes()), true), expected);

        ["a", "b", "c"].iter().for_each(|key| expected["auths"][key] = json!("pool"));
        expected["credHelpers"] = json!({"f": "helper"});
        assert_eq!(merged(Some(host.to_string().as_bytes()), false), expected);
        for unusable in [None, Some(&b""[..]), Some(b"[]"), Some(br#"{"auths": 1}"#)] {
            assert_eq!(merged(unusable, true), pool);
        }
    }
}
