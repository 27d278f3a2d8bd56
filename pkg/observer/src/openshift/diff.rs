//! Shows a change of config in logs and events.

use std::time::Duration;

use serde_json::{Value, json};
use similar::TextDiff;

use crate::engine::Config;

/// Past this, the diff is still right, only longer than it need be.
const DEADLINE: Duration = Duration::from_millis(100);
const SECRET_WORDS: [&str; 6] = ["AUTH", "CREDENTIAL", "KEY", "PASS", "SECRET", "TOKEN"];

/// A unified diff of the two as JSON, without what looks like a credential.
pub(crate) fn between(old: &Config, new: &Config) -> String {
    let (old, new) = (shown(old), shown(new));
    if old == new {
        return "only hidden values changed".into();
    }
    TextDiff::configure()
        .timeout(DEADLINE)
        .diff_lines(&old, &new)
        .unified_diff()
        .context_radius(2)
        .to_string()
}

fn shown(config: &Config) -> String {
    let mut config = json!(config);
    hide_credentials(&mut config);
    format!("{config:#}\n")
}

fn hide_credentials(value: &mut Value) {
    match value {
        Value::String(text) if holds_login(text) => *text = "(hidden)".into(),
        Value::Array(items) => items.iter_mut().for_each(hide_credentials),
        Value::Object(fields) => {
            let name =
                fields.get("name").and_then(Value::as_str).unwrap_or_default().to_uppercase();
            if SECRET_WORDS.iter().any(|word| name.contains(word)) {
                fields.entry("value").and_modify(|value| *value = json!("(hidden)"));
            }
            fields.values_mut().for_each(hide_credentials);
        }
        _ => {}
    }
}

/// As a proxy's address may, with or without a scheme.
fn holds_login(text: &str) -> bool {
    let mut pairs = text.split('@').zip(text.split('@').skip(1));
    pairs.any(|(before, after)| before.contains(':') && !after.starts_with("sha256:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_shows_the_lines_that_changed() {
        let config = |value| Config::default().with("a", value);
        let diff = between(&config("old"), &config("new"));
        assert_eq!(diff, "@@ -1,3 +1,3 @@\n {\n-  \"a\": \"old\"\n+  \"a\": \"new\"\n }\n");
    }

    #[test]
    fn a_login_needs_no_scheme_and_an_image_is_none() {
        for text in ["https://token@host", "me:secret@proxy:3128", "me@corp:secret@proxy"] {
            assert!(holds_login(text), "{text}");
        }
        for text in ["http://proxy:3128", "me@example.com", "host:5000/builder@sha256:00"] {
            assert!(!holds_login(text), "{text}");
        }
    }

    #[test]
    fn it_hides_credentials() {
        let config = |secret: &str| {
            let proxy = json!({"name": "HTTP_PROXY", "value": format!("http://me:{secret}@proxy")});
            Config::default()
                .with("env", [proxy, json!({"name": "npm_token", "value": secret})].as_slice())
        };
        let diff = between(&Config::default(), &config("hunter2"));
        assert!(diff.contains("npm_token") && !diff.contains("hunter2"), "{diff}");
        assert_eq!(between(&config("one"), &config("two")), "only hidden values changed");
    }
}
