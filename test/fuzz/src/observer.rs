//! Checks of what a ConfigObserver reads and edits.

use machinist_observer::{Config, Document, Format, JsonPath};
use serde_json::json;

use crate::Accepted;

const PATH: &str = "db.host";

/// Any path is refused, or selects no more than the object holds.
pub(crate) fn json_path(input: &[u8]) -> Accepted {
    let object = json!({
        "metadata": {"labels": {"example.com/role": "db", "": null, "é'\"": true}},
        "spec": {"ports": [{"name": "web", "port": 80}, {"name": "db", "port": 1.5}, [], "text"]},
    });
    let value = JsonPath::parse(&String::from_utf8_lossy(input)).ok()?.select(&object).ok()?;
    assert!(value.to_string().len() <= object.to_string().len(), "{value}");
    Some(())
}

/// An edit that is not refused sets its path, changes no other value, and needs no second edit.
pub(crate) fn observed_file(input: &[u8]) -> Accepted {
    let text = String::from_utf8_lossy(input);
    let set = Config::default().with(PATH, "yes");
    let edit = |(format, observed): (Format, &Config)| {
        let before = Document::parse(&text, format).ok()?;
        let edited = before.text_with(&[PATH], observed).ok()??;
        let after = Document::parse(&edited, format).expect("the new text is readable");
        assert_eq!(
            after.config.replaced(&[PATH], &set),
            before.config.replaced(&[PATH], &set),
            "{edited}"
        );
        // A removed path may take on the value that `<<` merges in.
        if observed.get(PATH).is_some() {
            assert_eq!(after.config.get(PATH), observed.get(PATH), "{edited}");
            assert_eq!(after.text_with(&[PATH], observed), Ok(None), "{edited}");
        }
        Some(())
    };
    let removed = Config::default();
    let edits = [Format::Yaml, Format::Json].map(|format| [(format, &set), (format, &removed)]);
    edits.into_iter().flatten().filter_map(edit).max()
}
