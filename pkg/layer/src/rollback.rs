//! The rollback timer. It does nothing on a host until the agent arms it.

use std::path::Path;

use crate::delivery::{want, write_programs};
use crate::tree::Tree;
use crate::{LayerError, about};

const SCRIPT: (&str, u32, &str) = ("rollback", 0o755, include_str!("../host/rollback"));
const UNIT: (&str, &str) =
    ("machinist-rollback.service", include_str!("../host/machinist-rollback.service"));

pub(crate) fn write(tree: &mut Tree) -> Result<(), LayerError> {
    // Other bases are never installed with bootc.
    if tree.below(Path::new("/sysroot")).is_none() {
        return Ok(());
    }
    // A kernel argument can send a boot straight to emergency mode.
    write_programs(tree, &[SCRIPT], &[UNIT])
        .and_then(|()| want(tree, "emergency.target", UNIT.0))
        .map_err(about("unit", UNIT.0))
}
