//! Who may be disrupted.
//!
//! All grants of a cluster are in one object, which is written with its resourceVersion. So neither
//! a stale cache nor a second leader can give the same slot twice. A grant stays there until both
//! of its node's objects show that it is over, since those two writes make any late one fail.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A grant that has waited longer was decided on a cluster that may have changed since.
const VALID_MILLISECONDS: i64 = 60_000;

/// By the node's name.
pub(crate) type Ledger = BTreeMap<String, Grant>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Grant {
    /// The slot's ID, which is the time of the grant in milliseconds unless clocks disagree.
    pub(crate) id: i64,
    /// The first digits of the target's digest.
    pub(crate) image: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_live: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_canary: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_alone: bool,
}

impl Grant {
    pub(crate) fn is_for(&self, image: &str, is_live: bool, now: Timestamp) -> bool {
        self.image == image
            && self.is_live == is_live
            && now.as_millisecond().saturating_sub(self.id) <= VALID_MILLISECONDS
    }
}
