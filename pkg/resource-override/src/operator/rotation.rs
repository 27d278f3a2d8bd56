//! Decides the next step for the serving certificate. Each step is one write, and follows from
//! what is stored, so a crash at any point only prolongs a wait.
//!
//! 1. A successor is stored in a second Secret. Its CA joins the webhook's `caBundle`.
//! 2. Once API servers have had time to see that, it is copied to the Secret that is served.
//! 3. Once webhooks have had time to load that, the old CA is dropped.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use crate::certificate::{Identity, Material, first_certificates};

const TRUST_DELAY: Duration = Duration::from_secs(5);
const RETIREMENT_DELAY: Duration = Duration::from_secs(600);
/// The bundle holds more than one former CA only while rotations follow each other quickly.
const MAX_FORMER_AUTHORITIES: usize = 3;

pub(super) struct Rotation<'a> {
    pub(super) host: &'a str,
    pub(super) lifetime: Duration,
    pub(super) now: Timestamp,
    pub(super) serving: Option<&'a Material>,
    pub(super) successor: Option<&'a Material>,
    /// The webhook configuration's `caBundle`, if it is registered.
    pub(super) registered: Option<&'a [u8]>,
    /// For how long `serving` and `registered` have been seen as they are.
    pub(super) unchanged_for: Duration,
}

pub(super) enum RotationStep {
    Serve(Material),
    Announce(Material),
    DropSuccessor,
    Wait(RotationWait),
}

pub(super) struct RotationWait {
    /// What the webhook configuration must trust meanwhile.
    pub(super) bundle: Vec<u8>,
    pub(super) next_step_in: Duration,
    pub(super) rotate_at: Option<Timestamp>,
}

impl Rotation<'_> {
    pub(super) fn next_step(&self) -> Result<RotationStep> {
        let identity = self.serving.and_then(|material| material.load().ok());
        let serving = self.serving.zip(identity.as_ref());
        let rotate_at = identity.as_ref().map(|identity| self.rotate_at(identity));
        let wait = |bundle: &[u8], next_step_in| {
            RotationStep::Wait(RotationWait { bundle: bundle.into(), next_step_in, rotate_at })
        };

        // A certificate is replaced at once if no API server calls the webhook, or none accepts it.
        let is_useless =
            identity.as_ref().is_some_and(|identity| !identity.is_good(self.host, self.now));
        let is_due = identity
            .as_ref()
            .is_none_or(|it| it.lifetime != self.lifetime || self.rotate_at(it) <= self.now);
        if is_useless || is_due && self.registered.is_none() {
            return Ok(RotationStep::Serve(Material::issue(self.host, self.now, self.lifetime)?));
        }

        if let Some(successor) = self.successor {
            let is_sound =
                successor.load().is_ok_and(|identity| identity.is_good(self.host, self.now));
            if !is_due || !is_sound || Some(successor) == self.serving {
                return Ok(RotationStep::DropSuccessor);
            }
            return Ok(
                match self.remaining(&successor.bundle, TRUST_DELAY.min(self.lifetime / 12)) {
                    Duration::ZERO => RotationStep::Serve(successor.clone()),
                    remaining => wait(&successor.bundle, remaining),
                },
            );
        }

        let Some((serving, identity)) = (if is_due { None } else { serving }) else {
            // Webhooks keep serving a certificate whose Secret is lost: its CA is in the caBundle.
            let trusted = serving
                .map(|(material, _)| &*material.bundle)
                .or(self.registered)
                .unwrap_or_default();
            let mut successor = Material::issue(self.host, self.now, self.lifetime)?;
            successor.bundle.extend(first_certificates(trusted, MAX_FORMER_AUTHORITIES));
            return Ok(RotationStep::Announce(successor));
        };

        let until_due = self.now.duration_until(self.rotate_at(identity)).unsigned_abs();
        let own_authority = first_certificates(&serving.bundle, 1);
        if own_authority == serving.bundle {
            return Ok(wait(&serving.bundle, until_due));
        }
        Ok(match self.remaining(&serving.bundle, RETIREMENT_DELAY.min(self.lifetime / 3)) {
            Duration::ZERO => {
                RotationStep::Serve(Material { bundle: own_authority, ..serving.clone() })
            }
            remaining => wait(&serving.bundle, remaining.min(until_due)),
        })
    }

    fn rotate_at(&self, identity: &Identity) -> Timestamp {
        identity
            .expiry
            .checked_sub(Duration::from_secs(identity.lifetime.as_secs() / 3))
            .unwrap_or(Timestamp::MIN)
    }

    /// What is left of a delay that starts when `bundle` is the registered one.
    fn remaining(&self, bundle: &[u8], delay: Duration) -> Duration {
        let has_started = self.registered.is_none_or(|registered| registered == bundle);
        if has_started { delay.saturating_sub(self.unchanged_for) } else { delay }
    }
}

#[cfg(test)]
mod tests;
