//! Keeps credentials out of diffs, which end up in CI logs and reviews.

use machinist_ignition::Credential;
use machinist_ignition::secrets::{is_secret_key, is_url_key};

/// Whether a diff shows what may be secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    /// It says only that they changed.
    Hidden,
    /// It shows them like any other text.
    Shown,
}

pub(crate) const MASK: &str = "***";
/// How the hashes of crypt(3), htpasswd and GRUB begin, and then the tokens of GitHub, GitLab,
/// Slack, Vault and Tailscale, and a JSON Web Token.
const SECRET_PREFIXES: [&str; 27] = [
    "$1$",
    "$2a$",
    "$2b$",
    "$2x$",
    "$2y$",
    "$3$",
    "$5$",
    "$6$",
    "$7$",
    "$y$",
    "$gy$",
    "$md5",
    "$sha1$",
    "$apr1$",
    "$argon2",
    "{SHA}",
    "grub.pbkdf2.",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "hvs.",
    "tskey-",
    "eyJhbGci",
];
/// How the name of a setting ends, if its value may be secret. A `-` counts as `_`.
const SECRET_SETTINGS: [&str; 11] = [
    "password",
    "passphrase",
    "token",
    "secret",
    "psk",
    "credential",
    "credentials",
    "apikey",
    "_key",
    "_pass",
    "_pwd",
];
/// A shell's `$1$2` is shorter than any hash.
const SHORTEST_HASH: usize = 20;

/// The value of a field, such as `contents.httpHeaders[0].value`, as it may be shown.
pub(crate) fn mask_field(field: &str, value: &str) -> String {
    let mut keys = field.split(['.', '[']);
    let last = field.rsplit('.').next().unwrap_or_default();
    if is_url_key(last) || last.ends_with("URL") {
        mask_url(value)
    } else if (keys.any(is_secret_key) && !last.eq_ignore_ascii_case("name"))
        // Contents are a field only in a config that does not parse.
        || last.eq_ignore_ascii_case("inline")
        || Credential::find(value).is_some()
    {
        MASK.to_owned()
    } else {
        mask_line(value)
    }
}

/// Outside a file's contents, a data URL is a disk's key or a whole config with its own hashes.
fn mask_url(url: &str) -> String {
    if url.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
        return format!("data:{MASK}");
    }
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let (rest, query) =
        rest.split_once('?').map_or((rest, String::new()), |(rest, _)| (rest, format!("?{MASK}")));
    match rest[..rest.find('/').unwrap_or(rest.len())].rfind('@') {
        Some(at) => format!("{scheme}{MASK}{}{query}", &rest[at..]),
        None => format!("{scheme}{rest}{query}"),
    }
}

/// A line of a file, such as /etc/shadow, without its passwords, their hashes and its URLs' logins.
pub(crate) fn mask_line(line: &str) -> String {
    let after_scheme = |rest: &str| {
        let end = rest.find(|c: char| c.is_whitespace() || "/\"'".contains(c));
        let login_end = rest[..end.unwrap_or(rest.len())].rfind('@');
        login_end.map_or_else(|| rest.to_owned(), |at| format!("{MASK}{}", &rest[at..]))
    };
    let mut parts = line.split("://");
    let start = parts.next().map(str::to_owned);
    let line = start.into_iter().chain(parts.map(after_scheme)).collect::<Vec<_>>().join("://");
    mask_settings(&mask_hashes(&line))
}

/// Masks the values in `password = "a b"`, `API_TOKEN=a` and the like. A variable stays.
fn mask_settings(line: &str) -> String {
    let (mut masked, mut rest) = (String::new(), line);
    while let Some(at) = rest.find(['=', ':']) {
        let name = rest[..at]
            .trim_end_matches([' ', '\t', '"', '\''])
            .to_ascii_lowercase()
            .replace('-', "_");
        let value = rest[at + 1..].trim_start();
        let quote = value.chars().next().filter(|c| matches!(c, '"' | '\''));
        let value = &value[usize::from(quote.is_some())..];
        let is_variable = value.starts_with('$') && quote != Some('\'');
        let is_secret = SECRET_SETTINGS.iter().any(|it| name.ends_with(it)) && !is_variable;
        let is_end = |c: char| quote.map_or(c.is_whitespace(), |quote| c == quote);
        let length = if is_secret { value.find(is_end).unwrap_or(value.len()) } else { 0 };
        masked += &rest[..rest.len() - value.len()];
        if length > 0 {
            masked += MASK;
        }
        rest = &value[length..];
    }
    masked + rest
}

fn mask_hashes(line: &str) -> String {
    let is_boundary = |c: char| c.is_whitespace() || matches!(c, ':' | '"' | '\'');
    let mut masked = String::with_capacity(line.len());
    for piece in line.split_inclusive(is_boundary) {
        let word = piece.trim_end_matches(is_boundary);
        match SECRET_PREFIXES.iter().filter_map(|prefix| word.find(prefix)).min() {
            Some(at) if word.len() - at >= SHORTEST_HASH => {
                masked.extend([&word[..at], MASK, &piece[word.len()..]])
            }
            _ => masked.push_str(piece),
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_and_the_rest_is_kept() {
        for (field, value, shown) in [
            ("passwordHash", "short", "***"),
            ("contents.inline", "text", "***"),
            ("sshAuthorizedKeys", "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA", "***"),
            ("append[1].httpHeaders[0].value", "Bearer x", "***"),
            ("append[1].httpHeaders[0].name", "Authorization", "Authorization"),
            ("contents.source", "https://me:p@ss@host/a@b?token=x", "https://***@host/a@b?***"),
            ("config.ignition.proxy.httpsProxy", "me:pass@host:3128", "***@host:3128"),
            ("config.storage.luks[0].keyFile.source", "data:,key", "data:***"),
            ("config.storage.luks[0].clevis.tang[0].url", "http://a:b@tang", "http://***@tang"),
            (
                "",
                "a@b P=\"http://me:p@ss@proxy\" ftp://c/@d",
                "a@b P=\"http://***@proxy\" ftp://c/@d",
            ),
            ("", "core:!$6$salt$0123456789abcdefghij:19000::", "core:!***:19000::"),
            ("", "rd.iscsi.password=a=b quiet", "rd.iscsi.password=*** quiet"),
            ("", "\"Password\" : \"a b\", user: é", "\"Password\" : \"***\", user: é"),
            ("", "A_TOKEN=$1 B_TOKEN='$1' passwd: files", "A_TOKEN=$1 B_TOKEN='***' passwd: files"),
            (
                "",
                "psk=a DB_PASS=b secret: c api-key=d key=e",
                "psk=*** DB_PASS=*** secret: *** api-key=*** key=e",
            ),
            ("", "curl -u me:ghp_0123456789abcdefghij a", "curl -u me:*** a"),
            ("", "GRUB2_PASSWORD=grub.pbkdf2.sha512.10000.AB.CD", "GRUB2_PASSWORD=***"),
            ("", "echo \"$1$2\" é", "echo \"$1$2\" é"),
        ] {
            assert_eq!(mask_field(field, value), shown);
        }
    }
}
