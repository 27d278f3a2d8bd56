//! Kernel arguments, in the file from which bootc takes them.

use super::contents::Contents;
use super::tree::Tree;
use super::{LayerError, Step, about};

const PATH: &str = "/usr/lib/bootc/kargs.d/50-machinist.toml";

/// Writes the file even if there are none: without its directory, bootc keeps the old arguments.
pub(super) fn write(tree: &mut Tree, items: &[String]) -> Result<(), LayerError> {
    let mut quoted = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let arguments = split(item).map_err(about("field", format!("kernelArguments[{index}]")))?;
        // Without control characters, a JSON string is a TOML string.
        quoted.extend(arguments.into_iter().map(|text| serde_json::json!(text).to_string()));
    }
    let text = format!("kargs = [{}]\n", quoted.join(", "));
    tree.write(PATH, 0o644, Contents::of(text)).map_err(about("file", PATH))
}

/// Splits at white space outside double quotes, as the kernel does. The quotes stay.
fn split(item: &str) -> Step<Vec<&str>> {
    let mut in_quotes = false;
    let is_gap = |c: char| {
        in_quotes ^= c == '"';
        !in_quotes && c.is_ascii_whitespace()
    };
    let arguments: Vec<_> = item.split(is_gap).filter(|argument| !argument.is_empty()).collect();
    if in_quotes {
        Err("a double quote is not closed, and would swallow the arguments after it".into())
    } else if arguments.iter().any(|argument| argument.contains(char::is_control)) {
        Err("a boot entry cannot hold a control character".into())
    } else {
        Ok(arguments)
    }
}
