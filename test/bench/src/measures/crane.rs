//! `machinist build` and `crane append`, each putting one changed file on a base that it has
//! cached.

use std::fs;
use std::path::Path;
use std::process::Command;

use machinist_harness::{Registry, output, scratch_dir, tool};
use serde_json::json;

use crate::bootc_base::BootcBase;
use crate::figures::Figures;
use crate::{Bench, objects};

const ROUNDS: usize = 15;

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let (registry, home) = (Registry::start().await, scratch_dir());
    let base = BootcBase::push(&registry, &bench.bases.folder, 1).await;
    let (host, home, reference) = (registry.host(), home.path(), &base.reference);
    let mut first_reads = None;
    // Round 0 is not counted: each program first reads the base, and fills its repository.
    for round in 0..=ROUNDS {
        write_inputs(home, &format!("round-{round}"));
        let build = |repository| {
            format!(
                "build -f config.json --pool worker --base-image {reference} \
                 --insecure-registry {host} --push {host}/{repository}:{round}"
            )
        };
        for (name, program, arguments) in [
            ("build.all", &bench.binary, build("all")),
            ("build.one", &bench.binary, build("one") + " --architectures amd64"),
            (
                "append",
                &tool("crane"),
                format!("append -b {reference} -f layer.tar -t {host}/crane:{round}"),
            ),
        ] {
            let [wall, user, system] = time(home, program, &arguments);
            if round > 0 {
                figures.add(&format!("{name}.wall"), wall);
                figures.add(&format!("{name}.cpu"), user + system);
            }
        }
        first_reads.get_or_insert_with(|| base.reads(&registry));
    }
    assert_eq!(first_reads, Some(base.reads(&registry)), "a later round read the base");
}

/// `/etc/motd`, as a MachineConfig and as a layer.
fn write_inputs(home: &Path, motd: &str) {
    let mut config = objects::machine_config("worker", 0, 1);
    config["spec"]["config"]["storage"]["files"] =
        json!([{"path": "/etc/motd", "contents": {"source": format!("data:,{motd}")}}]);
    fs::write(home.join("config.json"), config.to_string()).unwrap();

    let (mut layer, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(motd.len() as u64);
    header.set_mode(0o644);
    layer.append_data(&mut header, "etc/motd", motd.as_bytes()).unwrap();
    fs::write(home.join("layer.tar"), layer.into_inner().unwrap()).unwrap();
}

/// The wall, user and system seconds of a run that must succeed. Bash gives them to the
/// millisecond, and `/proc` only to the tick.
pub(super) fn time(home: &Path, program: &Path, arguments: &str) -> [f64; 3] {
    let script =
        r#"TIMEFORMAT='%3R %3U %3S'; { time "$@" &>log; } 2>&1 || { cat log >&2; exit 1; }"#;
    let mut command = Command::new("/bin/bash");
    command.args(["-c", script, "-"]).arg(program).args(arguments.split_whitespace());
    let text = output(command.env_clear().env("HOME", home).current_dir(home));
    let seconds = text.split_whitespace().map(|number| number.parse().expect(&text));
    Vec::from_iter(seconds).try_into().expect(&text)
}
