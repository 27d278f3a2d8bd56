//! The agent's private key. It is on disk, so that the files return after a boot even while no
//! manager runs. The sealed values are never on the host's disk.

use machinist_seal::PrivateKey;
use serde::{Deserialize, Serialize};

use crate::host::Host;

const PATH: &str = "/var/lib/machinist/secrets-key";

#[derive(Serialize, Deserialize)]
struct Stored {
    node: String,
    #[serde(rename = "machineID")]
    machine_id: String,
    key: String,
}

/// `None` also if the key was made for another machine, whose disk this one is a copy of.
pub(super) fn load(host: &Host, node: &str) -> Option<PrivateKey> {
    let stored: Stored = serde_json::from_slice(&host.read(PATH).ok()??).ok()?;
    let is_own = stored.node == node && stored.machine_id == machine_id(host);
    PrivateKey::parse(&stored.key).filter(|_| is_own)
}

/// A key that cannot be stored still serves until the agent restarts.
pub(super) fn create(host: &Host, node: &str) -> PrivateKey {
    let key = PrivateKey::generate();
    let stored = Stored { node: node.into(), machine_id: machine_id(host), key: key.export() };
    let json = serde_json::to_vec(&stored).unwrap_or_default();
    if let Err(error) = host.write(PATH, &json, 0o600) {
        tracing::warn!(error = format!("{error:#}"), "cannot store the key for Secrets");
    }
    key
}

fn machine_id(host: &Host) -> String {
    host.text("/etc/machine-id").unwrap_or_default().trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_kept_unless_the_disk_was_cloned_or_the_file_is_damaged() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::at(root.path()).unwrap();
        host.write("/etc/machine-id", b"1\n", 0o444).unwrap();
        let key = create(&host, "a");
        assert_eq!(load(&host, "a").unwrap().public(), key.public());
        assert!(load(&host, "b").is_none());
        host.write("/etc/machine-id", b"2\n", 0o444).unwrap();
        assert!(load(&host, "a").is_none());
        host.write(PATH, b"{", 0o600).unwrap();
        assert!(load(&host, "a").is_none());
    }
}
