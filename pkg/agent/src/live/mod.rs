//! Changes that take effect on the running host. The updater does all the staging.

use machinist_api::node::{HostImage, Plan, Target};
use machinist_api::rollout::LiveRule;

use crate::bootc::Deployments;
use crate::failure::Failure;
use crate::host::Host;

/// The image whose changes are in effect, unless that is the booted one.
pub(crate) fn applied(_host: &Host, _deployments: &Deployments) -> Option<HostImage> {
    None
}

/// Leaves all of an interrupted change in effect, or none of it. It also follows a
/// [`before_reboot`] that no reboot followed.
pub(crate) async fn recover(_host: &Host, _deployments: &Deployments) -> Result<(), Failure> {
    Ok(())
}

/// Whether the host can reach `target` without a reboot. This may be dropped at any `await`.
pub(crate) async fn plan(
    _host: &Host,
    _deployments: &Deployments,
    _target: &Target,
    _rules: &[LiveRule],
) -> Plan {
    Plan { is_live: false, message: "this agent applies no change live".into() }
}

/// Puts `target` in effect, or changes nothing. The target may be the booted image.
pub(crate) async fn apply(
    _host: &Host,
    _deployments: &Deployments,
    _target: &Target,
    _rules: &[LiveRule],
) -> Result<(), Failure> {
    Err(Failure::new("NotLive", "this agent applies no change live"))
}

/// Runs just before the agent reboots the host.
pub(crate) async fn before_reboot(_host: &Host, _deployments: &Deployments) -> Result<(), Failure> {
    Ok(())
}
