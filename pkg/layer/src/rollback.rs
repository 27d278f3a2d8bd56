//! The rollback timer. It does nothing on a host until the agent arms it.

use std::path::Path;

use crate::contents::Contents;
use crate::tree::Tree;
use crate::{LayerError, StepResult, about};

const UNIT: &str = "machinist-rollback.service";
const UNIT_DIRECTORY: &str = "/usr/lib/systemd/system";

pub(crate) fn write(tree: &mut Tree) -> Result<(), LayerError> {
    // Other bases are never installed with bootc.
    if tree.below(Path::new("/sysroot")).is_none() {
        return Ok(());
    }
    write_files(tree).map_err(about("unit", UNIT))
}

fn write_files(tree: &mut Tree) -> StepResult {
    let script = Contents::of(include_str!("../host/rollback"));
    tree.write("/usr/libexec/machinist/rollback", 0o755, script)?;
    let unit = Contents::of(include_str!("../host/machinist-rollback.service"));
    tree.write(format!("{UNIT_DIRECTORY}/{UNIT}"), 0o644, unit)?;
    // A kernel argument can send a boot straight to emergency mode.
    for target in ["sysinit", "emergency"] {
        let link = tree.reserve(format!("{UNIT_DIRECTORY}/{target}.target.wants/{UNIT}"))?;
        tree.link(&link, &Path::new("..").join(UNIT))?;
    }
    Ok(())
}
