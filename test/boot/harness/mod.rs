//! A [`Site`] builds images, and a [`Host`] runs them.

mod bootc_replies;
mod host;
mod machine;
mod node;
#[path = "../../integration/build/pool.rs"]
pub(crate) mod pool;
mod programs;
mod site;
mod ssh;

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub(crate) use self::host::Host;
pub(crate) use self::node::{NODE, OS_NODE};
pub(crate) use self::site::{Image, Site};
pub(crate) use self::ssh::Key;

/// An item of Ignition's `storage.files`.
pub(crate) fn file(path: &str, contents: &str) -> Value {
    file_with(path, contents, json!({}))
}

/// [`file`], with more fields, such as `{"mode": 0o755}`.
pub(crate) fn file_with(path: &str, contents: &str, mut fields: Value) -> Value {
    fields["path"] = path.into();
    fields["contents"] =
        json!({"source": format!("data:;base64,{}", BASE64_STANDARD.encode(contents))});
    fields
}

/// How a script ended. Its output has no trailing newlines, as in the shell's `$(...)`.
#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A path in the folder that `hack/boot-base` makes.
fn base_path(path: &str) -> PathBuf {
    let base = std::env::var_os("MACHINIST_BOOT_BASE");
    PathBuf::from(base.expect("MACHINIST_BOOT_BASE is not set: run `make boot`")).join(path)
}

/// `text` as one word of a shell command.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
