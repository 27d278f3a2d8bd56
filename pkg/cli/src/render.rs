//! `machinist render`.

use crate::check::{check_image, check_objects};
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
    pub async fn run(&self) -> anyhow::Result<()> {
        let mut report = Report { is_strict: self.strict, ..Report::default() };
        let pools = Pools::new(self.files.load(&mut report), &mut report);
        let target = Target::render(&pools, &self.pool, self.base_image.as_deref(), &mut report);
        pools.warn_of_others(&self.pool, &mut report);
        check_objects(&pools.manifests, &mut report);
        if let Some(target) = &target {
            report.append(check_image(&pools, target, None).await?.tolerated());
        }
        let target = report.finish(target)?;
        self.format.print(&target.rendered, false).map(drop)
    }
}
