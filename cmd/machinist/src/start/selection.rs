//! `--controllers`, read as kube-controller-manager reads it.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Name {
    Render,
    Build,
    Rollout,
    ResourceOverride,
    /// The alias is the Go observer's name for it.
    #[value(alias = "openshift-controller-manager")]
    ConfigObserver,
}

#[derive(Clone, Copy)]
pub(crate) enum Term {
    All,
    Enable(Name),
    Disable(Name),
}

pub(crate) fn parse(text: &str) -> Result<Term, String> {
    let name = |name: &str| {
        Name::from_str(name, false).map_err(|_| {
            "the controllers are render, build, rollout, resource-override and config-observer"
                .to_owned()
        })
    };
    match text.trim() {
        "*" => Ok(Term::All),
        text => text
            .strip_prefix('-')
            .map_or_else(|| name(text).map(Term::Enable), |text| name(text).map(Term::Disable)),
    }
}

/// The first term that names a controller decides; failing that, `*` does. `*` never selects
/// rollout, which reboots machines.
pub(crate) fn enabled(terms: &[Term]) -> Vec<Name> {
    let is_enabled = |name: &Name| {
        let verdict = terms.iter().find_map(|term| match term {
            Term::Enable(named) if named == name => Some(true),
            Term::Disable(named) if named == name => Some(false),
            _ => None,
        });
        let has_star = terms.iter().any(|term| matches!(term, Term::All));
        verdict.unwrap_or(has_star && *name != Name::Rollout)
    };
    Name::value_variants().iter().copied().filter(is_enabled).collect()
}

#[cfg(test)]
mod tests {
    use super::Name::*;
    use super::*;

    #[test]
    fn selects_as_kube_controller_manager_does() {
        for (flag, expected) in [
            ("*", vec![Render, Build, ResourceOverride, ConfigObserver]),
            ("*,rollout", vec![Render, Build, Rollout, ResourceOverride, ConfigObserver]),
            ("build, render", vec![Render, Build]),
            ("*,-build", vec![Render, ResourceOverride, ConfigObserver]),
            ("-build,*,build", vec![Render, ResourceOverride, ConfigObserver]),
            ("openshift-controller-manager", vec![ConfigObserver]),
            ("-build", vec![]),
        ] {
            let terms: Vec<Term> = flag.split(',').map(|term| parse(term).unwrap()).collect();
            assert_eq!(enabled(&terms), expected, "{flag}");
        }
        assert!(parse("builder").is_err_and(|error| error.contains("render, build")));
    }
}
