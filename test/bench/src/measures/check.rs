//! How long `machinist check` takes for a folder of 1,000 MachineConfigs in one pool.

use std::fs;
use std::process::Command;
use std::time::Instant;

use machinist_harness::{output, scratch_dir};

use crate::figures::Figures;
use crate::{Bench, objects};

const CONFIGS: usize = 1000;
/// With larger files, the render would not fit into etcd.
const FILE_BYTES: usize = 100;
const RUNS: usize = 11;

pub(super) fn measure(bench: &Bench, figures: &mut Figures) {
    let folder = scratch_dir();
    for index in 0..CONFIGS {
        let text = machinist_yaml::to_string(&objects::machine_config("worker", index, FILE_BYTES));
        fs::write(folder.path().join(format!("{index}.yaml")), text).unwrap();
    }
    for _ in 0..RUNS {
        let began = Instant::now();
        let printed = output(Command::new(&bench.binary).args(["check", "-f"]).arg(folder.path()));
        figures.add_time("check.1000", began.elapsed());
        assert!(printed.starts_with("Checked 1 pool (worker): no errors"), "{printed}");
    }
}
