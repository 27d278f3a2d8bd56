//! From JSON to a valid config.

use serde_json::Value;

use crate::field::{Entry, Field, Key, Read};
use crate::report::FieldReport;
use crate::{
    Config, FieldError, FieldPath, Invalid, MAX_CONTENT_BYTES, VERSION, VERSION_3_6, legacy,
};

/// A valid config.
#[derive(Clone, Debug)]
pub struct Parsed {
    /// The config, converted to version 3.5.0 unless it needs 3.6.0.
    pub config: Config,
    /// The first 100 keys that were ignored.
    pub warnings: Vec<FieldError>,
    pub(crate) origins: legacy::Origins,
}

impl Parsed {
    /// Where the text declares the file, directory or link with this path, or the unit of this name.
    pub fn locate(&self, name: &str) -> Option<FieldPath> {
        fn find<T: Entry>(list: &[T], name: &str, origins: &[usize]) -> Option<usize> {
            let index = list.iter().position(|entry| entry.id() == name)?;
            Some(origins.get(index).copied().unwrap_or(index))
        }
        let Config { storage, systemd, .. } = &self.config;
        let lists = [
            ("storage", "files", find(&storage.files, name, &self.origins.files)),
            ("storage", "directories", find(&storage.directories, name, &[])),
            ("storage", "links", find(&storage.links, name, &[])),
            ("systemd", "units", find(&systemd.units, name, &self.origins.units)),
        ];
        lists.into_iter().find_map(|(section, list, index)| {
            Some(FieldPath(vec![section.into(), list.into(), index?.into()]))
        })
    }
}

/// Reads and validates a config of any supported version, and checks inline contents' hashes.
pub fn parse(json: &str) -> Result<Parsed, Invalid> {
    parse_value(serde_json::from_str(json).map_err(|error| Invalid {
        errors: vec![FieldError {
            path: FieldPath::default(),
            message: format!("bad JSON: {error}"),
        }],
        warnings: Vec::new(),
    })?)
}

/// As [`parse`], from a JSON tree.
pub fn parse_value(json: Value) -> Result<Parsed, Invalid> {
    let mut report = FieldReport::default();
    report.hash_budget = Some(MAX_CONTENT_BYTES);
    let (mut config, origins) = match version(&json) {
        Ok(Version::Two) => legacy::read(json, &mut report),
        Ok(Version::Three(minor)) => {
            report.minor = minor;
            let config = Config::read(json, &mut report);
            if !report.has_errors() {
                config.check(Key::default(), &mut report);
            }
            (config, Default::default())
        }
        Err(cause) => {
            let message = format!("{cause}: use 2.2.0, or 3.0.0 to {VERSION_3_6}");
            report.at("ignition", |report| report.error_at("version", message));
            Default::default()
        }
    };
    let needs_3_6 = report.minor >= 6 && config.uses_3_6();
    config.ignition.version = if needs_3_6 { VERSION_3_6 } else { VERSION }.to_owned();
    report.finish().map(|warnings| Parsed { config, warnings, origins })
}

/// Reads a config that is already in use, and so must be understood even where it breaks a rule.
/// `None` if its version or the type of a field is wrong.
pub fn parse_unchecked(json: &str) -> Option<Config> {
    let json = serde_json::from_str(json).ok()?;
    let Version::Three(minor) = version(&json).ok()? else {
        return parse_value(json).ok().map(|parsed| parsed.config);
    };
    let mut report = FieldReport::default();
    report.minor = minor;
    let config = Config::read(json, &mut report);
    (!report.has_errors()).then_some(config)
}

impl Config {
    /// Whether anything is set that versions before 3.6 ignore or refuse.
    pub(crate) fn uses_3_6(&self) -> bool {
        self.has_special_mode_bits()
            || self.storage.luks.iter().any(|volume| volume.clevis.custom.has_other_pin())
    }

    /// Checks a merged config. Inline contents, which [`parse`] has checked, are not decoded again.
    pub fn validate(&self) -> Result<(), Invalid> {
        let mut report = FieldReport::default();
        report.minor = u8::MAX;
        self.check(Key::default(), &mut report);
        report.finish().map(drop)
    }
}

enum Version {
    Two,
    Three(u8),
}

fn version(json: &Value) -> Result<Version, String> {
    fn member<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
        let mut members = object.as_object()?.iter();
        members
            .rfind(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null())
            .map(|m| m.1)
    }
    let version = member(json, "ignition").and_then(|ignition| member(ignition, "version"));
    let text = version.ok_or("is required")?.as_str().ok_or("must be a string")?;
    match text.as_bytes() {
        [b'2', b'.', b'0'..=b'2', b'.', b'0'] => Ok(Version::Two),
        [b'3', b'.', minor @ b'0'..=b'6', b'.', b'0'] => Ok(Version::Three(minor - b'0')),
        _ => Err(format!("{text:?} is not supported")),
    }
}
