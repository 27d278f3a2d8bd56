//! The few fields of a pod that the mutation reads, borrowed from the request's body.

use std::borrow::{Borrow, Cow};
use std::collections::BTreeMap;
use std::fmt;

use machinist_quantity::{ParseError, Quantity};
use serde::de::{Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

const MAX_CONTAINERS: usize = 5000;

/// A string that is copied only if it has escapes.
#[derive(Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
pub(crate) struct Pod<'a> {
    #[serde(borrow)]
    pub(super) metadata: Option<Metadata<'a>>,
    pub(super) spec: Spec<'a>,
}

impl Pod<'_> {
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        Some(&self.metadata.as_ref()?.labels.as_ref()?.get(key)?.0)
    }

    /// Proof that its namespace has a LimitRange.
    pub(crate) fn has_limit_range_defaults(&self) -> bool {
        self.annotations()
            .is_some_and(|annotations| annotations.contains_key("kubernetes.io/limit-ranger"))
    }

    pub(super) fn annotations(&self) -> Option<&BTreeMap<Text<'_>, Text<'_>>> {
        self.metadata.as_ref()?.annotations.as_ref()
    }
}

#[derive(Deserialize)]
pub(super) struct Metadata<'a> {
    #[serde(borrow)]
    labels: Option<BTreeMap<Text<'a>, Text<'a>>>,
    annotations: Option<BTreeMap<Text<'a>, Text<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec<'a> {
    #[serde(borrow)]
    pub(super) containers: Option<Containers<'a>>,
    pub(super) init_containers: Option<Containers<'a>>,
    pub(super) resources: Option<Resources>,
    pub(super) volumes: Option<Vec<Volume>>,
    pub(super) security_context: Option<SecurityContext>,
    pub(super) os: Option<Os<'a>>,
}

/// Bounded while it is read, as three bytes of JSON make a container of hundreds.
pub(super) struct Containers<'a>(pub(super) Vec<Container<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for Containers<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Containers<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of containers")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(container) = items.next_element()? {
            if self.0.len() == MAX_CONTAINERS {
                return Err(A::Error::custom(format_args!(
                    "more than {MAX_CONTAINERS} containers"
                )));
            }
            self.0.push(container);
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Container<'a> {
    #[serde(borrow, default)]
    pub(super) name: Text<'a>,
    pub(super) resources: Option<Resources>,
    pub(super) restart_policy: Option<Text<'a>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Resources {
    pub(super) requests: Option<PerResource<Option<Amount>>>,
    pub(super) limits: Option<PerResource<Option<Amount>>>,
}

/// The two resources that are overridden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub(super) const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, bound = "T: Default + Deserialize<'de>")]
pub(super) struct PerResource<T> {
    pub(super) cpu: T,
    pub(super) memory: T,
}

impl<T: Copy> PerResource<T> {
    pub(super) fn from_fn(mut value: impl FnMut(Resource) -> T) -> Self {
        Self { cpu: value(Resource::Cpu), memory: value(Resource::Memory) }
    }

    pub(super) fn get(&self, resource: Resource) -> T {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}

/// A quantity as the API server accepts it: that includes ones too large to compute with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Amount {
    Exact(Quantity),
    OutOfRange,
}

impl Amount {
    pub(super) fn parse(text: &str) -> Result<Self, ParseError> {
        match text.trim().parse() {
            Err(ParseError::OutOfRange | ParseError::TooLong) => Ok(Self::OutOfRange),
            parsed => parsed.map(Self::Exact),
        }
    }

    pub(super) fn exact(self) -> Option<Quantity> {
        match self {
            Self::Exact(quantity) => Some(quantity),
            Self::OutOfRange => None,
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    /// From the raw text, so that a JSON number does not pass through floating point.
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(input)?.get();
        Self::parse(raw.trim_matches('"'))
            .map_err(|cause| D::Error::custom(format_args!("{raw:.40}: {cause}")))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Volume {
    pub(super) persistent_volume_claim: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SecurityContext {
    pub(super) se_linux_options: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub(super) struct Os<'a> {
    #[serde(borrow, default)]
    pub(super) name: Text<'a>,
}
