//! The text of a configuration file, of which an observer owns some paths.

use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::config::Config;
use super::{comments, count_nodes, edit_json, edit_yaml};

/// Keys and values in a file. An edit holds several parsed copies of them.
const MOST_NODES: usize = 50_000;
/// Their text, once aliases are expanded. A ConfigMap holds half of this.
const MOST_BYTES: usize = 2 << 20;

/// How a file is read and written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Comments, order and the spelling of other entries stay.
    Yaml,
    /// Written afresh with sorted keys, as OpenShift's own observer does, unless it has comments.
    SortedYaml,
    /// Order and the spelling of other values stay.
    Json,
}

impl Format {
    /// Goes by the file's name or, failing that, by its first character.
    pub(crate) fn of(name: &str, text: &str) -> Self {
        match name.rsplit('.').next() {
            Some("json") => Self::Json,
            Some("yaml" | "yml") => Self::Yaml,
            _ if without_mark(text).trim_start().starts_with('{') => Self::Json,
            _ => Self::Yaml,
        }
    }

    fn parse(self, text: &str) -> Result<Config, String> {
        let value = match self {
            Self::Json if text.trim().is_empty() => Value::Null,
            Self::Json if count_nodes(text) > MOST_NODES => return Err(too_large()),
            Self::Json => serde_json::from_str(text).map_err(|error| error.to_string())?,
            _ => self.parse_yaml(text)?,
        };
        match value {
            Value::Null => Ok(Config::default()),
            Value::Object(fields) => Ok(Config(fields)),
            _ => Err("the top level is not a mapping".into()),
        }
    }

    fn parse_yaml(self, text: &str) -> Result<Value, String> {
        let documents = machinist_yaml::read(text.as_bytes()).map_err(|error| error.to_string())?;
        let root = match &documents[..] {
            [] => return Ok(Value::Null),
            [document] => document.root(),
            [_, second, ..] => {
                let line = second.root().line();
                return Err(format!("line {line}: expected one document, found another"));
            }
        };
        let size = root.size();
        if size.nodes > MOST_NODES || size.bytes > MOST_BYTES {
            return Err(too_large());
        }
        Ok(if self == Self::Yaml { root.with_standard_merges() } else { root }.to_value())
    }
}

fn too_large() -> String {
    format!("it has more than {MOST_NODES} keys and values, or {} MiB", MOST_BYTES >> 20)
}

/// A file's text, and what it means.
pub struct Document<'a> {
    text: &'a str,
    format: Format,
    /// What the text means.
    pub config: Config,
}

impl<'a> Document<'a> {
    /// Refuses a text that is not one mapping, or is too large.
    pub fn parse(text: &'a str, format: Format) -> Result<Self, String> {
        let text = without_mark(text);
        Ok(Self { text, format, config: format.parse(text)? })
    }

    /// The text in which each of the `owned` paths is as in `observed`, or gone if that lacks it.
    /// `None` if the text is right as it is.
    pub fn text_with(&self, owned: &[&str], observed: &Config) -> Result<Option<String>, String> {
        let new = self.config.replaced(owned, observed);
        if new == self.config {
            return Ok(None);
        }
        let whole = match self.format {
            Format::Json => edit_json::edit(self.text, &self.config.0, &new.0, "") + "\n",
            _ => machinist_yaml::to_string(&json!(new)),
        };
        // A text that is too deep to read back would stop every later change. And YAML reads the
        // number 1.0 back as 1, which must not count as a difference.
        let read_back = self.format.parse(&whole);
        let new =
            read_back.map_err(|cause| format!("the new text would be unreadable: {cause}"))?;
        if new == self.config {
            return Ok(None);
        }
        match self.format {
            Format::Json => Ok(Some(whole)),
            Format::Yaml => match self.edited(owned, &new)? {
                Some(edited) => Ok(Some(edited)),
                None => edit_yaml::check_rewrite(self.text).map(|()| Some(whole)),
            },
            Format::SortedYaml => Ok(Some(match &comments::find(self.text)[..] {
                [] => whole,
                all => (self.edited(owned, &new).ok().flatten())
                    .unwrap_or_else(|| comments::as_lines(all, 0) + &whole),
            })),
        }
    }

    /// The YAML text with only the changed lines replaced. `None` if lines cannot express the
    /// change, as for a mapping that has aliases, or a file in `{…}`.
    fn edited(&self, owned: &[&str], new: &Config) -> Result<Option<String>, String> {
        let tree = owned.iter().fold(Config::default(), |all, path| all.with(path, true));
        let edited = edit_yaml::edit(self.text, &self.config.0, &new.0, &tree.0)?;
        // A path that loses its line may take on the value that `<<` merges in.
        let may_be_merged = |path: &&str| new.get(path).is_none() && self.text.contains("<<:");
        let merged: Vec<_> = owned.iter().copied().filter(may_be_merged).collect();
        let meaning = self.format.parse(&edited);
        Ok(meaning
            .is_ok_and(|it| it.replaced(&merged, &Config::default()) == *new)
            .then_some(edited))
    }
}

fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// What a pod template carries, so that a new text gives new pods.
pub(crate) fn checksum(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Format::*;
    use super::*;

    /// The text after `db.host` has been set, or removed.
    fn with_host(text: &str, format: Format, host: impl Into<Value>) -> String {
        let observed = Config::default().with_non_empty("db.host", host);
        let new = Document::parse(text, format).unwrap().text_with(&["db.host"], &observed);
        new.unwrap().unwrap_or(text.to_owned())
    }

    #[test]
    fn sorted_yaml_keeps_what_other_keys_mean_to_go() {
        let text = "zone: 'on'\r\nmode: 0644\r\ndb: {host: a}\r\n";
        let expected = "db:\n  host: \"yes\"\nmode: 420\nzone: \"on\"\n";
        assert_eq!(with_host(text, SortedYaml, "yes"), expected);
    }

    #[test]
    fn yaml_keeps_the_text_of_other_entries() {
        for (text, host, expected) in [
            (
                "# mine\non: no\nv: 1.10\ndb: # here\n    ssl: off\n\n    host: a\n\n# next\nz: 0644\n",
                "b",
                "# mine\non: no\nv: 1.10\ndb: # here\n    ssl: off\n\n    host: b\n\n# next\nz: 0644\n",
            ),
            (
                "---\ndb:\n  ports:\n  - 1\n  - a: no\nz: no",
                "b",
                "---\ndb:\n  ports:\n  - 1\n  - a: no\n  host: b\nz: no\n",
            ),
            ("z: no\r\ndb:\r\n", "b", "z: no\r\ndb:\r\n  host: b\r\n"),
            ("a: &x no\nb: *x\n", "b", "a: &x no\nb: *x\ndb:\n  host: b\n"),
            ("\"db\":\n  host: |\n    a\n    # b\nz: no\n", "b", "\"db\":\n  host: b\nz: no\n"),
            ("db: {host: a, port: 1}\nz: no\n", "b", "db:\n  host: b\n  port: 1\nz: no\n"),
            ("db:\n  host: a\n  ssl: no\n", "", "db:\n  ssl: no\n"),
            ("db:\n  host: a\n# next\nz: no\n", "", "# next\nz: no\n"),
            ("z: no\rdb:\r  host: a\r", "b", "z: no\ndb:\n  host: b\n"),
            (
                "x: &x {host: a, ssl: no}\ndb:\n  <<: *x\n",
                "b",
                "x: &x {host: a, ssl: no}\ndb:\n  <<: *x\n  host: b\n",
            ),
            ("db: &x # a\n  ssl: no\n", "b", "db: &x # a\n  ssl: no\n  host: b\n"),
            ("# later\n{}\n", "b", "# later\ndb:\n  host: b\n"),
            ("--- # a\nz: no\n---\n# b\n", "b", "--- # a\nz: no\ndb:\n  host: b\n---\n# b\n"),
            ("z: no\n...\n", "b", "z: no\ndb:\n  host: b\n...\n"),
            ("db:\n  host: a\n\nz: no\n", "b\n\n", "db:\n  \"host\": \"b\\n\\n\"\n\nz: no\n"),
            (
                "x: &x {host: a, ssl: no}\ndb:\n  host: c\n  <<: *x\n",
                "b",
                "x: &x {host: a, ssl: no}\ndb:\n  host: b\n  <<: *x\n",
            ),
            (
                "x: &x {host: a, ssl: no}\ndb:\n  <<: *x\n  host: b\n",
                "",
                "x: &x {host: a, ssl: no}\ndb:\n  <<: *x\n",
            ),
            // An alias of the edited mapping keeps its value.
            ("db: &x\n  host: a\nz: *x\n", "b", "db:\n  host: b\nz:\n  host: a\n"),
        ] {
            assert_eq!(with_host(text, Yaml, host), expected);
        }
    }

    #[test]
    fn no_comment_is_lost() {
        for (text, host, expected) in [
            ("z: 1 # a\ndb:\n  host: a # b\n", "b", "z: 1 # a\ndb:\n  host: b # b\n"),
            ("db: {host: a, # a\n  port: 1} # b\n", "b", "# a\n# b\ndb:\n  host: b\n  port: 1\n"),
            ("db:\n  host:\n  - a # a\n  # - b\n  - c\n", "b", "db:\n  # a\n  # - b\n  host: b\n"),
            ("db: # a\n  host: a\n  # ssl: on\nz: 1\n", "", "# a\n# ssl: on\nz: 1\n"),
            ("{} # later\n", "b", "# later\ndb:\n  host: b\n"),
        ] {
            for format in [Yaml, SortedYaml] {
                assert_eq!(with_host(text, format, host), expected, "{format:?}");
            }
        }
        assert_eq!(with_host("{z: 1} # a\n", SortedYaml, "b"), "# a\ndb:\n  host: b\nz: 1\n");
    }

    #[test]
    fn an_edit_that_would_change_other_entries_is_refused() {
        for (text, path, cause) in [
            ("db: {host: a, country: NO}\n", "db.host", "`NO`"),
            ("db: {host: a, password: !env PASSWORD}\n", "db.host", "`!env`"),
            ("{\"version\":1.10}", "db.host", "`1.10`"),
            ("x: &x\n  mode: 0644\ndb: *x\n", "db.host", "`0644`"),
            ("x: &x\n  db:\n    day: 2024-01-02\n<<: *x\n", "db.host", "`2024-01-02`"),
            ("db: &x\n  host: a\nz: *x\non: 1\n", "db.host", "`on`"),
            ("# mine\ndb: &x\n  host: a\nz: *x\n", "db.host", "comments"),
            ("at:\n  x: 1\n  y: 2\n", "at.y", "the key y"),
        ] {
            let observed = Config::default().with(path, "b");
            let error = Document::parse(text, Yaml).unwrap().text_with(&[path], &observed);
            assert!(error.as_ref().is_err_and(|error| error.contains(cause)), "{text}{error:?}");
        }
    }

    #[test]
    fn a_file_that_would_take_much_memory_is_refused() {
        let mappings = json!({"a": vec![json!({"a": 1}); MOST_NODES / 2]}).to_string();
        let aliases = format!("a: &a {}\nb: [{}]", "a".repeat(100_000), "*a,".repeat(30));
        for (text, format) in [(&mappings, Json), (&mappings, Yaml), (&aliases, Yaml)] {
            assert_eq!(format.parse(text), Err(too_large()));
        }
    }

    #[test]
    fn json_keeps_repeated_keys() {
        let text = r#"{"//": "one", "db": {"host": "a"}, "//": "two"}"#;
        let expected =
            "{\n  \"//\": \"one\",\n  \"db\": {\n    \"host\": \"b\"\n  },\n  \"//\": \"two\"\n}\n";
        assert_eq!(with_host(text, Json, "b"), expected);
    }

    #[test]
    fn json_stays_json_and_keeps_the_text_of_other_values() {
        let text = "\u{feff}{\"z\": [1.10, 123456789012345678901234], \"db\": {\"port\": 1e3}}";
        assert_eq!(Format::of("settings", text), Json);
        let expected = "{\n  \"z\": [1.10, 123456789012345678901234],\n  \"db\": {\n    \"port\": 1e3,\n    \"host\": \"b\"\n  }\n}\n";
        assert_eq!(with_host(text, Json, "b"), expected);
        let written = with_host("", Format::of("a.json", ""), "b");
        assert_eq!(written, "{\n  \"db\": {\n    \"host\": \"b\"\n  }\n}\n");
    }

    #[test]
    fn a_text_without_content_is_an_empty_mapping() {
        for text in ["", "\n", "# later\n", "---\n", "null", "{}", "\u{feff}"] {
            let comment = if text.starts_with('#') { text } else { "" };
            assert_eq!(with_host(text, SortedYaml, "d"), format!("{comment}db:\n  host: d\n"));
            let edited = Yaml.parse(&with_host(text, Yaml, "d"));
            assert_eq!(edited, Ok(Config::default().with("db.host", "d")), "{text:?}");
        }
    }

    #[test]
    fn a_text_that_would_lose_content_is_refused() {
        for text in ["- a", "words", "a: [", "a: 1\n---\nb: 2\n", "a=1\nb=2\n"] {
            for format in [Yaml, SortedYaml, Json] {
                assert!(Document::parse(text, format).is_err(), "{text:?}");
            }
        }
    }

    #[test]
    fn a_value_that_could_not_be_read_back_is_refused() {
        let deep = Config::default().with("a", (0..130).fold(json!(1), |inner, _| json!([inner])));
        assert!(Document::parse("", Json).unwrap().text_with(&["a"], &deep).is_err());
    }

    #[test]
    fn the_checksum_is_lower_case_md5() {
        assert_eq!(checksum("abc"), "900150983cd24fb0d6963f7d28e17f72");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Otherwise each sync would find a difference.
        #[test]
        fn any_string_reads_back_as_written(value in r"(?s)(.|[ \n\t\r:#'-]|---|yes|0644){1,60}") {
            for (text, format) in [("db:\n  a: 1\n\nz: no\n", Yaml), ("", SortedYaml), ("", Json)] {
                let expected = format.parse(text).unwrap().with("db.host", value.as_str());
                let written = with_host(text, format, value.as_str());
                prop_assert_eq!(format.parse(&written).unwrap(), expected);
            }
        }
    }
}
