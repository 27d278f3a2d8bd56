//! `data:` URLs, as strictly as Ignition reads them.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// All but the unreserved characters of RFC 2396.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// A `data:` URL of these bytes: escaped or in base64, whichever is shorter.
///
/// The names of renders depend on this spelling, which is also Butane's.
pub fn encode(bytes: &[u8]) -> String {
    let escaped = format!("data:,{}", percent_encode(bytes, ESCAPED));
    let base64 = format!("data:;base64,{}", BASE64.encode(bytes));
    if base64.len() < escaped.len() { base64 } else { escaped }
}

/// The bytes of a URL that starts with `data:`, or what is wrong with it.
pub(crate) fn decode(url: &str) -> Result<Vec<u8>, String> {
    let rest = url.strip_prefix("data:").ok_or("the scheme must be in lower case")?;
    let (header, data) = rest.split_once(',').ok_or("a comma must come before the data")?;
    let media_type = header.strip_suffix(";base64");
    check_media_type(media_type.unwrap_or(header))?;
    if media_type.is_none() {
        check_escapes(data)?;
        return Ok(percent_decode_str(data).collect());
    }
    BASE64.decode(data).map_err(|error| {
        if data.contains(char::is_whitespace) {
            "base64 data must hold no space or line break (use `base64 -w0`)".to_owned()
        } else {
            format!("bad base64: {error}")
        }
    })
}

fn check_media_type(text: &str) -> Result<(), &'static str> {
    let is_token = |text: &str| {
        !text.is_empty()
            && text.bytes().all(|b| b.is_ascii_graphic() && !br#"()<>@,;:\"/[]?="#.contains(&b))
    };
    let is_value = |text: &str| {
        let quoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        quoted.map_or_else(|| is_token(text), |text| !text.contains(char::is_control))
    };
    let mut parts = text.split(';');
    let kind = parts.next().unwrap_or_default();
    let valid = (kind.is_empty()
        || kind.split_once('/').is_some_and(|(kind, sub)| is_token(kind) && is_token(sub)))
        && parts.all(|part| part.split_once('=').is_some_and(|(k, v)| is_token(k) && is_value(v)));
    valid.then_some(()).ok_or("it must start as data:[type/subtype][;key=value][;base64],")
}

fn check_escapes(data: &str) -> Result<(), String> {
    let bytes = data.as_bytes();
    let is_escape =
        |at: usize| bytes.get(at + 1..at + 3).is_some_and(|x| x.iter().all(u8::is_ascii_hexdigit));
    let bad = bytes.iter().enumerate().find(|&(at, byte)| match byte {
        b'%' => !is_escape(at),
        b'<' | b'>' | b'#' | b'"' | b'{' | b'}' | b'|' | b'\\' | b'^' | b'[' | b']' | b'`' => true,
        byte => !byte.is_ascii_graphic(),
    });
    bad.map_or(Ok(()), |(at, byte)| {
        let shown = byte.escape_ascii();
        Err(format!("'{shown}' at offset {at} of the data must be written as %{byte:02X}"))
    })
}
