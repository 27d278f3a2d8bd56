//! Paths into a config: keys joined by dots. A dot that is part of a key is written `\.`.

const MOST_KEYS: usize = 16;

pub(super) fn keys(path: &str) -> Vec<String> {
    let mut keys: Vec<String> = Vec::new();
    for part in path.split('.') {
        match keys.last_mut() {
            Some(key) if key.ends_with('\\') => {
                key.replace_range(key.len() - 1.., &format!(".{part}"))
            }
            _ => keys.push(part.to_owned()),
        }
    }
    keys
}

/// Refuses a path that would not mean what its author thinks.
pub(crate) fn validate(path: &str) -> Result<(), String> {
    let keys = keys(path);
    let cause = if keys.iter().any(String::is_empty) {
        "has an empty key; write it as in database.host".into()
    } else if keys.iter().any(|key| key.trim() != key) {
        "has white space around a key".into()
    } else if path.contains(['[', ']']) {
        "cannot lead into a list; set the whole list".into()
    } else if keys.iter().any(|key| key.contains('\\')) {
        "may have a backslash only before a dot".into()
    } else if keys.len() > MOST_KEYS {
        format!("has more than {MOST_KEYS} keys")
    } else {
        return Ok(());
    };
    Err(cause)
}

/// Whether two valid paths are the same, or one leads into the other.
pub(crate) fn overlap(a: &str, b: &str) -> bool {
    let leads_into = |long: &str, short: &str| {
        long.strip_prefix(short).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    leads_into(a, b) || leads_into(b, a)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_dot_is_part_of_its_key() {
        assert_eq!(keys(r"logging.org\.example\.db.level"), ["logging", "org.example.db", "level"]);
        assert!(overlap("a.b", "a") && overlap("a", "a.b") && overlap("a", "a"));
        assert!(!overlap("a", r"a\.b") && !overlap("a", "ab") && !overlap("a.b", "a.c"));
    }

    #[test]
    fn a_path_that_would_mislead_is_refused() {
        for path in ["a", "a-b.c_d", r"a\.b.é", "two words"] {
            assert_eq!(validate(path), Ok(()), "{path}");
        }
        for path in [".a", "a.", "a..b", "a. b", "a[0].b", r"a\b", r"a\", &["a"; 17].join(".")] {
            assert!(validate(path).is_err(), "{path}");
        }
    }
}
