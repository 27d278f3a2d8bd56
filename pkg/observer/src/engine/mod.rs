//! What every observer goes through: [`observe`] gives a config, a [`Document`] takes it in, and a
//! [`Plan`] writes the ConfigMap and rolls the workloads. Only the plan's execution does I/O.

mod comments;
mod config;
mod document;
mod edit_json;
mod edit_yaml;
pub(crate) mod path;
mod plan;
mod size;
#[cfg(test)]
mod tests;

pub use self::config::Config;
pub(crate) use self::document::checksum;
pub use self::document::{Document, Format};
pub(crate) use self::plan::{ConfigMap, Plan, Workload, is_outdated};
pub(crate) use self::size::count_nodes;

/// A pure function from source objects to a part of a config.
pub(crate) trait Observer<Input> {
    /// Why it has no answer.
    type Error;

    /// The paths that it owns. It can neither set nor hold any other.
    fn paths(&self) -> &[&str];

    fn observe(&self, input: &Input) -> Result<Config, Hold<Self::Error>>;
}

/// An observer has no answer, so its paths keep their previous values.
#[derive(Debug)]
pub(crate) struct Hold<E> {
    /// Empty if the answer is only not known yet.
    pub(crate) errors: Vec<E>,
    /// For the paths that have no previous value.
    pub(crate) fallback: Config,
}

impl<E> Default for Hold<E> {
    fn default() -> Self {
        Self { errors: Vec::new(), fallback: Config::default() }
    }
}

impl<E> From<E> for Hold<E> {
    fn from(error: E) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}

pub(crate) struct Observation<E> {
    pub(crate) config: Config,
    pub(crate) errors: Vec<E>,
    /// Whether two observers gave one path different values. The first of them wins.
    pub(crate) has_disagreement: bool,
}

/// Merges what the observers return or hold. The result has nothing else of `previous`.
pub(crate) fn observe<'a, I, O: Observer<I> + 'a>(
    observers: impl IntoIterator<Item = &'a O>,
    input: &I,
    previous: &Config,
) -> Observation<O::Error> {
    let (mut fragments, mut errors) = (Vec::new(), Vec::new());
    for observer in observers {
        let fragment = observer.observe(input).unwrap_or_else(|hold| {
            errors.extend(hold.errors);
            Config::merged([&previous.only(observer.paths()), &hold.fallback].into_iter())
        });
        fragments.push(fragment.only(observer.paths()));
    }
    let config = Config::merged(fragments.iter());
    let has_disagreement = config != Config::merged(fragments.iter().rev());
    Observation { config, errors, has_disagreement }
}
