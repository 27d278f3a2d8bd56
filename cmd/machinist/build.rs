//! Gives the program its commit, from `$MACHINIST_COMMIT` or from git, and the linker
//! flags of a release build.

use std::env;
use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

/// Whether an empty program links with `flag`, when it is built as this one will be.
fn links_with(flag: &str) -> Option<bool> {
    let source = Path::new(&env::var_os("OUT_DIR")?).join("empty.rs");
    std::fs::write(&source, "fn main() {}").ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.arg(&source).arg("-o").arg(source.with_extension(""));
    rustc.args(["--target", &env::var("TARGET").ok()?, &format!("-Clink-arg={flag}")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").ok()?.split_terminator('\x1f'));
    Some(rustc.output().ok()?.status.success())
}

fn main() {
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        println!("cargo::rerun-if-changed=layout.ld");
        // The first keeps one copy of identical functions. lld, which Rust uses on x86-64, has it.
        let layout = concat!("-Wl,-T,", env!("CARGO_MANIFEST_DIR"), "/layout.ld");
        for flag in ["-Wl,--icf=all", layout].into_iter().filter(|it| links_with(it) == Some(true))
        {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
    }
    println!("cargo::rerun-if-env-changed=MACHINIST_COMMIT");
    let commit = env::var("MACHINIST_COMMIT").ok().or_else(|| {
        // The reflog changes whenever HEAD moves, on a branch or off one.
        println!(
            "cargo::rerun-if-changed={}",
            git(&["rev-parse", "--path-format=absolute", "--git-path", "logs/HEAD"])?
        );
        git(&["rev-parse", "HEAD"])
    });
    println!("cargo::rustc-env=MACHINIST_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
}
