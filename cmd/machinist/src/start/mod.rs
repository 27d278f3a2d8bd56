//! `machinist start`: one context, the chosen controllers, and the manager that runs them.

mod build;
mod election;
mod observer;
mod render;
mod resource_override;
mod rollout;
pub(crate) mod selection;

use anyhow::{Context, ensure};
use machinist_api::originals::{self, Original};
use machinist_runtime::{Manager, Rival, shutdown_signal};

use self::election::ElectionFlags;
use self::selection::{Name, Term};
use crate::flags::{ClusterFlags, EndpointFlags, LogFlags};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which of render, build, rollout, resource-override and config-observer to run, as in `*,-build`. `*` leaves out rollout, which reboots nodes
    #[arg(long, default_value = "*", value_delimiter = ',', allow_hyphen_values = true, value_parser = selection::parse, value_name = "NAMES")]
    controllers: Vec<Term>,

    /// Workers for each controller that can use several [default: per controller]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024), value_name = "COUNT")]
    workers: Option<u16>,

    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    render: render::Flags,
    #[command(flatten)]
    build: build::Flags,
    #[command(flatten)]
    resource_override: resource_override::Flags,
    #[command(flatten)]
    observer: observer::Flags,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    endpoints: EndpointFlags,
    #[command(flatten)]
    logs: LogFlags,
}

impl Args {
    fn workers(&self) -> Option<usize> {
        self.workers.map(usize::from)
    }

    fn has_rollout(&self) -> bool {
        selection::enabled(&self.controllers).contains(&Name::Rollout)
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let controllers = selection::enabled(&args.controllers);
    ensure!(
        !controllers.is_empty(),
        "--controllers selects nothing; to leave one out, write `*,-NAME`"
    );
    ensure!(
        !args.has_rollout()
            || [Name::Render, Name::Build].iter().all(|it| controllers.contains(it)),
        "--controllers: rollout needs render and build in the same manager, as in `*,rollout`"
    );
    let shutdown = shutdown_signal()?;
    args.logs.init()?;

    let context = args.cluster.context().await?;
    tracing::info!(
        version = crate::VERSION,
        namespace = context.namespace(),
        ?controllers,
        "starting"
    );
    let mut options = args.endpoints.manager_options()?;
    options.election = args.election.options(context.namespace());
    let mut manager = Manager::new(&context, options);
    let mut confirm = None;
    for controller in controllers {
        match controller {
            Name::Render => {
                let original = rival(originals::MACHINE_CONFIG_CONTROLLER, context.namespace());
                manager
                    .yielding_to(&original, async |manager| render::register(manager, &args).await)
                    .await?;
            }
            Name::Build => {
                let original = rival(originals::MACHINE_OS_BUILDER, context.namespace());
                manager
                    .yielding_to(&original, async |manager| {
                        confirm = Some(build::register(manager, &args).await?);
                        Ok(())
                    })
                    .await?;
            }
            Name::Rollout => {
                // That program has the node controller too.
                let original = rival(originals::MACHINE_CONFIG_CONTROLLER, context.namespace());
                let confirm = confirm.take().context("build must be registered before rollout")?;
                manager
                    .yielding_to(&original, async |manager| {
                        rollout::register(manager, &args, confirm)
                    })
                    .await?;
            }
            Name::ResourceOverride => resource_override::register(&mut manager, &args).await?,
            Name::ConfigObserver => observer::register(&mut manager, &args).await?,
        }
    }
    // On the main thread, each step of a lease renewal would have to wake a second thread.
    tokio::spawn(manager.run(shutdown)).await?
}

fn rival(original: Original, own_namespace: &str) -> Rival {
    Rival {
        lease: original.lease.to_owned(),
        namespaces: original.namespaces(own_namespace).map(str::to_owned).into(),
        durations: originals::HELD_FOR_DURATIONS,
    }
}
