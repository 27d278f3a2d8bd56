//! Runs observers and merges what they return. No I/O.

use crate::config::Config;
use crate::sources::Sources;

const LONGEST_ERROR: usize = 1024;

/// Where an observed config is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sink {
    ConfigMap,
    Resource,
}

/// A pure function from the sources to a part of the config.
pub(crate) struct Observer {
    /// The paths that it owns. It can neither set nor hold any other.
    paths: &'static [&'static str],
    observe: fn(&Input) -> Result<Config, Hold>,
    resource_only: bool,
    change_event: Option<&'static str>,
}

impl Observer {
    /// An observer for both sinks.
    pub(crate) const fn new(
        paths: &'static [&'static str],
        observe: fn(&Input) -> Result<Config, Hold>,
    ) -> Self {
        Self { paths, observe, resource_only: false, change_event: None }
    }

    pub(crate) const fn resource_only(self) -> Self {
        Self { resource_only: true, ..self }
    }

    /// Gives a change to one of its paths an event of its own, with this reason.
    pub(crate) const fn announced_as(self, reason: &'static str) -> Self {
        Self { change_event: Some(reason), ..self }
    }
}

/// What an observer sees.
pub(crate) struct Input<'a> {
    pub(crate) sources: &'a Sources,
    pub(crate) sink: Sink,
    notices: std::cell::RefCell<Vec<Notice>>,
}

impl Input<'_> {
    /// Adds a warning to the observation without failing the observer.
    pub(crate) fn warn(&self, reason: &'static str, message: String) {
        self.notices.borrow_mut().push(Notice { warning: true, reason, message });
    }
}

/// An observer has no answer, so its paths keep their previous values.
#[derive(Debug, Default)]
pub(crate) struct Hold {
    /// Empty if the answer is only not known yet.
    pub(crate) errors: Vec<String>,
    /// For the paths that have no previous value.
    pub(crate) fallback: Config,
}

impl From<String> for Hold {
    fn from(error: String) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}

/// An event to record if the observation is written.
#[derive(Debug, PartialEq)]
pub(crate) struct Notice {
    pub(crate) warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

#[derive(Debug)]
pub(crate) struct Observation {
    pub(crate) config: Config,
    /// Sorted, each on one line.
    pub(crate) errors: Vec<String>,
    pub(crate) notices: Vec<Notice>,
}

/// Derives a sink's config. Whatever no observer returns or holds is dropped.
pub(crate) fn observe(
    observers: &[Observer],
    sink: Sink,
    sources: &Sources,
    previous: &Config,
) -> Observation {
    let input = Input { sources, sink, notices: Default::default() };
    let (mut fragments, mut errors, mut notices) = (Vec::new(), Vec::new(), Vec::new());
    for observer in observers.iter().filter(|o| sink == Sink::Resource || !o.resource_only) {
        let fragment = (observer.observe)(&input).unwrap_or_else(|hold| {
            errors.extend(hold.errors.iter().map(|error| one_line(error)));
            Config::merged([previous, &hold.fallback].into_iter())
        });
        if let Some(reason) = observer.change_event {
            notices.extend(observer.paths.iter().filter_map(|path| {
                let value = fragment.get(path).filter(|new| previous.get(path) != Some(new))?;
                let message = format!("{path} changed to {value}");
                Some(Notice { warning: false, reason, message })
            }));
        }
        fragments.push(fragment.only(observer.paths));
    }

    let config = Config::merged(fragments.iter());
    // The order matters only if two observers disagree about a path.
    if config != Config::merged(fragments.iter().rev()) {
        errors.push("non-deterministic config observation detected".into());
    }
    errors.sort();
    // Observers that share a broken source report it alike.
    errors.dedup();
    notices.extend(input.notices.into_inner());
    Observation { config, errors, notices }
}

/// An error may quote any text of a source, and has to fit into an annotation.
fn one_line(error: &str) -> String {
    error[..error.floor_char_boundary(LONGEST_ERROR)].replace('\n', " ")
}

#[cfg(test)]
mod tests;
