//! `machinist render`.

use anyhow::ensure;

use crate::finding::Report;
use crate::input::Files;
use crate::pools::Pools;
use crate::target::Target;
use crate::terminal::Format;

/// Prints the MachineConfig that the controller would render from these files.
#[derive(Debug, Clone)]
pub struct Render {
    pub files: Files,
    pub pool: String,
    pub base_image: Option<String>,
    pub format: Format,
    /// Whether a warning fails the command.
    pub strict: bool,
}

impl Render {
    pub fn run(&self) -> anyhow::Result<()> {
        let mut report = Report::default();
        let pools = Pools::new(self.files.load(&mut report), &mut report);
        let target = Target::render(&pools, &self.pool, self.base_image.as_deref(), &mut report);
        pools.warn_of_others(&self.pool, &mut report);
        let has_warnings = !report.warnings.is_empty();
        let target = report.finish(target)?;
        ensure!(!(self.strict && has_warnings), "--strict allows no warning");
        self.format.print(&target.rendered, false).map(drop)
    }
}
