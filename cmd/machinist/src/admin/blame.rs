//! The flags of `machinist blame`.

use machinist_cli as cli;

use super::shared::{Connection, Files};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist blame --pool worker /etc/chrony.conf
  machinist blame --pool worker -f config/ chronyd.service")]
#[command(mut_arg("filename", |arg| arg.num_args(1).help("Look in this file, folder or - (stdin), not in the cluster; repeatable")))]
pub(crate) struct Args {
    /// An absolute path, or the name of a unit
    #[arg(value_name = "PATH-OR-UNIT")]
    subject: String,
    /// The pool
    #[arg(long, value_name = "NAME")]
    pool: String,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    connection: Connection,
}

impl From<Args> for cli::Blame {
    fn from(Args { subject, pool, files, connection }: Args) -> Self {
        Self { subject, pool, files: files.into(), connection: connection.into() }
    }
}
