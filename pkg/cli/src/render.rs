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
    /// The files that describe the pool.
    pub files: Files,
    /// The pool's name.
    pub pool: String,
    /// The base image, unless the files name one.
    pub base_image: Option<String>,
    /// The form of the output.
    pub format: Format,
    /// Whether a warning fails the command.
    pub strict: bool,
}

impl Render {
    /// Prints the render. What only a build would refuse is a warning.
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
        self.format.print(&target.rendered).map(drop)
    }
}
