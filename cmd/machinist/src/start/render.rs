use machinist_render::Options;
use machinist_runtime::Manager;

use super::Args;

#[derive(clap::Args)]
#[group(id = "render")]
#[command(next_help_heading = "Rendering")]
pub(super) struct Flags {
    /// The base OS image of pools for which neither a MachineConfig nor the ControllerConfig names one
    #[arg(long, value_name = "REF")]
    base_image: Option<String>,
}

pub(super) async fn register(manager: &mut Manager, args: &Args) -> anyhow::Result<()> {
    let options = Options {
        base_image: args.render.base_image.clone(),
        workers: args.workers(),
        has_rollout_controller: args.has_rollout(),
    };
    machinist_render::register(manager, options)
}
