//! How a pool's record of images follows its changes, its nodes and its users.

use k8s_openapi::jiff::Timestamp;
use machinist_api::node::Target;
use machinist_api::rollout::{BadImage, RolloutRecord};

use crate::fleet::{Fleet, Tag};
use crate::member::is_same;
use crate::pool::Rollout;

/// Keeps the annotation under 100 KB, whatever the messages.
const MAX_BAD_IMAGES: usize = 32;

/// `target` is an image that may now go to the nodes. `retry` is the pool's annotation.
pub(crate) fn next_record(
    fleet: &Fleet,
    rollout: &Rollout,
    target: Option<Target>,
    retry: Option<&str>,
    now: Timestamp,
) -> RolloutRecord {
    let (pool, mut record) = (&rollout.name, rollout.record.clone());
    for rank in fleet.tagged(pool, Tag::Unrecorded) {
        let member = fleet.entry(&rank.name).and_then(|entry| entry.member());
        let Some(failure) = member.and_then(|member| member.unrecorded_failure()) else { continue };
        if record.find_bad(&failure.image).is_none() {
            let (image, cause) = (failure.image.clone(), failure.cause.clone());
            record.bad.insert(0, BadImage { image, node: rank.name.clone(), cause });
        }
    }
    record.bad.truncate(MAX_BAD_IMAGES);

    let count = |tag| fleet.count(pool, tag);
    let updated = count(Tag::Updated);
    if updated > 0 && updated + count(Tag::LeftAlone) == count(Tag::Selected) {
        record.last_good.clone_from(&record.target);
    }
    record.target = target.or(record.target);

    if record.retry.as_deref() != retry {
        record.retry = retry.map(str::to_owned);
        if retry.is_some() {
            let round = record.round.unwrap_or(0).saturating_add(1);
            // Nodes may hold the rounds of a record that has been lost.
            record.round = Some(round.max(now.as_second()));
            let target = record.target.as_ref();
            record.bad.retain(|bad| !target.is_some_and(|target| is_same(target, &bad.image)));
        }
    }
    record
}
