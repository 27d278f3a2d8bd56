//! Decides which images to delete, and why each of the others is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use machinist_image::{Origin, SavedIndex};
use machinist_registry::Digest;

use super::contents::{Contents, Manifest};
use super::tags::{build_of_scratch, is_build_tag};
use super::usage::{Config, Holder, Usage};
use crate::terminal::age;

/// Whose images to prune, and which of them to keep.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules<'a> {
    pub(super) pool: &'a str,
    /// The name of the pool's MachineOSConfig, with which the tags begin.
    pub(super) config: &'a str,
    pub(super) keep: usize,
    pub(super) older_than: Duration,
}

/// One image of the pool, and its fate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Decision {
    pub(super) digest: Digest,
    pub(super) tags: Vec<String>,
    pub(super) verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Delete the image, and the parts that no other index lists.
    Delete {
        parts: Vec<Digest>,
        why: Unused,
    },
    Keep(Reason),
}

/// Why an image goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Unused {
    /// It stopped being current this long ago.
    For(Duration),
    NotInHistory,
    LeftByJob,
    /// A saved index whose foundation no remaining image has.
    IndexOfNoImage,
}

/// Why an image stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    NotOurs,
    Current,
    NoCurrentImage,
    Held(Holder),
    ForeignTag(String),
    /// An index lists it. Gives the index's tag, or else its digest.
    ListedBy(String),
    /// The reason holds for the manifest of one of its architectures.
    Part(Box<Reason>),
    /// This build has not ended.
    Building(String),
    /// It is among this many most recent images.
    Recent(usize),
    /// It stopped being current only this long ago.
    Young(Duration),
    NotInHistory,
    UnknownBuild,
    /// A saved index whose foundation a remaining image has.
    IndexInUse,
}

/// The pool's images, most recently current first, then what its Jobs left, then its saved indexes.
pub(super) fn decide(
    rules: Rules<'_>,
    contents: &Contents,
    usage: &Usage,
    now: Timestamp,
) -> Vec<Decision> {
    let no_config = Config::default();
    let facts =
        Facts::new(rules, contents, usage, usage.configs.get(rules.config).unwrap_or(&no_config));
    let mut images: Vec<_> = (contents.manifests.keys())
        .map(|digest| (digest, facts.origin(digest)))
        .filter(|(digest, origin)| facts.concerns_pool(digest, origin.as_ref()))
        .collect();
    images.sort_by_key(|(digest, origin)| {
        let is_scratch = origin.as_ref().is_some_and(|origin| origin.is_scratch);
        let position = facts.position(digest).unwrap_or(usize::MAX);
        (is_scratch, !facts.is_current(digest), position, facts.tags(digest))
    });

    let mut earlier = 0;
    let mut judge = |digest, origin: Option<Origin>| {
        let origin = origin.ok_or(Reason::NotOurs)?;
        if origin.is_scratch {
            return facts.judge_scratch(digest, &origin, now);
        }
        if facts.is_current(digest) {
            return Err(Reason::Current);
        }
        earlier += 1;
        facts.judge_finished(digest, &origin, earlier, now)
    };
    let decision = |(digest, origin)| Decision {
        verdict: match judge(digest, origin) {
            Ok(why) => Verdict::Delete { parts: facts.own_parts(digest), why },
            Err(reason) => Verdict::Keep(reason),
        },
        tags: facts.tags(digest).iter().map(|tag| (*tag).to_owned()).collect(),
        digest: digest.clone(),
    };
    let mut decisions: Vec<_> = images.into_iter().map(decision).collect();
    decisions.extend(facts.judge_saved_indexes(&decisions));
    decisions
}

#[derive(Clone, Copy)]
enum ImageKind {
    Finished,
    /// What a Job starts from or pushes.
    Scratch,
}

/// The inputs of [`decide`], indexed by digest.
struct Facts<'a> {
    rules: Rules<'a>,
    contents: &'a Contents,
    usage: &'a Usage,
    config: &'a Config,
    tags: BTreeMap<&'a Digest, Vec<&'a str>>,
    /// The indexes that list each manifest.
    parents: BTreeMap<&'a Digest, BTreeSet<&'a Digest>>,
}

impl<'a> Facts<'a> {
    fn new(rules: Rules<'a>, contents: &'a Contents, usage: &'a Usage, config: &'a Config) -> Self {
        let (tags, parents) = Default::default();
        let mut facts = Self { rules, contents, usage, config, tags, parents };
        for (tag, digest) in &contents.tags {
            facts.tags.entry(digest).or_default().push(tag);
        }
        for (index, manifest) in &contents.manifests {
            for part in manifest.parts() {
                facts.parents.entry(part).or_default().insert(index);
            }
        }
        facts
    }

    fn tags(&self, digest: &Digest) -> &[&'a str] {
        self.tags.get(digest).map_or(&[], Vec::as_slice)
    }

    fn parents(&self, digest: &Digest) -> impl Iterator<Item = &'a Digest> {
        self.parents.get(digest).into_iter().flatten().copied()
    }

    /// The parts of an index that the repository still has.
    fn parts(&self, digest: &Digest) -> impl Iterator<Item = &'a Digest> {
        let parts = self.contents.manifests.get(digest).map_or(&[][..], Manifest::parts);
        parts.iter().filter(|part| self.contents.manifests.contains_key(part))
    }

    /// The parts that only this index lists. A shared part is deleted with its last index.
    fn own_parts(&self, digest: &Digest) -> Vec<Digest> {
        self.parts(digest).filter(|part| self.parents(part).count() == 1).cloned().collect()
    }

    fn position(&self, digest: &Digest) -> Option<usize> {
        self.config.history.iter().position(|(known, _)| known == digest)
    }

    /// Checks the history too, since a config that was restored from backup has no status.
    fn is_current(&self, digest: &Digest) -> bool {
        self.config.current.as_ref() == Some(digest) || self.position(digest) == Some(0)
    }

    fn is_our_tag(&self, tag: &str, kind: ImageKind) -> bool {
        let build = match kind {
            ImageKind::Finished => Some(tag),
            ImageKind::Scratch => build_of_scratch(tag),
        };
        build.is_some_and(|build| is_build_tag(self.rules.config, build))
    }

    fn has_our_tag(&self, digest: &Digest) -> bool {
        let mut builds = self.tags(digest).iter().map(|tag| build_of_scratch(tag).unwrap_or(tag));
        builds.any(|build| is_build_tag(self.rules.config, build))
    }

    /// How machinist made the image, if it did so for this pool.
    fn origin(&self, digest: &Digest) -> Option<Origin> {
        let of_pool = |digest| match self.contents.manifests.get(digest)? {
            Manifest::Image(origin) => origin.clone().filter(|origin| match &origin.pool {
                Some(pool) => pool == self.rules.pool,
                None => self.has_our_tag(digest),
            }),
            Manifest::Index { .. } | Manifest::SavedIndex(_) | Manifest::OurSignatures => None,
        };
        let Manifest::Index { is_ours: true, .. } = self.contents.manifests.get(digest)? else {
            return of_pool(digest);
        };
        let parts = self.parts(digest).map(|part| of_pool(part).filter(|it| !it.is_scratch));
        // An interrupted deletion can leave an index without any of its parts.
        let emptied = Origin { pool: None, render: None, is_scratch: false, started: None };
        parts.collect::<Option<Vec<_>>>()?.pop().or(self.has_our_tag(digest).then_some(emptied))
    }

    /// Whether the image is judged on its own. An untagged part of an index is judged with that
    /// index.
    fn concerns_pool(&self, digest: &Digest, origin: Option<&Origin>) -> bool {
        let is_part = self.tags(digest).is_empty() && self.parents(digest).next().is_some();
        !is_part && (origin.is_some() || self.has_our_tag(digest))
    }

    /// What keeps an image, however old it is.
    fn protection(&self, digest: &Digest, kind: ImageKind) -> Option<Reason> {
        let held = |digest| {
            let by_tag = || self.tags(digest).iter().find_map(|tag| self.usage.tags.get(*tag));
            self.usage.digests.get(digest).or_else(by_tag).cloned().map(Reason::Held)
        };
        let listed_by = |index: &Digest| {
            Reason::ListedBy(self.tags(index).first().copied().unwrap_or(index.as_str()).into())
        };
        let foreign_tag = |digest: &Digest, kind| {
            let tag = self.tags(digest).iter().find(|tag| !self.is_our_tag(tag, kind))?;
            Some(Reason::ForeignTag((*tag).into()))
        };
        let is_foreign = |index: &&Digest| {
            self.origin(index).is_none() || foreign_tag(index, ImageKind::Finished).is_some()
        };
        let of_part = |part| {
            let tag = self.tags(part).first().map(|tag| Reason::ForeignTag((*tag).into()));
            let listed = || self.parents(part).find(is_foreign).map(listed_by);
            Some(Reason::Part(Box::new(held(part).or(tag).or_else(listed)?)))
        };
        foreign_tag(digest, kind)
            .or_else(|| held(digest))
            .or_else(|| self.parents(digest).next().map(listed_by))
            .or_else(|| self.parts(digest).find_map(of_part))
    }

    /// Keeps an image while a build of the same render runs. Images are reproducible, so that build
    /// may be about to name this digest.
    fn building(&self, origin: &Origin) -> Option<Reason> {
        let mut builds = self.usage.builds.values().filter(|build| !build.has_ended);
        let build = builds.find(|build| Some(&build.render) == origin.render.as_ref())?;
        Some(Reason::Building(build.name.clone()))
    }

    /// `rank` counts the pool's earlier images from 1.
    fn judge_finished(
        &self,
        digest: &Digest,
        origin: &Origin,
        rank: usize,
        now: Timestamp,
    ) -> Result<Unused, Reason> {
        if let Some(reason) =
            self.protection(digest, ImageKind::Finished).or_else(|| self.building(origin))
        {
            return Err(reason);
        }
        if self.config.current.is_none() && self.config.history.is_empty() {
            return Err(Reason::NoCurrentImage);
        }
        if rank <= self.rules.keep {
            return Err(Reason::Recent(self.rules.keep));
        }
        // An image stopped being current no later than when the next one in the history began.
        let successor = self.position(digest).and_then(|position| position.checked_sub(1));
        match successor.map(|position| since(self.config.history[position].1, now)) {
            Some(age) if age >= self.rules.older_than => Ok(Unused::For(age)),
            Some(age) => Err(Reason::Young(age)),
            None if self.rules.older_than.is_zero() => Ok(Unused::NotInHistory),
            None => Err(Reason::NotInHistory),
        }
    }

    /// A saved index is only a cache, and is deleted with the last image that it serves.
    fn judge_saved_indexes(&self, images: &[Decision]) -> Vec<Decision> {
        let mut remaining: BTreeMap<_, _> = self.contents.layers.iter().collect();
        for Decision { digest, verdict, .. } in images {
            if let Verdict::Delete { parts, .. } = verdict {
                parts.iter().chain([digest]).for_each(|doomed| _ = remaining.remove(doomed));
            }
        }
        let judge = |(digest, manifest): (&Digest, &Manifest)| {
            let Manifest::SavedIndex(index) = manifest else { return None };
            let tags: Vec<_> = self.tags(digest).iter().map(|tag| (*tag).to_owned()).collect();
            let verdict = if let Some(tag) = tags.iter().find(|tag| !SavedIndex::is_tag(tag)) {
                Verdict::Keep(Reason::ForeignTag(tag.clone()))
            } else if remaining.values().any(|layers| index.serves(layers)) {
                Verdict::Keep(Reason::IndexInUse)
            } else {
                Verdict::Delete { parts: Vec::new(), why: Unused::IndexOfNoImage }
            };
            (index.pool == self.rules.pool).then(|| Decision {
                digest: digest.clone(),
                tags,
                verdict,
            })
        };
        self.contents.manifests.iter().filter_map(judge).collect()
    }

    fn judge_scratch(
        &self,
        digest: &Digest,
        origin: &Origin,
        now: Timestamp,
    ) -> Result<Unused, Reason> {
        let builds: Vec<_> = (self.tags(digest).iter())
            .map(|tag| self.usage.builds.get(build_of_scratch(tag)?))
            .collect();
        if let Some(build) = builds.iter().flatten().find(|build| !build.has_ended) {
            return Err(Reason::Building(build.name.clone()));
        }
        if let Some(reason) = self.protection(digest, ImageKind::Scratch) {
            return Err(reason);
        }
        if !builds.is_empty() && builds.iter().all(Option::is_some) {
            return Ok(Unused::LeftByJob);
        }
        if let (true, Some(reason)) = (builds.is_empty(), self.building(origin)) {
            return Err(reason);
        }
        // Its build was superseded and deleted, or it is running in another cluster.
        let started = origin.started.as_deref().and_then(|time| time.parse().ok());
        match started.map_or(Duration::ZERO, |started| since(started, now)) {
            age if age >= self.rules.older_than => Ok(Unused::LeftByJob),
            _ => Err(Reason::UnknownBuild),
        }
    }
}

/// The age of `time`, or zero if it is in the future.
fn since(time: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(time).try_into().unwrap_or_default()
}

fn ago(duration: &Duration) -> String {
    age(duration.as_secs().try_into().unwrap_or(i64::MAX))
}

impl fmt::Display for Unused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::For(age) => write!(f, "last current {} ago", ago(age)),
            Self::NotInHistory => f.write_str("not in the pool's history"),
            Self::LeftByJob => f.write_str("left by a Job"),
            Self::IndexOfNoImage => f.write_str("a saved index that serves no image"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOurs => f.write_str("machinist did not make it for this pool"),
            Self::Current => f.write_str("the current image"),
            Self::NoCurrentImage => f.write_str("the pool has no current image yet"),
            Self::Held(Holder { object, marks: true }) => {
                write!(f, "{object} marks it with machinist/keep-image")
            }
            Self::Held(Holder { object, .. }) => write!(f, "{object} names it"),
            Self::ForeignTag(tag) => write!(f, "it has the tag {tag}"),
            Self::ListedBy(index) => write!(f, "the index {index} lists it"),
            Self::Part(reason) => write!(f, "for one architecture, {reason}"),
            Self::Building(build) => write!(f, "MachineOSBuild {build} has not ended"),
            Self::Recent(keep) => write!(f, "within --keep {keep}"),
            Self::Young(age) => write!(f, "last current {} ago, within --older-than", ago(age)),
            Self::NotInHistory => {
                f.write_str("not in the pool's history, so perhaps another cluster's")
            }
            Self::IndexInUse => f.write_str("a saved index that serves an image"),
            Self::UnknownBuild => f.write_str("its Job may be running in another cluster"),
        }
    }
}

#[cfg(test)]
mod tests;
