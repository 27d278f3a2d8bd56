//! The folder from which Butane takes local files. Nothing outside it is read.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use machinist_butane::{LocalFiles, TreeEntry, TreeEntryKind};
use machinist_yaml::MAX_BYTES;
use walkdir::{DirEntry, WalkDir};

const MAX_TREE_ENTRIES: usize = 50_000;

/// The local files of one Butane file.
pub(super) struct FilesDir<'a> {
    /// `None` for stdin, which lies in no folder.
    folder: Option<&'a Path>,
    bytes_left: usize,
    entries_left: usize,
}

impl<'a> FilesDir<'a> {
    pub(super) fn new(folder: Option<&'a Path>) -> Self {
        Self { folder, bytes_left: MAX_BYTES, entries_left: MAX_TREE_ENTRIES }
    }

    /// The real path of `local`. As in Butane, a leading slash stands for the folder itself.
    fn resolve(&self, local: &str) -> Result<PathBuf, String> {
        let folder = self.folder.ok_or("give --files-dir, since stdin lies in no folder")?;
        let shown = folder.display();
        let root = folder.canonicalize().map_err(|error| format!("{shown}: {error}"))?;
        let outside = || format!("{local} is outside {shown}; --files-dir chooses another folder");
        let relative = Path::new(local.trim_start_matches('/'));
        // This comes first, so that no error tells what exists outside the folder.
        let depth = relative.components().try_fold(0_usize, |depth, component| match component {
            Component::ParentDir => depth.checked_sub(1),
            Component::Normal(_) => Some(depth + 1),
            _ => Some(depth),
        });
        depth.ok_or_else(outside)?;
        let path = root.join(relative).canonicalize().map_err(|error| {
            format!("cannot read {local} in {shown}: {error}; --files-dir chooses another folder")
        })?;
        if path.starts_with(&root) { Ok(path) } else { Err(outside()) }
    }

    fn contents(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        // Opening a pipe would wait for ever.
        if !path.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(self.bytes_left as u64 + 1).read_to_end(&mut bytes)?;
        let left = self.bytes_left.checked_sub(bytes.len());
        self.bytes_left = left.unwrap_or(0);
        match left {
            Some(_) => Ok(bytes),
            None => {
                Err(io::Error::other(format!("the local files take over {} MiB", MAX_BYTES >> 20)))
            }
        }
    }

    /// A link becomes a link, and is never followed.
    fn tree_entry(&mut self, entry: &DirEntry, relative: &Path) -> io::Result<TreeEntry> {
        self.entries_left = self.entries_left.checked_sub(1).ok_or_else(|| {
            io::Error::other(format!("the trees have over {MAX_TREE_ENTRIES} entries"))
        })?;
        let text = |path: &Path| {
            path.to_str().map(str::to_owned).ok_or_else(|| io::Error::other("a name is not UTF-8"))
        };
        let kind = if entry.file_type().is_dir() {
            TreeEntryKind::Directory
        } else if entry.file_type().is_symlink() {
            TreeEntryKind::Link(text(&fs::read_link(entry.path())?)?)
        } else {
            let is_executable = fs::metadata(entry.path())?.permissions().mode() & 0o111 != 0;
            TreeEntryKind::File { contents: self.contents(entry.path())?, is_executable }
        };
        Ok(TreeEntry { path: text(relative)?, kind })
    }
}

impl LocalFiles for FilesDir<'_> {
    fn read(&mut self, local: &str) -> Result<Vec<u8>, String> {
        self.contents(&self.resolve(local)?)
            .map_err(|error| format!("cannot read {local}: {error}"))
    }

    fn tree(&mut self, local: &str) -> Result<Vec<TreeEntry>, String> {
        let top = self.resolve(local)?;
        if !top.is_dir() {
            return Err(format!("{local} is not a folder"));
        }
        let read = |entry: Result<DirEntry, walkdir::Error>| {
            let entry = entry.map_err(|error| error.to_string())?;
            let relative = entry.path().strip_prefix(&top).unwrap_or(entry.path());
            self.tree_entry(&entry, relative).map_err(|error| {
                format!("cannot read {}: {error}", Path::new(local).join(relative).display())
            })
        };
        WalkDir::new(&top).sort_by_file_name().into_iter().map(read).collect()
    }
}
