//! Which pools a command's input describes, and which MachineConfigs each of them takes.

use std::collections::BTreeSet;

use kube::ResourceExt;
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool, ROLE_LABEL};
use machinist_api::os_build::MachineOSConfig;
use machinist_osconfig::is_render;

use crate::finding::{Finding, Report};
use crate::input::{Kind, Manifests};
use crate::target::{placed, pool_or_default};
use crate::terminal;

/// OpenShift makes these pools itself, so files often use their roles without defining them.
const USUAL_POOLS: [&str; 2] = ["master", "worker"];

/// A command's objects, with the MachineConfigs decoded once for all pools.
pub(crate) struct Pools {
    pub(crate) manifests: Manifests,
    pub(crate) configs: Vec<MachineConfig>,
}

impl Pools {
    pub(crate) fn new(manifests: Manifests, report: &mut Report) -> Self {
        Self { configs: manifests.machine_configs(report), manifests }
    }

    /// The MachineConfigs that `pool` selects, in merge order.
    pub(crate) fn inputs(&self, pool: &MachineConfigPool) -> Vec<&MachineConfig> {
        machinist_osconfig::select(pool, &self.configs).unwrap_or_default()
    }

    /// The names of the MachineConfigPools.
    pub(crate) fn defined(&self) -> BTreeSet<String> {
        self.manifests.names(Kind::Pool).map(str::to_owned).collect()
    }

    /// The pools that the files define or refer to. `given` are those that the user named.
    pub(crate) fn names(&self, given: &[String]) -> BTreeSet<String> {
        let defined = self.defined();
        let mut names = defined.clone();
        names.extend(given.iter().cloned());
        names.extend(self.manifests.names(Kind::Policy).map(str::to_owned));
        names.extend(self.manifests.all(Kind::OsConfig).filter_map(|manifest| {
            let config: MachineOSConfig = manifest.decode(&mut Report::default())?;
            Some(config.spec.machine_config_pool.name)
        }));
        let defines_usual = USUAL_POOLS.iter().any(|name| defined.contains(*name));
        let is_pool = |role: &&String| {
            if USUAL_POOLS.contains(&role.as_str()) {
                !defines_usual
            } else {
                defined.is_empty() && !role.is_empty() && meant_pool(role, &names).is_none()
            }
        };
        let roles = self.sources().filter_map(|config| config.labels().get(ROLE_LABEL));
        let implied: Vec<_> =
            BTreeSet::from_iter(roles).into_iter().filter(is_pool).cloned().collect();
        names.extend(implied);
        names
    }

    pub(crate) fn has_role(&self, role: &str) -> bool {
        self.sources().any(|config| config.labels().get(ROLE_LABEL).is_some_and(|it| it == role))
    }

    /// The MachineConfigs that are not renders.
    fn sources(&self) -> impl Iterator<Item = &MachineConfig> {
        self.configs.iter().filter(|config| !is_render(&config.metadata))
    }

    /// The MachineConfigs that none of these pools selects.
    fn outside<'a>(&self, pools: impl IntoIterator<Item = &'a String>) -> Vec<&MachineConfig> {
        let quiet = &mut Report::default();
        let selectors = pools.into_iter().map(|name| {
            machinist_osconfig::selector(&pool_or_default(&self.manifests, name, quiet)?).ok()
        });
        // A pool whose selector is broken has its own error, and might have selected any of them.
        let Some(selectors) = selectors.collect::<Option<Vec<_>>>() else { return Vec::new() };
        let is_selected = |config: &MachineConfig| {
            selectors.iter().any(|selector| machinist_osconfig::selects(selector, &config.metadata))
        };
        self.sources().filter(|config| !is_selected(config)).collect()
    }

    /// Warns of each MachineConfig that no pool takes, and returns those.
    pub(crate) fn warn_of_unselected(
        &self,
        given: &[String],
        report: &mut Report,
    ) -> Vec<&MachineConfig> {
        let names = self.names(given);
        let unselected = self.outside(&names);
        for config in &unselected {
            let (field, cause) = match config.labels().get(ROLE_LABEL) {
                Some(role) => {
                    let advice = match meant_pool(role, &names) {
                        Some(meant) => format!("did you mean {meant}?"),
                        None => "add its MachineConfigPool to the files".to_owned(),
                    };
                    let cause = format!("no pool selects the role {role:?}; {advice}");
                    (format!("metadata.labels.{ROLE_LABEL}"), cause)
                }
                None if config.labels().is_empty() => {
                    ("metadata.labels".into(), "there are none, so no pool takes it".into())
                }
                None => (
                    "metadata.labels".into(),
                    format!("no pool selects these labels, and {ROLE_LABEL} is not among them"),
                ),
            };
            let manifest = self.manifests.get(Kind::MachineConfig, &config.name_any());
            report.warnings.extend(manifest.map(|manifest| manifest.finding(&field, cause)));
        }
        unselected
    }

    /// The MachineConfigs that `pool` leaves out cannot fail its render, but may be mistakes.
    pub(crate) fn warn_of_others(&self, pool: &str, report: &mut Report) {
        let given = [pool.to_owned()];
        self.warn_of_unselected(&given, report);
        let others = self.outside(&given);
        for error in others.iter().filter_map(|config| machinist_osconfig::validate(config).err()) {
            report.warnings.extend(placed(&self.manifests, pool, error.errors).map(|finding| {
                Finding { cause: format!("{} (not in pool {pool})", finding.cause), ..finding }
            }));
        }
        // Custom pools often take the worker role as well, which would give another name.
        let is_worker = |config: &&MachineConfig| {
            config.labels().get(ROLE_LABEL).is_some_and(|r| r == "worker")
        };
        if others.iter().any(is_worker)
            && others.len() < self.sources().count()
            && pool != "master"
            && self.manifests.get(Kind::Pool, pool).is_none()
        {
            terminal::note(format!(
                "the files have no MachineConfigPool {pool}, so it takes the role {pool} and not worker"
            ));
        }
    }
}

fn meant_pool<'a>(role: &str, pools: &'a BTreeSet<String>) -> Option<&'a str> {
    let names = pools.iter().map(String::as_str).chain(USUAL_POOLS);
    machinist_ignition::nearest(role, names.filter(|name| *name != role))
}
