//! Text and files that become part of the config.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::bufread::GzEncoder;
use serde_json::Value;

use crate::sections::items_of;
use crate::translator::{Field, Translator};

/// Smaller files are not compressed, so that they stay legible in Git.
const COMPRESS_FROM_BYTES: usize = 4096;

impl Translator<'_> {
    /// Expands `inline` or `local`.
    pub(crate) fn add_source(
        &mut self,
        key: &str,
        field: &Field,
        parent: &Field,
        resource: &mut Value,
    ) {
        self.map_line(&format!("{}.source", parent.target), field);
        if !resource["source"].is_null() {
            return self.error(field, "only one of inline, local and source may be set");
        }
        let bytes = match key {
            "inline" => self.text(field).map(Vec::from),
            _ => self.local_bytes(field),
        };
        set_source(resource, &bytes.unwrap_or_default());
    }

    /// Expands `contents_local`.
    pub(crate) fn add_unit_text(&mut self, field: &Field, parent: &Field, unit: &mut Value) {
        self.map_line(&format!("{}.contents", parent.target), field);
        if !unit["contents"].is_null() {
            return self.error(field, "only one of contents and contents_local may be set");
        }
        unit["contents"] = self.local_text(field).into();
    }

    /// Expands `ssh_authorized_keys_local`, whose files have a key on each line.
    pub(crate) fn add_ssh_keys(&mut self, field: &Field, parent: &Field, user: &mut Value) {
        let written = &user["sshAuthorizedKeys"];
        if !written.is_null() && !written.is_array() {
            return self.error(parent, "ssh_authorized_keys must be a list");
        }
        let mut keys = items_of(written).to_vec();
        for file in self.items(field) {
            let text = self.local_text(&file).unwrap_or_default();
            for key in text.lines().filter(|line| !line.is_empty()) {
                self.map_line(
                    &format!("{}.sshAuthorizedKeys[{}]", parent.target, keys.len()),
                    &file,
                );
                keys.push(key.into());
            }
        }
        user["sshAuthorizedKeys"] = keys.into();
    }

    fn local_bytes(&mut self, field: &Field) -> Option<Vec<u8>> {
        let path = self.text(field)?;
        self.files.read(path).map_err(|cause| self.error(field, cause)).ok()
    }

    fn local_text(&mut self, field: &Field) -> Option<String> {
        let text = String::from_utf8(self.local_bytes(field)?);
        let text = text.map_err(|_| self.error(field, "the file is not UTF-8 text")).ok()?;
        Some(text.trim_start_matches('\u{feff}').to_owned())
    }
}

/// Gives a resource these bytes. If it names a compression, they are compressed already.
pub(crate) fn set_source(resource: &mut Value, bytes: &[u8]) {
    let mut url = machinist_ignition::data_url(bytes);
    if resource["compression"].is_null() || resource["compression"] == "" {
        let compressed = compressed_url(bytes).filter(|compressed| compressed.len() < url.len());
        resource["compression"] = if compressed.is_some() { "gzip" } else { "" }.into();
        url = compressed.unwrap_or(url);
    }
    resource["source"] = url.into();
}

fn compressed_url(bytes: &[u8]) -> Option<String> {
    if bytes.len() < COMPRESS_FROM_BYTES {
        return None;
    }
    let mut compressed = Vec::new();
    GzEncoder::new(bytes, Compression::best()).read_to_end(&mut compressed).ok()?;
    Some(format!("data:;base64,{}", BASE64_STANDARD.encode(compressed)))
}
