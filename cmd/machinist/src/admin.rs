//! The commands for administrators.

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) async fn run(self) -> ExitCode {
        match self {}
    }
}
