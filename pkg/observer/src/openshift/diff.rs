//! Shows a change of config in logs and events.

use std::time::Duration;

use serde_json::{Value, json};
use similar::TextDiff;

use crate::engine::Config;

/// Past this, the diff is still right, only longer than it need be.
const DEADLINE: Duration = Duration::from_millis(100);

/// A unified diff of the two as JSON, without logins and the values of variables and labels.
pub(crate) fn between(old: &Config, new: &Config) -> String {
    let (old, new) = (json!(old), json!(new));
    let (old, new) = (shown(old.clone(), &old), shown(new, &old));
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

fn shown(mut config: Value, old: &Value) -> String {
    hide_credentials(&mut config, old);
    format!("{config:#}\n")
}

/// A name says little of whether its value is secret, so no named value is shown. `old` is what the
/// earlier config has in this place.
fn hide_credentials(value: &mut Value, old: &Value) {
    match value {
        Value::String(text) if holds_login(text) => *text = "(hidden)".into(),
        Value::Array(items) => {
            for item in items {
                if item.get("name").is_some() && item.get("value").is_some() {
                    let is_known = old.as_array().is_some_and(|old| old.contains(item));
                    item["value"] = json!(if is_known { "(hidden)" } else { "(hidden, new)" });
                }
                hide_credentials(item, &Value::Null);
            }
        }
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, field)| hide_credentials(field, &old[key]));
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
    fn it_names_a_variable_that_changed_and_shows_no_value() {
        let config = |secret: &str| {
            let variables =
                json!([{"name": "A", "value": "same"}, {"name": "DSN", "value": secret}]);
            Config::default().with("build.env", variables)
        };
        for (old, new_values) in [(Config::default(), 2), (config("hunter1"), 1)] {
            let diff = between(&old, &config("hunter2"));
            assert!(
                diff.contains("DSN") && !diff.contains("hunter") && !diff.contains("same"),
                "{diff}"
            );
            assert_eq!(diff.matches("(hidden, new)").count(), new_values, "{diff}");
        }
        let proxy = |secret: &str| Config::default().with("a", format!("http://me:{secret}@proxy"));
        assert_eq!(between(&proxy("one"), &proxy("two")), "only hidden values changed");
    }
}
