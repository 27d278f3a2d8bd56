//! Lets a config name a finished build's image only while the registry holds it.

use kube::ResourceExt;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use tokio::time::Instant;

use super::pass::Pass;
use super::run::WORK;
use super::target::replacing;
use crate::access::Login;
use crate::assemble::{Outcome, Work};
use crate::names::{self, annotation};
use crate::plan;
use crate::report::Progress;
use machinist_runtime::TaskStatus as Status;

impl Pass<'_> {
    pub(super) async fn verify_image(
        &mut self,
        config: &MachineOSConfig,
        build: &MachineOSBuild,
    ) -> anyhow::Result<Progress> {
        let name = build.name_any();
        let is_current = config.image() == build.image()
            && annotation(config, names::CURRENT_BUILD) == Some(&name);
        let is_trusted = if plan::is_seeded(build) {
            is_current || plan::seed(config).is_some()
        } else {
            is_current && !self.is_recheck_due(build)
        };
        if is_trusted {
            self.schedule_early_check(build);
        }
        if is_trusted || self.memory.verified == build.metadata.uid {
            return Ok(Progress::Ready);
        }

        match self.look_up(config, build) {
            Ok(true) => {
                if !is_current {
                    // A stale pool would take the config back to an older image.
                    self.confirm().await?;
                }
                self.memory.work.retain(|(slot, _)| slot != WORK);
                self.memory.last_check = Instant::now();
                self.schedule_early_check(build);
                Ok(Progress::Ready)
            }
            Ok(false) => {
                self.delete_build(build, "its image is no longer in the registry").await?;
                self.target = None;
                Ok(replacing(&name))
            }
            // No answer is no proof of absence.
            Err(_) if is_current => Ok(Progress::Ready),
            Err(meanwhile) => Ok(meanwhile),
        }
    }

    /// Each resync brings a pass, so only an early check needs a timer.
    fn is_recheck_due(&self, build: &MachineOSBuild) -> bool {
        let period = self.shared.options.recheck_period;
        !period.is_zero() && self.memory.last_check.elapsed() >= period
            || self.early_check(build).is_some_and(|at| at <= Instant::now())
    }

    fn early_check(&self, build: &MachineOSBuild) -> Option<Instant> {
        self.shared.suspects.next_check(build.image()?, self.memory.last_check)
    }

    fn schedule_early_check(&self, build: &MachineOSBuild) {
        // A seeded image is never looked for, so its check would stay due.
        if let Some(at) = self.early_check(build).filter(|_| !plan::is_seeded(build)) {
            self.shared.queue.add_after(self.key.clone(), at - Instant::now());
        }
    }

    /// Whether the registry has a build's image, or else why that is not known yet.
    fn look_up(
        &mut self,
        config: &MachineOSConfig,
        build: &MachineOSBuild,
    ) -> Result<bool, Progress> {
        let Ok(image) = build.image().unwrap_or_default().parse() else { return Ok(false) };
        let push = self.push_login(&config.spec.rendered_image_push_secret.name);
        let access = self.access_with(Login::default(), push.map_err(Progress::Blocked)?);
        match self.work(build, "verify", access, |_| Work::Verify(image)) {
            Status::Done(outcome) => Ok(matches!(outcome, Outcome::Exists(true))),
            Status::Retrying(error) => {
                Err(Progress::Blocked(crate::report::Problem::new(error.reason, error.message)))
            }
            Status::Running => Err(Progress::Building(format!(
                "Looking for the image of MachineOSBuild {}",
                build.name_any()
            ))),
        }
    }
}
