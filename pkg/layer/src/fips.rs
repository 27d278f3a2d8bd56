//! `fips: true`. The layer adds `fips=1` to the kernel arguments, but only the foundation can
//! restrict its libraries to approved algorithms.

use crate::install::{self, Lookup, UnitName};
use crate::tree::Tree;
use crate::{Inputs, LayerError, StepResult, about, enablement, kargs};

const POLICY: &str = "/etc/crypto-policies/config";
/// Newer Fedora and RHEL releases select the FIPS policy with this unit when they see `fips=1`.
const POLICY_UNIT: &str = "fips-crypto-policy-overlay.service";

/// Refuses an image whose hosts would claim FIPS mode without being in it.
pub(super) fn check(tree: &mut Tree, inputs: &Inputs) -> Result<(), LayerError> {
    if inputs.spec["fips"] != true || !tree.has_whole_foundation() {
        return Ok(());
    }
    let is_ready = match has_fips_policy(tree).map_err(about("field", "fips"))? {
        Some(is_ready) => is_ready,
        None => kargs::base_has(tree, inputs.architecture, "fips=1")?,
    };
    if is_ready {
        return Ok(());
    }
    Err(about("field", "fips")(format!(
        "the base is not prepared for FIPS mode. Use a base whose {POLICY} selects FIPS, or run \
         `update-crypto-policies --no-reload --set FIPS` in a Containerfile. A FIPS base without \
         crypto-policies must set fips=1 in its own /usr/lib/bootc/kargs.d"
    )))
}

/// Whether the image selects the FIPS crypto policy. `None` if it does not use crypto-policies.
fn has_fips_policy(tree: &mut Tree) -> StepResult<Option<bool>> {
    let unit = UnitName::parse(POLICY_UNIT)?;
    if matches!(install::find(tree, &unit)?, Lookup::Found(_))
        && enablement::is_linked(tree, &unit)?
    {
        return Ok(Some(true));
    }
    let text = tree.text(POLICY)?;
    let policy =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    // Subpolicies follow a colon, as in FIPS:OSPP.
    Ok(policy
        .and_then(|policy| policy.split(':').next())
        .map(|name| name.eq_ignore_ascii_case("FIPS")))
}
