//! From what one sync has read to what it writes and reports. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::keys::OBSERVED_PATHS;
use machinist_api::observer::{ConfigMapFile, ConfigObserver, ObservedValue, WorkloadKind};
use serde_json::{Map, Value};

use super::checksum_key::ChecksumKey;
use super::claims::{Claims, name_of, owner_id};
use super::json_path::JsonPath;
use super::obstacle::{Obstacle, Reason};
use super::reference::Reference;
use crate::engine::{
    self, Config, ConfigMap, Document, Format, Hold, Observer, Plan, Workload, checksum, path,
};

/// The sources that could be read, by the names that the spec gives them.
pub(super) type Sources = BTreeMap<String, (Reference, Value)>;

/// The objects that the observer's ServiceAccount could read.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) sources: Sources,
    pub(super) config_map: Option<ConfigMap>,
    pub(super) workloads: Vec<(WorkloadKind, Workload)>,
}

/// `peers` are the observers of the same ConfigMap. `key` is needed for `rollOn`.
pub(super) fn decide(
    observer: &ConfigObserver,
    snapshot: &Snapshot,
    peers: &[Arc<ConfigObserver>],
    key: Option<&ChecksumKey>,
) -> (Plan, Vec<Obstacle>) {
    let (mut plan, mut obstacles, mut checksums) = (Plan::default(), Vec::new(), Vec::new());
    let mut is_complete = observer.spec.roll_on.iter().all(|it| snapshot.sources.contains_key(it));
    if let Some(file) = &observer.spec.config_map {
        // New pods might not start without their file, so nothing rolls while it is missing or broken.
        let Some(config_map) = &snapshot.config_map else { return (plan, obstacles) };
        let sink = FileSink { observer, file, config_map, peers };
        let reference = Reference::config_map(file);
        match sink.update(&snapshot.sources, &mut plan, &mut obstacles) {
            Ok(Updated { checksum, lacks_values }) => {
                checksums.push((reference.checksum_annotation(Some(&file.key)), checksum));
                is_complete &= !lacks_values;
            }
            Err(cause) => {
                let message = format!("{reference}: {}: {cause}", file.key);
                obstacles.push(Obstacle::new(Reason::InvalidDocument, message));
                return (plan, obstacles);
            }
        }
    }
    // A source that could not be read is left out, so the workloads keep its last checksum.
    let namespace = observer.namespace().unwrap_or_default();
    checksums.extend(observer.spec.roll_on.iter().filter_map(|name| {
        let (source, object) = snapshot.sources.get(name)?;
        Some((source.checksum_annotation(None), key?.checksum(&namespace, source, object)))
    }));
    for (kind, workload) in &snapshot.workloads {
        // A first roll waits for all of its inputs, or its pods would start without them.
        if is_complete || checksums.iter().any(|(name, _)| workload.has_checksum(name)) {
            plan.roll(*kind, workload, &checksums);
        }
    }
    (plan, obstacles)
}

struct FileSink<'a> {
    observer: &'a ConfigObserver,
    file: &'a ConfigMapFile,
    config_map: &'a ConfigMap,
    peers: &'a [Arc<ConfigObserver>],
}

/// The file after its write.
struct Updated {
    checksum: String,
    lacks_values: bool,
}

impl FileSink<'_> {
    /// Plans the ConfigMap's write.
    fn update(
        &self,
        sources: &Sources,
        plan: &mut Plan,
        obstacles: &mut Vec<Obstacle>,
    ) -> Result<Updated, String> {
        let (owner, key) = (owner_id(self.observer), self.file.key.as_str());
        let old_text = self.config_map.text(key);
        let document = Document::parse(old_text, Format::of(key, old_text))?;

        let mut claims = Claims::of(self.config_map, key);
        let released = claims.release(&owner);
        let mut owned: Vec<&str> = released.iter().map(String::as_str).collect();
        let foreign = document.config.replaced(&owned, &Config::default());
        let mut fields = Vec::new();
        for value in &self.observer.spec.values {
            let field = Field { value, paths: [&value.path] };
            let checked = self.check(&value.path, &claims, &foreign).map_err(Hold::from);
            match checked.and_then(|()| field.check_replacement(sources, &claims, &foreign)) {
                Ok(()) => {
                    claims.claim(&value.path, &owner);
                    fields.push(field);
                }
                Err(hold) => obstacles.extend(hold.errors),
            }
        }
        let observation = engine::observe(&fields, sources, &document.config);
        obstacles.extend(observation.errors);

        // A path that has no value yet may be the new name of a former one, so none is removed.
        let lacks_value = |value: &ObservedValue| observation.config.get(&value.path).is_none();
        let lacks_values = self.observer.spec.values.iter().any(lacks_value);
        if lacks_values {
            let is_dropped = |old: &mut &str| claims.overlapping(old).next().is_none();
            let dropped: Vec<_> = owned.extract_if(.., is_dropped).collect();
            dropped.into_iter().for_each(|path| claims.claim(path, &owner));
        }
        owned.extend(fields.iter().flat_map(|field| field.paths));

        let new_text = document.text_with(&owned, &observation.config)?;
        let claims = claims.into_annotation();
        plan.write(
            self.config_map,
            (key, new_text.as_deref()),
            (OBSERVED_PATHS, claims.as_deref()),
        );
        Ok(Updated { checksum: checksum(new_text.as_deref().unwrap_or(old_text)), lacks_values })
    }

    /// Whether the observer may own `path`. `foreign` is the part of the file that it does not own.
    fn check(&self, path: &str, claims: &Claims, foreign: &Config) -> Result<(), Obstacle> {
        let refuse = |reason, cause: String| Obstacle::new(reason, format!("path {path} {cause}"));
        path::validate(path).map_err(|cause| refuse(Reason::InvalidPath, cause))?;
        let name = self.observer.name_any();
        for (claimed, owner) in claims.overlapping(path) {
            if *owner == owner_id(self.observer) {
                return Err(refuse(Reason::InvalidPath, format!("overlaps path {claimed}")));
            }
            // A restore from a backup changes UIDs, so here the name counts.
            let owner = name_of(owner);
            if owner != name && self.is_still_declared(claimed, owner) {
                let cause = format!(
                    "of ConfigObserver {name} is not written: ConfigObserver {owner} owns {claimed}"
                );
                return Err(refuse(Reason::PathConflict, cause));
            }
        }
        if foreign.blocks(path) {
            let cause = format!("leads through a value of {} that is not a mapping", self.file.key);
            return Err(refuse(Reason::InvalidPath, cause));
        }
        Ok(())
    }

    fn is_still_declared(&self, path: &str, owner: &str) -> bool {
        self.peers.iter().any(|peer| {
            peer.metadata.name.as_deref() == Some(owner)
                && peer.spec.config_map.as_ref() == Some(self.file)
                && peer.spec.values.iter().any(|value| value.path == path)
        })
    }
}

/// The observer that one entry of `spec.values` declares.
struct Field<'a> {
    value: &'a ObservedValue,
    paths: [&'a str; 1],
}

impl Field<'_> {
    /// Refuses to put a scalar or a list in the place of a mapping of the user's, as `database`
    /// would if it were a slip for `database.host`.
    fn check_replacement(
        &self,
        sources: &Sources,
        claims: &Claims,
        foreign: &Config,
    ) -> Result<(), Hold<Obstacle>> {
        let path = &self.value.path;
        // Any claim that still overlaps is one that its observer has given up.
        let given_up: Vec<_> = claims.overlapping(path).map(|(path, _)| path.as_str()).collect();
        let users = foreign.only(&self.paths).replaced(&given_up, &Config::default());
        if users.get(path).and_then(Value::as_object).is_none_or(Map::is_empty)
            || self.observe(sources)?.get(path).is_some_and(Value::is_object)
        {
            return Ok(());
        }
        let message = format!("path {path} holds a mapping, which only a mapping may replace");
        Err(Obstacle::new(Reason::InvalidPath, message).into())
    }
}

impl Observer<Sources> for Field<'_> {
    type Error = Obstacle;

    fn paths(&self) -> &[&str] {
        &self.paths
    }

    fn observe(&self, sources: &Sources) -> Result<Config, Hold<Obstacle>> {
        let ObservedValue { path, from, json_path } = self.value;
        let refuse = |reason, cause: String| {
            Hold::from(Obstacle::new(reason, format!("path {path}: jsonPath {json_path}{cause}")))
        };
        let query = JsonPath::parse(json_path)
            .map_err(|cause| refuse(Reason::InvalidPath, format!(": {cause}")))?;
        // The reader has already reported a source that is not here.
        let (source, object) = sources.get(from).ok_or_else(Hold::<Obstacle>::default)?;
        // The CRD refuses this too. Even a Secret's metadata can hold its values.
        if source.is_secret() {
            return Err(refuse(Reason::InvalidSource, ": nothing of a Secret is copied".into()));
        }
        let value = query
            .select(object)
            .map_err(|it| refuse(it.reason, format!(" of {source} {}", it.message)))?;
        Ok(Config::default().with(path, value))
    }
}

#[cfg(test)]
mod tests;
