//! Measures a release build against real servers, alone or beside the Go originals.
//!
//! `hack/bench` runs it, and docs/internals/performance.md explains the results.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a measure fails by panicking, as a test does"
)]

mod bases;
mod bootc_base;
mod figures;
mod go;
mod measures;
mod objects;
mod pods;
mod probes;
mod report;
mod stage;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;

use self::figures::{Figures, Results};
use self::go::Originals;
use self::measures::Measure;

#[derive(Parser)]
struct Args {
    /// The machinist binary to measure
    #[arg(long)]
    binary: PathBuf,

    /// Where to keep results, the report and the base images
    #[arg(long)]
    out: PathBuf,

    /// A folder with the Go originals' binaries, or some of them
    #[arg(long)]
    go: Option<PathBuf>,

    /// The archive of hack/os-image, which `image`, `job` and `scale` need
    #[arg(long)]
    os_archive: Option<PathBuf>,

    /// How many nodes `rollout` updates, beside a tenth of them
    #[arg(long, env = "BENCH_NODES", default_value_t = 5000, value_parser = clap::value_parser!(u16).range(250..))]
    nodes: u16,

    /// What to measure. With none, print the report of this binary's results
    measures: Vec<Measure>,
}

/// What every measure is given.
struct Bench {
    binary: PathBuf,
    go: Originals,
    bases: bases::Bases,
    nodes: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    let results = Results::of(&args.binary, &args.out);
    if args.measures.is_empty() {
        let figures = results.load();
        let tables = report::tables(&figures);
        print!("{tables}");
        fs::write(args.out.join("performance.md"), tables).expect("write the report");
        fs::write(args.out.join("performance.svg"), report::chart(&figures))
            .expect("write the chart");
    }
    let bench = Bench {
        binary: args.binary,
        go: Originals::in_folder(args.go),
        bases: bases::Bases::new(args.os_archive, args.out.join("bases")),
        nodes: args.nodes.into(),
    };
    for measure in args.measures {
        let (name, began) = (format!("{measure:?}").to_lowercase(), Instant::now());
        eprintln!("==> {name}");
        let mut figures = Figures::default();
        measure.take(&bench, &mut figures).await;
        eprintln!("{figures}    in {:.0?}", began.elapsed());
        results.save(&name, &figures);
    }
}
