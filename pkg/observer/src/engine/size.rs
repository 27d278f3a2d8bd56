//! The size of a JSON text, counted before it is parsed.
//!
//! A parsed mapping takes 700 bytes, so a megabyte of small ones would take a hundred. All tenants
//! share the manager's memory.

/// About how many keys and values `json` holds.
pub(crate) fn count_nodes(json: &str) -> usize {
    let (mut nodes, mut is_in_string, mut bytes) = (1, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b'{' | b'[' | b',' | b':' if !is_in_string => nodes += 1,
            _ => {}
        }
    }
    nodes
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_within_a_string_does_not_count() {
        assert_eq!(super::count_nodes(r#"{"a": [1, "{\",[:\\"], "b": null}"#), 7);
    }
}
