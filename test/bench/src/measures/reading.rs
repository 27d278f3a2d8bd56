//! The peak memory of `machinist render` for a file of 8 MB.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use machinist_harness::scratch_dir;

use crate::figures::Figures;
use crate::{Bench, objects};

const FILE_BYTES: usize = 8_000_000;

pub(super) fn measure(bench: &Bench, figures: &mut Figures) {
    let config = |pool, index| {
        format!("{}---\n", machinist_yaml::to_string(&objects::machine_config(pool, index, 5)))
    };
    // One render cannot hold 8 MB, so the rest belongs to another pool. It is still validated.
    let mut configs = config("worker", 0);
    for index in 1.. {
        configs += &config("other", index);
        if configs.len() >= FILE_BYTES {
            break;
        }
    }
    // This is as near to the limit of 4 million keys and values as a file of this size can get.
    let values = "a,".repeat(FILE_BYTES / 2 - 1000);
    let dense = format!("{}kind: Other\nvalues: [{values}]\n", config("worker", 0));

    let folder = scratch_dir();
    let file = folder.path().join("input.yaml");
    for (name, text) in [("reading.configs", configs), ("reading.dense", dense)] {
        fs::write(&file, text).unwrap();
        figures.add(name, peak_memory(&bench.binary, &file));
    }
}

/// The kernel's high-water mark, in bytes, as last seen before the process ends.
fn peak_memory(binary: &Path, file: &Path) -> f64 {
    let mut command = Command::new(binary);
    command.args(["render", "--pool", "worker", "-f"]).arg(file).stdout(Stdio::null());
    let (mut child, mut peak) = (command.spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        if let Some(line) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
            peak = line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0;
        }
        sleep(Duration::from_millis(1));
    }
    assert!(child.wait().unwrap().success(), "the file was refused");
    peak
}
