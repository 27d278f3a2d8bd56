//! The few fields of a pod that a policy reads, borrowed from the pod's JSON.

use std::borrow::{Borrow, Cow};
use std::collections::BTreeMap;
use std::fmt;

use machinist_quantity::{ParseError, Quantity};
use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::size::{PerResource, Size, Sizes};

const MAX_CONTAINERS: usize = 5000;
const MAX_MAP_ENTRIES: usize = 20_000;

/// A string that is copied only if it has escapes.
#[derive(Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A pod or a pod template. Read it with `serde_json::from_str`.
#[derive(Deserialize)]
pub struct Pod<'a> {
    #[serde(borrow)]
    pub(crate) metadata: Option<PodMetadata<'a>>,
    pub(crate) spec: Spec<'a>,
}

impl Pod<'_> {
    /// The pod's name, or the empty string.
    pub fn name(&self) -> &str {
        self.metadata.as_ref().and_then(|it| it.name.as_ref()).map_or("", Borrow::borrow)
    }

    /// The pod's namespace, or the empty string.
    pub fn namespace(&self) -> &str {
        self.metadata.as_ref().and_then(|it| it.namespace.as_ref()).map_or("", Borrow::borrow)
    }

    /// The JSON of `metadata.ownerReferences`.
    pub fn owner_references(&self) -> Option<&RawValue> {
        self.metadata.as_ref()?.owner_references
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        Some(&self.metadata.as_ref()?.labels.as_ref()?.0.get(key)?.0)
    }

    /// Whether a LimitRange gave the pod defaults, which proves that its namespace has one.
    pub fn has_limit_range_defaults(&self) -> bool {
        self.annotation("kubernetes.io/limit-ranger").is_some()
    }

    /// Whether the object only shows a static pod, which the kubelet runs from a file.
    pub fn is_mirror(&self) -> bool {
        self.annotation("kubernetes.io/config.mirror").is_some()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        Some(&self.annotations()?.get(key)?.0)
    }

    pub(crate) fn annotations(&self) -> Option<&BTreeMap<Text<'_>, Text<'_>>> {
        Some(&self.metadata.as_ref()?.annotations.as_ref()?.0)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodMetadata<'a> {
    #[serde(borrow)]
    name: Option<Text<'a>>,
    namespace: Option<Text<'a>>,
    owner_references: Option<&'a RawValue>,
    labels: Option<TextMap<'a>>,
    annotations: Option<TextMap<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec<'a> {
    #[serde(borrow)]
    pub(crate) containers: Option<Containers<'a>>,
    pub(crate) init_containers: Option<Containers<'a>>,
    pub(crate) resources: Option<Resources>,
    pub(crate) volumes: Option<Vec<Volume>>,
    pub(crate) security_context: Option<SecurityContext<'a>>,
    pub(crate) os: Option<Os<'a>>,
}

/// Bounded while it is read, since an entry takes many times the bytes of its JSON.
pub(crate) struct TextMap<'a>(pub(crate) BTreeMap<Text<'a>, Text<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for TextMap<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for TextMap<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<_, Option<Text>>()? {
            if self.0.len() == MAX_MAP_ENTRIES {
                return Err(A::Error::custom(format_args!(
                    "more than {MAX_MAP_ENTRIES} labels or annotations"
                )));
            }
            self.0.insert(key, value.unwrap_or_default());
        }
        Ok(self)
    }
}

/// Bounded while it is read, for the same reason as [`TextMap`].
pub(crate) struct Containers<'a>(pub(crate) Vec<Container<'a>>);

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
pub(crate) struct Container<'a> {
    #[serde(borrow, default)]
    pub(crate) name: Text<'a>,
    pub(crate) resources: Option<Resources>,
    pub(crate) restart_policy: Option<Text<'a>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) struct Resources {
    pub(crate) requests: Option<PerResource<Option<Amount>>>,
    pub(crate) limits: Option<PerResource<Option<Amount>>>,
}

impl Resources {
    /// `None` if a quantity is too large to compute with.
    pub(crate) fn sizes(&self) -> Option<Sizes> {
        let (requests, limits) =
            (self.requests.unwrap_or_default(), self.limits.unwrap_or_default());
        let exact =
            |amount: Option<Amount>| amount.map_or(Some(None), |amount| amount.exact().map(Some));
        let size = |request, limit| Some(Size { request: exact(request)?, limit: exact(limit)? });
        Some(Sizes {
            cpu: size(requests.cpu, limits.cpu)?,
            memory: size(requests.memory, limits.memory)?,
        })
    }
}

/// A quantity as the API server accepts it, which includes those too large to compute with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Amount {
    Exact(Quantity),
    OutOfRange,
}

impl Amount {
    /// Reads the text of a JSON string or number, so that no number passes through floating point.
    pub(crate) fn from_json<E: Error>(json: &str) -> Result<Self, E> {
        match json.trim_matches('"').trim().parse() {
            Ok(quantity) => Ok(Self::Exact(quantity)),
            Err(ParseError::OutOfRange | ParseError::TooLong) => Ok(Self::OutOfRange),
            Err(cause) => Err(E::custom(format_args!("{json:.40}: {cause}"))),
        }
    }

    pub(crate) fn exact(self) -> Option<Quantity> {
        match self {
            Self::Exact(quantity) => Some(quantity),
            Self::OutOfRange => None,
        }
    }

    /// The amount as the API server passes it on: rounded up to thousandths, and respelled.
    /// Respelling can change the format, as when `0.1Gi` becomes `107374182400m`.
    pub(crate) fn stored(self) -> Self {
        let Self::Exact(quantity) = self else { return self };
        let rounded = Quantity::from_millis(quantity.millis(), quantity.format());
        Self::Exact(rounded.to_string().parse().unwrap_or(rounded))
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::from_json(<&RawValue>::deserialize(input)?.get())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Volume {
    pub(crate) persistent_volume_claim: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SecurityContext<'a> {
    #[serde(borrow)]
    pub(crate) se_linux_options: Option<TextMap<'a>>,
}

#[derive(Deserialize)]
pub(crate) struct Os<'a> {
    #[serde(borrow, default)]
    pub(crate) name: Text<'a>,
}
