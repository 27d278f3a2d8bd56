//! The form of the built-in observers, and the errors and events that their results give. No I/O.

use crate::engine::{self, Config, Observer};
use crate::openshift::sources::Sources;

const LONGEST_ERROR: usize = 1024;

pub(crate) type Hold = engine::Hold<String>;

/// Where an observed config is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sink {
    ConfigMap,
    Resource,
}

pub(crate) struct BuiltIn {
    paths: &'static [&'static str],
    observe: fn(&Input) -> Result<Config, Hold>,
    resource_only: bool,
    change_event: Option<&'static str>,
}

impl BuiltIn {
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

impl Observer<Input<'_>> for BuiltIn {
    type Error = String;

    fn paths(&self) -> &[&str] {
        self.paths
    }

    fn observe(&self, input: &Input<'_>) -> Result<Config, Hold> {
        (self.observe)(input)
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

/// An event to record if the observation is written.
#[derive(Debug, PartialEq)]
pub(crate) struct Notice {
    pub(crate) warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

#[derive(Debug)]
pub(crate) struct SinkObservation {
    pub(crate) config: Config,
    /// Sorted, each on one line.
    pub(crate) errors: Vec<String>,
    pub(crate) notices: Vec<Notice>,
}

/// Derives a sink's config. Whatever no observer returns or holds is dropped.
pub(crate) fn observe(
    observers: &[BuiltIn],
    sink: Sink,
    sources: &Sources,
    previous: &Config,
) -> SinkObservation {
    let input = Input { sources, sink, notices: Default::default() };
    let observers = observers.iter().filter(|it| sink == Sink::Resource || !it.resource_only);
    let engine::Observation { config, errors, has_disagreement } =
        engine::observe(observers.clone(), &input, previous);

    let mut errors: Vec<_> = errors.iter().map(|error| one_line(error)).collect();
    if has_disagreement {
        errors.push("non-deterministic config observation detected".into());
    }
    errors.sort_unstable();
    // Observers that share a broken source report it alike.
    errors.dedup();

    let mut notices = Vec::new();
    for observer in observers {
        let Some(reason) = observer.change_event else { continue };
        notices.extend(observer.paths.iter().filter_map(|path| {
            let value = config.get(path).filter(|new| previous.get(path) != Some(new))?;
            Some(Notice { warning: false, reason, message: format!("{path} changed to {value}") })
        }));
    }
    notices.extend(input.notices.into_inner());
    SinkObservation { config, errors, notices }
}

/// An error may quote any text of a source, and has to fit into an annotation.
fn one_line(error: &str) -> String {
    error[..error.floor_char_boundary(LONGEST_ERROR)].replace('\n', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETS_A: BuiltIn = BuiltIn::new(&["a"], |_| Ok(Config::default().with("a", "new")));

    fn run(observers: &[BuiltIn], previous: &Config) -> SinkObservation {
        observe(observers, Sink::Resource, &Sources::default(), previous)
    }

    #[test]
    fn errors_are_sorted_lines_and_include_a_disagreement() {
        let rival = BuiltIn::new(&["a"], |_| Ok(Config::default().with("a", "other")));
        let fails = BuiltIn::new(&["b"], |_| Err("b is\nbroken".to_owned().into()));
        let errors = run(&[SETS_A, rival, fails], &Config::default()).errors;
        assert_eq!(errors, ["b is broken", "non-deterministic config observation detected"]);
    }

    #[test]
    fn only_a_change_is_announced() {
        let notices = |previous| run(&[SETS_A.announced_as("Changed")], &previous).notices;
        let message = r#"a changed to "new""#.into();
        let expected = [Notice { warning: false, reason: "Changed", message }];
        assert_eq!(notices(Config::default()), expected);
        assert_eq!(notices(Config::default().with("a", "new")), []);
    }
}
