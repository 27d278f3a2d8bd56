//! The programs that a guest gets from the harness, and not from its image. The guest mounts them
//! at `/run/harness`, and reads only the pages that it runs, so the debug binary's size is no cost.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use machinist_harness::{output, scratch_dir, tool};

use super::base_path;

/// Holds `machinist`, `thin-bootc` and `bootc`.
pub(super) fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = scratch_dir().keep().join("programs");
        fs::create_dir(&folder).unwrap();
        let machinist = Path::new(env!("CARGO_BIN_EXE_machinist"));
        fs::copy(machinist, folder.join("machinist")).unwrap();
        fs::copy(machinist.with_file_name("examples/thin-bootc"), folder.join("thin-bootc"))
            .expect("the example thin-bootc, which `make boot` builds");
        // A base folder may bring another bootc.
        let own = base_path("programs/.");
        if own.exists() {
            output(Command::new("cp").arg("--archive").arg(own).arg(&folder));
        } else {
            symlink("thin-bootc", folder.join("bootc")).unwrap();
        }
        folder
    });
    &FOLDER
}

/// The same files as a disk, which all guests share.
pub(super) fn disk() -> &'static Path {
    static DISK: LazyLock<PathBuf> = LazyLock::new(|| {
        let disk = folder().with_extension("img");
        let mut mkfs = Command::new(tool("mkfs.ext4"));
        output(mkfs.args(["-q", "-O", "^has_journal", "-d"]).args([folder(), &disk]).arg("4G"));
        disk
    });
    &DISK
}
