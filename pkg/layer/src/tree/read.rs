//! Following links and reading files, always inside the root.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::{Body, Entry, Shape, Tree};
use crate::contents::{Contents, too_large};
use crate::index::{BaseFile, Inode};
use crate::{MAX_CONTENT_BYTES, StepResult};

/// The limits of Linux.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4095;
/// Limits the layer's size: each level of a path can add an entry for a parent directory.
const MAX_DEPTH: usize = 64;
/// The limit on a file that is read into memory, such as a user database or a unit.
const MAX_TEXT_BYTES: u64 = 16 << 20;

/// What a walk does if the last component of its path is a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastLink {
    Keep,
    Follow,
}

impl Tree<'_> {
    /// Resolves the symbolic links among the parents of `path`, inside the root, even if they
    /// dangle. The last component is not followed.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> StepResult<PathBuf> {
        self.walk(path.as_ref(), LastLink::Keep)
    }

    /// As [`Self::resolve`], but the last component is followed too.
    pub(crate) fn follow(&self, path: impl AsRef<Path>) -> StepResult<PathBuf> {
        self.walk(path.as_ref(), LastLink::Follow)
    }

    fn walk(&self, path: &Path, last: LastLink) -> StepResult<PathBuf> {
        let names = |path: &Path| -> Vec<OsString> {
            let steps = path.components().filter(|step| *step != Component::CurDir);
            steps.rev().map(|step| step.as_os_str().into()).collect()
        };
        let (mut at, mut pending, mut links) = (PathBuf::from("/"), names(path), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                at.pop();
                continue;
            }
            // Pushing `/` starts again from the root.
            at.push(name);
            if at.as_os_str().len() > MAX_PATH_BYTES || at.iter().count() > MAX_DEPTH + 1 {
                return Err(format!(
                    "the path is over {MAX_PATH_BYTES} bytes or {MAX_DEPTH} levels deep"
                ));
            }
            if (last == LastLink::Follow || !pending.is_empty())
                && let Some(Shape::Symlink(target)) = self.shape(&at)
            {
                links += 1;
                if links > MAX_LINKS {
                    return Err(format!("too many levels of symbolic links at {}", at.display()));
                }
                at.pop();
                pending.extend(names(&target));
            }
        }
        Ok(at)
    }

    /// The contents of the file at `path`. If they have yet to be supplied, they are asked for and
    /// read as empty.
    pub(crate) fn contents(&mut self, path: &Path) -> StepResult<Contents> {
        if let Some(Entry { body: Body::File(contents), .. }) = self.entry(path) {
            return Ok(contents.clone());
        }
        let Some(Inode::File { layer, member, size, contents }) =
            self.below(path).map(|found| found.inode)
        else {
            return Err(format!("{} is not a regular file", path.display()));
        };
        if let Some(contents) = contents {
            return Ok(Contents::of(contents.to_vec()));
        }
        self.bytes_asked_for += size;
        if self.bytes_asked_for > MAX_CONTENT_BYTES {
            return Err(too_large());
        }
        let file = BaseFile { layer, path: path.to_string_lossy().into(), member, size };
        Ok(match self.supplied.base.get(&file) {
            Some(contents) => Contents::of(contents.clone()),
            None => {
                self.needs.insert(file);
                Contents::default()
            }
        })
    }

    /// Follows `path` and returns the file's text. The text is empty if there is no regular file.
    pub(crate) fn text(&mut self, path: impl AsRef<Path>) -> StepResult<String> {
        let path = self.follow(path)?;
        match self.shape(&path) {
            Some(Shape::File { size: ..=MAX_TEXT_BYTES }) => {
                Ok(String::from_utf8_lossy(&self.contents(&path)?.to_vec()?).into())
            }
            Some(Shape::File { .. }) => {
                Err(format!("{} is over {} MiB", path.display(), MAX_TEXT_BYTES >> 20))
            }
            _ => Ok(String::new()),
        }
    }

    /// The [`Self::text`] of `path`, with `lines` added on lines of their own.
    pub(crate) fn text_with(&mut self, path: &Path, lines: &str) -> StepResult<Contents> {
        let text = self.text(path)?;
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        Ok(Contents::of(text + gap + lines))
    }
}
