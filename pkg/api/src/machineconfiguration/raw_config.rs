use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// A JSON object held as compact text, which takes a fraction of the memory of a tree.
///
/// Keys are sorted, so equal objects have equal text.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct RawConfig(Box<RawValue>);

impl RawConfig {
    /// Holds the JSON form of `config`.
    pub fn new(config: &impl Serialize) -> serde_json::Result<Self> {
        Self::from_value(serde_json::to_value(config)?)
    }

    /// Holds a JSON tree.
    pub fn from_value(mut config: Value) -> serde_json::Result<Self> {
        config.sort_all_objects();
        to_raw_value(&config).map(Self)
    }

    /// As [`new`](Self::new), but skips the JSON tree. `config` must serialise its keys in order.
    pub fn from_sorted(config: &impl Serialize) -> serde_json::Result<Self> {
        let sorted = Self(to_raw_value(config)?);
        debug_assert!(sorted == Self::new(config)?, "the keys are not sorted");
        Ok(sorted)
    }

    /// The JSON text.
    pub fn get(&self) -> &str {
        self.0.get()
    }
}

impl<'de> Deserialize<'de> for RawConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut copy = Compact { text: Vec::new(), is_sorted: true };
        deserializer.deserialize_map(&mut copy)?;
        match copy.is_sorted {
            true => serde_json::from_slice(&copy.text).map(Self),
            false => serde_json::from_slice(&copy.text).and_then(Self::from_value),
        }
        .map_err(Error::custom)
    }
}

impl PartialEq for RawConfig {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

/// Shows no contents, since a config may hold credentials.
impl fmt::Debug for RawConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawConfig({} bytes)", self.get().len())
    }
}

/// Copies JSON as compact text. The API server sends sorted keys, so no tree is needed to sort
/// them.
struct Compact {
    text: Vec<u8>,
    is_sorted: bool,
}

impl Compact {
    fn scalar<E: Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut self.text, &value).map_err(E::custom)
    }

    fn close(&mut self, bracket: u8) {
        self.text.pop_if(|last| *last == b',');
        self.text.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for &mut Compact {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Compact {
    type Value = ();

    /// Only the outermost value can be of a wrong type.
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.text.push(b'[');
        while items.next_element_seed(&mut *self)?.is_some() {
            self.text.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.text.push(b'{');
        let mut previous = None;
        while let Some(key) = members.next_key::<String>()? {
            self.is_sorted &= previous.as_ref() < Some(&key);
            self.scalar(&key)?;
            self.text.push(b':');
            members.next_value_seed(&mut *self)?;
            self.text.push(b',');
            previous = Some(key);
        }
        self.close(b'}');
        Ok(())
    }
}
