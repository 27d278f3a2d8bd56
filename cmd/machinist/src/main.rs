//! The `machinist` command: flags and wiring.

#![warn(missing_docs)]

mod admin;
mod agent;
mod cleanup;
mod crds;
mod flags;
mod start;
mod webhook;

use std::io;
use std::pin::Pin;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Renders MachineConfigs, builds OS images from them, overrides pod resources and observes cluster config.
#[derive(Parser)]
#[command(name = "machinist", version = VERSION, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION"), " (commit ", env!("MACHINIST_COMMIT"), ")");

#[derive(Subcommand)]
enum Command {
    /// Run the manager and its controllers
    #[command(
        after_help = "Example:\n  machinist start --controllers render,build --base-image quay.io/fedora/fedora-bootc:42"
    )]
    Start(Box<start::Args>),

    /// Update this node's host as the rollout controller asks, as the chart's DaemonSet does
    #[command(after_help = "Example:\n  machinist agent --node-name worker-1")]
    Agent(Box<agent::Args>),

    /// Run the admission webhook alone, as the resource-override operator's pods do
    #[command(after_help = "Example:\n  machinist webhook --namespace machinist")]
    Webhook(Box<webhook::Args>),

    /// Stop the manager, remove its webhook and give its nodes back, before an uninstall
    #[command(after_help = "Example:\n  machinist cleanup --namespace machinist")]
    Cleanup(Box<cleanup::Args>),

    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  machinist crds | kubectl apply --server-side -f -")]
    Crds(crds::Args),

    #[command(flatten)]
    Admin(Box<admin::Command>),

    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(machinist completions bash)")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Start(args) => on_threads(Box::pin(async { finish(start::run(*args).await) })),
        // The agent can enter the host only while the process has one thread.
        Command::Agent(args) => finish(agent::run(*args)),
        Command::Webhook(args) => on_threads(Box::pin(async { finish(webhook::run(*args).await) })),
        Command::Cleanup(args) => on_threads(Box::pin(async { finish(cleanup::run(*args).await) })),
        Command::Crds(args) => finish(crds::text(&args).and_then(|text| print(text.as_bytes()))),
        Command::Admin(command) => on_threads(Box::pin(command.run())),
        Command::Completions { shell } => finish(print(&completions(shell))),
    }
}

// The work is mostly waiting. A thread for each core of a large node would only cost memory.
#[tokio::main(worker_threads = 2)]
async fn on_threads(work: Pin<Box<dyn Future<Output = ExitCode>>>) -> ExitCode {
    work.await
}

fn finish(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Once there is a log, it may be JSON, and its reader wants the last line to be so too.
    match tracing::dispatcher::has_been_set() {
        true => tracing::error!(error = format!("{error:#}"), "exiting"),
        false => eprintln!("error: {error:#}"),
    }
    // Returning would wait for blocking tasks, such as the reading of an image.
    std::process::exit(1)
}

fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "machinist", &mut script);
    script
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &[u8]) -> anyhow::Result<()> {
    match io::Write::write_all(&mut io::stdout(), text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_do_not_clash_and_every_command_has_an_example() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands_mut() {
            assert!(
                command.render_long_help().to_string().contains("Example"),
                "{}",
                command.get_name()
            );
        }
    }
}
