//! `machinist blame`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::ensure;
use kube::ResourceExt;
use machinist_api::machineconfiguration::{MachineConfig, RENDER_DEGRADED};

use crate::cluster::Connection;
use crate::entries::{Class, Entries, Entry, Subject};
use crate::finding::{Finding, Report};
use crate::input::{Files, Kind, Manifests};
use crate::target::{pool_or_default, report_failure};
use crate::terminal::{BOLD, PLAIN, Page};

const UNIT_FOLDER: &str = "/etc/systemd/system/";

/// Says which MachineConfigs declare a path or a unit, and which of their fields are in force.
#[derive(Debug, Clone)]
pub struct Blame {
    /// A path, or the name of a unit.
    pub subject: String,
    /// The pool's name.
    pub pool: String,
    /// With no paths, the cluster is asked.
    pub files: Files,
    /// The cluster to read.
    pub connection: Connection,
}

/// What one MachineConfig says about the subject.
struct Claim<'a> {
    config: &'a MachineConfig,
    subject: Subject,
    fields: BTreeSet<String>,
}

impl Blame {
    /// Prints a table for each path or unit that matches.
    pub async fn run(&self) -> anyhow::Result<()> {
        let mut report = Report::default();
        let manifests = if self.files.paths.is_empty() {
            Manifests::of_pool(&self.connection.open().await?, &self.pool, &Manifests::default())
                .await?
        } else {
            self.files.load(&mut report)
        };
        let configs = manifests.machine_configs(&mut report);
        let inputs = self.inputs(&manifests, &configs, &mut report);
        let inputs = report.finish(inputs)?;

        let claims = self.claims(&inputs);
        ensure!(
            !claims.is_empty(),
            "no MachineConfig of pool {} declares {}",
            self.pool,
            self.subject
        );
        let mut page = Page::default();
        for (index, claims) in claims.values().enumerate() {
            if index > 0 {
                page.line(PLAIN, "");
            }
            show(&mut page, claims, &manifests);
        }
        page.print().map(drop)
    }

    /// In merge order. An invalid one is only a warning: the others still have an answer.
    fn inputs<'a>(
        &self,
        manifests: &Manifests,
        configs: &'a [MachineConfig],
        report: &mut Report,
    ) -> Option<Vec<&'a MachineConfig>> {
        let pool = pool_or_default(manifests, &self.pool, report)?;
        if pool.condition(RENDER_DEGRADED).is_some_and(|condition| condition.is_true()) {
            report.warnings.push(Finding::new(
                "the pool fails to render, so its current render may differ from this",
            ));
        }
        let inputs = machinist_osconfig::select(&pool, configs)
            .map_err(|problem| report_failure(manifests, &self.pool, problem.into(), report))
            .ok()?;
        let mut invalid = Report::default();
        for failure in inputs.iter().filter_map(|input| machinist_osconfig::validate(input).err()) {
            report_failure(manifests, &self.pool, failure, &mut invalid);
        }
        report.warnings.append(&mut invalid.errors);
        Some(inputs)
    }

    /// By the path or name that they are about, each in merge order.
    fn claims<'a>(&self, inputs: &[&'a MachineConfig]) -> BTreeMap<String, Vec<Claim<'a>>> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for &config in inputs {
            for (subject, entry) in Entries::of(&config.spec)
                .0
                .into_iter()
                .filter(|(subject, _)| self.is_about(subject))
            {
                claims.entry(subject.name.clone()).or_default().push(Claim {
                    config,
                    subject,
                    fields: fields(&entry),
                });
            }
        }
        claims
    }

    fn is_about(&self, subject: &Subject) -> bool {
        let wanted = self.subject.trim_end_matches('/');
        let unit = wanted.strip_prefix(UNIT_FOLDER).unwrap_or(wanted);
        // As with systemctl, a name without a type is a service.
        let is_wanted = |name: &str| name == unit || name.strip_suffix(".service") == Some(unit);
        match subject.class {
            Class::File | Class::Directory | Class::Link => {
                Path::new(&subject.name) == Path::new(wanted)
                    || subject
                        .name
                        .strip_prefix(UNIT_FOLDER)
                        .is_some_and(|name| is_wanted(name) || is_wanted(unit_of(name)))
            }
            Class::Unit | Class::DropIn => {
                is_wanted(&subject.name) || is_wanted(unit_of(&subject.name))
            }
            _ => false,
        }
    }
}

/// `a.service` for `a.service.d/b.conf`.
fn unit_of(name: &str) -> &str {
    name.split_once(".d/").map_or(name, |(unit, _)| unit)
}

/// The top-level fields that an entry sets. Contents without a source replace nothing.
fn fields(entry: &Entry) -> BTreeSet<String> {
    let attributes = entry.attributes.iter().map(|attribute| &attribute.name);
    let names = attributes
        .filter(|name| !name.starts_with("contents.") || *name == "contents.source")
        .chain(entry.bodies.keys());
    names.filter_map(|name| name.split(['.', '[']).next()).map(str::to_owned).collect()
}

/// A row for each claim, the one that counts most first.
fn show(page: &mut Page, claims: &[Claim<'_>], manifests: &Manifests) {
    let Some(last) = claims.last() else { return };
    let mut taken = BTreeSet::new();
    // An entry of another class at the same path inherits nothing.
    let mut is_cut_off = false;
    let rows = claims.iter().rev().map(|claim| {
        is_cut_off |= claim.subject.class != last.subject.class;
        let (supplies, overridden): (Vec<&str>, Vec<&str>) = claim
            .fields
            .iter()
            .map(String::as_str)
            .partition(|&field| !is_cut_off && (taken.insert(field) || field == "append"));
        let list =
            |fields: Vec<&str>| if fields.is_empty() { "-".to_owned() } else { fields.join(", ") };
        let overridden =
            if is_cut_off { format!("the whole {}", claim.subject) } else { list(overridden) };
        [claim.config.name_any(), list(supplies), overridden, source(claim, manifests)]
    });
    page.line(BOLD, last.subject.to_string());
    page.table(["MACHINECONFIG", "SUPPLIES", "OVERRIDDEN", "SOURCE"], rows);
}

/// The file and line of a claim, or its field if it comes from the cluster.
fn source(claim: &Claim<'_>, manifests: &Manifests) -> String {
    let name = &claim.subject.name;
    let name = if claim.subject.class == Class::DropIn { unit_of(name) } else { name };
    let parsed =
        claim.config.spec.config.as_ref().and_then(|raw| machinist_ignition::parse(raw.get()).ok());
    let field = parsed
        .and_then(|parsed| parsed.locate(name))
        .map_or("spec.config".into(), |path| format!("spec.config.{path}"));
    let manifest = manifests.get(Kind::MachineConfig, &claim.config.name_any());
    manifest.and_then(|manifest| manifest.place(&field)).map_or(field, |place| place.to_string())
}
