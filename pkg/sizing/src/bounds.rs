//! What a namespace's LimitRanges allow, judged as the API server's LimitRanger judges it.

use machinist_quantity::Quantity;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::pod::Amount;
use crate::size::{PerResource, Resource, Size};

/// The tightest bounds among some LimitRanges.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    pub(crate) container: PerResource<Range>,
    pub(crate) pod: PerResource<Range>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Range {
    pub(crate) min: Option<Quantity>,
    pub(crate) max: Option<Quantity>,
    max_ratio: Option<Quantity>,
}

impl Range {
    fn and(self, other: Self) -> Self {
        let lowest = |a: Option<Quantity>, b| a.into_iter().chain(b).min();
        Self {
            min: self.min.max(other.min),
            max: lowest(self.max, other.max),
            max_ratio: lowest(self.max_ratio, other.max_ratio),
        }
    }

    /// The field of a LimitRange that `before` meets and `after` does not.
    pub(crate) fn newly_broken(&self, before: Size, after: Size) -> Option<&'static str> {
        let verdicts = self.verdicts(before).into_iter().zip(self.verdicts(after));
        let mut fields = ["min", "max", "maxLimitRequestRatio"].into_iter().zip(verdicts);
        fields.find_map(|(field, (met, still_met))| (met && !still_met).then_some(field))
    }

    fn verdicts(&self, size: Size) -> [bool; 3] {
        let (request, limit) =
            (size.request.map(Quantity::millis), size.limit.map(Quantity::millis));
        let values = || request.into_iter().chain(limit);
        [
            self.min
                .is_none_or(|min| request.is_some() && values().all(|value| value >= min.millis())),
            self.max
                .is_none_or(|max| limit.is_some() && values().all(|value| value <= max.millis())),
            self.max_ratio.is_none_or(|ratio| match (request, limit) {
                // In floating point, to reach LimitRanger's verdict on the boundary too.
                (Some(request @ 1..), Some(limit @ 1..)) => {
                    limit as f64 / request as f64 * 1000.0 <= ratio.millis() as f64
                }
                _ => false,
            }),
        ]
    }
}

impl FromIterator<Bounds> for Bounds {
    fn from_iter<I: IntoIterator<Item = Bounds>>(all: I) -> Self {
        let and = |a: PerResource<Range>, b: PerResource<Range>| {
            PerResource::from_fn(|r| a.get(r).and(b.get(r)))
        };
        let both = |a: Self, b: Self| Self {
            container: and(a.container, b.container),
            pod: and(a.pod, b.pod),
        };
        all.into_iter().reduce(both).unwrap_or_default()
    }
}

/// What one LimitRange says about the CPU and memory of pods.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct LimitRangeSpec {
    limits: Option<Vec<Item>>,
}

impl LimitRangeSpec {
    /// The tightest bounds among its items. Collect these to combine LimitRanges.
    pub fn bounds(&self) -> Bounds {
        self.limits.iter().flatten().map(Item::bounds).collect()
    }

    /// What LimitRanger gives to a container that lacks a request or a limit. The last item wins.
    pub(crate) fn container_defaults(&self, resource: Resource) -> Size {
        let items = self.limits.iter().flatten();
        let items = items.filter(|item| matches!(item.scope, LimitType::Container));
        items.fold(Size::default(), |earlier, item| {
            // The API server fills these in when it stores a LimitRange.
            let limit = item.default.get(resource).or(item.max.get(resource));
            let request = item.default_request.get(resource).or(limit).or(item.min.get(resource));
            Size { request: request.or(earlier.request), limit: limit.or(earlier.limit) }
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    #[serde(rename = "type")]
    scope: LimitType,
    #[serde(default, deserialize_with = "quantities")]
    min: PerResource<Option<Quantity>>,
    #[serde(default, deserialize_with = "quantities")]
    max: PerResource<Option<Quantity>>,
    #[serde(default, deserialize_with = "quantities")]
    max_limit_request_ratio: PerResource<Option<Quantity>>,
    #[serde(default, deserialize_with = "quantities")]
    default: PerResource<Option<Quantity>>,
    #[serde(default, deserialize_with = "quantities")]
    default_request: PerResource<Option<Quantity>>,
}

#[derive(Clone, Debug, Deserialize)]
enum LimitType {
    Container,
    Pod,
    #[serde(other)]
    Other,
}

impl Item {
    fn bounds(&self) -> Bounds {
        let ranges = PerResource::from_fn(|resource| Range {
            min: self.min.get(resource),
            max: self.max.get(resource),
            max_ratio: self.max_limit_request_ratio.get(resource),
        });
        match self.scope {
            LimitType::Container => Bounds { container: ranges, ..Default::default() },
            LimitType::Pod => Bounds { pod: ranges, ..Default::default() },
            LimitType::Other => Bounds::default(),
        }
    }
}

/// Leaves out a quantity that is too large to compute with, since no result can reach it.
fn quantities<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<PerResource<Option<Quantity>>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(try_from = "Value")]
    struct Exact(Option<Quantity>);

    // A file may have a number where the API server sends a string.
    impl TryFrom<Value> for Exact {
        type Error = serde_json::Error;

        fn try_from(value: Value) -> Result<Self, Self::Error> {
            match value {
                Value::Null => Ok(Self(None)),
                value => {
                    Ok(Self(Amount::from_json::<Self::Error>(&value.to_string())?.stored().exact()))
                }
            }
        }
    }

    let values = Option::<PerResource<Exact>>::deserialize(input)?.unwrap_or_default();
    Ok(PerResource { cpu: values.cpu.0, memory: values.memory.0 })
}
