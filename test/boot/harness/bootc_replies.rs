//! Holds the guest's bootc to what the real one answered in the same state.

use std::fs;

use machinist_harness::repository_root;
use serde_json::Value;

use super::Host;

impl Host {
    /// `state` names a file of `test/data/bootc-status`.
    pub(crate) async fn assert_bootc_replies_as_recorded(&mut self, state: &str) {
        let path = repository_root().join(format!("test/data/bootc-status/{state}.json"));
        let mut recorded: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let mut reply = self.bootc_status().await;
        mask(&mut recorded, &mut Vec::new());
        mask(&mut reply, &mut Vec::new());
        assert!(reply == recorded, "bootc says {reply:#}\nand not, as in {state}, {recorded:#}");
    }
}

/// Numbers the names that differ from run to run, so that equal names stay equal.
fn mask(value: &mut Value, seen: &mut Vec<Value>) {
    let Some(fields) = value.as_object_mut() else { return };
    fields.sort_keys();
    for (key, field) in fields {
        match key.as_str() {
            "image" | "imageDigest" | "checksum" | "timestamp" | "version" if field.is_string() => {
                seen.push(field.clone());
                *field = Value::from(seen.iter().position(|other| *other == *field));
            }
            // machinist does not use it, and the thin bootc does not work it out.
            "softRebootCapable" => *field = field.is_boolean().into(),
            _ => mask(field, seen),
        }
    }
}
