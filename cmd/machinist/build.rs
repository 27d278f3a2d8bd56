//! Gives the program its commit, from `$MACHINIST_COMMIT` or from git.

use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-env-changed=MACHINIST_COMMIT");
    let commit = std::env::var("MACHINIST_COMMIT").ok().or_else(|| {
        // The reflog changes whenever HEAD moves, on a branch or off one.
        println!(
            "cargo::rerun-if-changed={}",
            git(&["rev-parse", "--path-format=absolute", "--git-path", "logs/HEAD"])?
        );
        git(&["rev-parse", "HEAD"])
    });
    println!("cargo::rustc-env=MACHINIST_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
}
