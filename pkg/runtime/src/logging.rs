//! Logs on standard error, as text or JSON.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

/// How a log line is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// For people.
    Text,
    /// One JSON object a line.
    Json,
}

/// Starts logging for the crates whose names begin with `program`, and for this one.
///
/// `verbosity` follows Kubernetes' `-v`: 4 adds each sync, and 6 each API request.
/// Other crates log warnings only.
pub fn init(program: &str, verbosity: u8, format: Format) -> anyhow::Result<()> {
    let level = match verbosity {
        0..4 => LevelFilter::INFO,
        4..6 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let targets = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target(program, level)
        .with_target(env!("CARGO_CRATE_NAME"), level)
        // kube logs whole bodies that fail to decode, and a body may be a Secret.
        .with_target("kube_client", LevelFilter::OFF);
    let lines = fmt::layer().with_writer(io::stderr).with_target(false);
    let lines = match format {
        Format::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    Ok(tracing_subscriber::registry().with(targets).with(lines).try_init()?)
}
