//! The text of `config.yaml`, of which the observer owns a few top-level keys. No I/O.

use md5::{Digest, Md5};
use serde_json::{Map, Value};

use crate::config::Config;

const OWNED_KEYS: [&str; 3] = ["build", "deployer", "dockerPullSecret"];

pub(super) struct Document {
    pub(super) owned: Config,
    others: Map<String, Value>,
}

impl Document {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut others = match machinist_yaml::from_str(text).map_err(|error| error.to_string())? {
            Value::Null => Map::new(),
            Value::Object(fields) => fields,
            _ => return Err("the top level is not a mapping".into()),
        };
        let owned = OWNED_KEYS.iter().filter_map(|key| others.remove_entry(*key)).collect();
        Ok(Self { owned: Config(owned), others })
    }

    /// The text with each owned key replaced whole, or removed.
    pub(super) fn text_with(&self, observed: &Config) -> String {
        let fields = self.others.clone().into_iter().chain(observed.0.clone());
        machinist_yaml::to_string(&fields.collect())
    }
}

/// What the Deployment's pod template carries, so that a new text gives new pods.
pub(super) fn checksum(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn deployer(image: &str) -> Config {
        Config::default().with("deployer.image", image)
    }

    #[test]
    fn owned_keys_are_replaced_or_removed_and_others_keep_their_meaning() {
        let text = "zone: 'on'\r\nmode: 0644 # octal\r\nbuild: {a: 1}\r\ndeployer: {b: 2}\r\n";
        let written = Document::parse(text).unwrap().text_with(&deployer("yes"));
        assert_eq!(written, "deployer:\n  image: \"yes\"\nmode: 420\nzone: \"on\"\n");
    }

    #[test]
    fn a_text_without_content_is_an_empty_mapping() {
        for text in ["", "\n", "# later\n", "---\n", "null", "{}", "\u{feff}"] {
            let written = Document::parse(text).unwrap().text_with(&deployer("d"));
            assert_eq!(written, "deployer:\n  image: d\n", "{text:?}");
        }
    }

    #[test]
    fn a_text_that_would_lose_content_is_refused() {
        for text in ["- a", "words", "a: [", "a: 1\n---\nb: 2\n"] {
            assert!(Document::parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn the_checksum_is_lower_case_md5() {
        assert_eq!(checksum("abc"), "900150983cd24fb0d6963f7d28e17f72");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Otherwise each sync would find a difference.
        #[test]
        fn any_string_reads_back_as_written(value in r"(?s)(.|[ \n\t\r:#'-]|---|yes|0644){0,60}") {
            let text = Document::parse("").unwrap().text_with(&deployer(&value));
            prop_assert_eq!(Document::parse(&text).unwrap().owned, deployer(&value));
        }
    }
}
