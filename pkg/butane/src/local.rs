/// The folder that `local` paths are relative to. An error is the cause, for people to read.
pub trait LocalFiles {
    /// The bytes of a file.
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String>;

    /// A folder and all that is below it: parents first, and otherwise by name.
    fn tree(&mut self, path: &str) -> Result<Vec<TreeEntry>, String>;
}

/// A folder, file or symbolic link of a tree.
#[derive(Debug, Clone)]
pub struct TreeEntry {
    /// The path from the top of the tree, which is empty for the top itself.
    pub path: String,
    /// What is there.
    pub kind: TreeEntryKind,
}

/// What a [`TreeEntry`] is.
#[derive(Debug, Clone)]
pub enum TreeEntryKind {
    /// A folder.
    Directory,
    /// A regular file.
    File {
        /// Its bytes.
        contents: Vec<u8>,
        /// Whether anyone may execute it.
        is_executable: bool,
    },
    /// A symbolic link, with its target.
    Link(String),
}
