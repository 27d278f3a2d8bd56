//! What a namespace's LimitRanges allow, judged as the API server's LimitRanger judges it.

use machinist_quantity::Quantity;
use serde::{Deserialize, Deserializer};

use super::pod::{Amount, PerResource};
use super::sizing::Size;

/// The tightest bounds among some LimitRanges.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bounds {
    pub(super) container: PerResource<Range>,
    pub(super) pod: PerResource<Range>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Range {
    pub(super) min: Option<Quantity>,
    pub(super) max: Option<Quantity>,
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
    pub(super) fn newly_broken(&self, before: Size, after: Size) -> Option<&'static str> {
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

/// The items of one LimitRange, without what concerns other resources or defaults.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct LimitRangeSpec {
    limits: Option<Vec<Item>>,
}

impl LimitRangeSpec {
    pub(crate) fn bounds(&self) -> Bounds {
        self.limits.iter().flatten().map(Item::bounds).collect()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    #[serde(rename = "type")]
    scope: Scope,
    #[serde(default, deserialize_with = "quantities")]
    min: PerResource<Option<Quantity>>,
    #[serde(default, deserialize_with = "quantities")]
    max: PerResource<Option<Quantity>>,
    #[serde(default, deserialize_with = "quantities")]
    max_limit_request_ratio: PerResource<Option<Quantity>>,
}

#[derive(Clone, Debug, Deserialize)]
enum Scope {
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
            Scope::Container => Bounds { container: ranges, ..Default::default() },
            Scope::Pod => Bounds { pod: ranges, ..Default::default() },
            Scope::Other => Bounds::default(),
        }
    }
}

/// A bound too large to compute with bounds nothing that is computed.
fn quantities<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<PerResource<Option<Quantity>>, D::Error> {
    let texts = PerResource::<Option<String>>::deserialize(input)?;
    let exact = |text: Option<String>| Amount::parse(&text?).ok()?.exact();
    Ok(PerResource { cpu: exact(texts.cpu), memory: exact(texts.memory) })
}
