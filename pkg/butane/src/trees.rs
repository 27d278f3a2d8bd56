//! `storage.trees`: local folders that become files, links and directories.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::TreeEntryKind;
use crate::contents::set_source;
use crate::sections::items_of;
use crate::translator::{Field, Translator};

const KEYS: [&str; 6] = ["dir_mode", "file_mode", "group", "local", "path", "user"];
const LISTS: [&str; 3] = ["directories", "files", "links"];

/// The list and the index of the entry that each path has.
type Positions = HashMap<String, (&'static str, usize)>;

impl Translator<'_> {
    pub(crate) fn add_trees(&mut self, trees: &Field, storage: &mut Value) {
        let mut positions = Positions::new();
        for list in LISTS {
            if !storage[list].is_null() && !storage[list].is_array() {
                return self.error(trees, format!("storage.{list} must be a list"));
            }
            let entries = items_of(&storage[list]).iter().enumerate();
            positions.extend(entries.filter_map(|(index, entry)| {
                Some((entry["path"].as_str()?.to_owned(), (list, index)))
            }));
        }
        for tree in self.items(trees) {
            for (_, unknown) in tree.entries().filter(|(key, _)| !KEYS.contains(&key.as_str())) {
                self.ignore(&unknown, "unknown key, ignored");
            }
            if let Err(cause) = self.add_tree(&tree, storage, &mut positions) {
                self.error(&tree, cause);
            }
        }
    }

    fn add_tree(
        &mut self,
        tree: &Field,
        storage: &mut Value,
        positions: &mut Positions,
    ) -> Result<(), String> {
        let settings = self.object("trees", tree);
        let local = settings["local"].as_str().filter(|local| !local.is_empty());
        let top = match &settings["path"] {
            Value::Null => "",
            path => path.as_str().ok_or("path must be text")?.trim_end_matches('/'),
        };
        let mode_or = |key, default: u32| settings.get(key).cloned().unwrap_or(default.into());
        let has_directories =
            ["dir_mode", "group", "user"].iter().any(|key| settings.get(key).is_some());
        for entry in self.files.tree(local.ok_or("local is required")?)? {
            let list = match entry.kind {
                TreeEntryKind::Directory if !has_directories => continue,
                TreeEntryKind::Directory => "directories",
                TreeEntryKind::File { .. } => "files",
                TreeEntryKind::Link(_) => "links",
            };
            let path = match entry.path.as_str() {
                "" if !top.is_empty() => top.to_owned(),
                below => format!("{top}/{below}"),
            };
            // An entry that the config lists gives its mode and owner to the tree's file.
            let (known_list, index) = *positions.entry(path.clone()).or_insert_with(|| {
                let index = push(&mut storage[list], new_entry(&path, &settings));
                self.map_line(&format!("spec.config.storage.{list}[{index}]"), tree);
                (list, index)
            });
            let listed = &mut storage[known_list][index];
            let contents = &listed["contents"];
            let is_free = known_list == list
                && (contents.is_null() || contents.is_object() && contents["source"].is_null())
                && listed["target"].is_null();
            if !is_free {
                return Err(format!("{path} is also in storage.{known_list} or in another tree"));
            }
            let mode = match entry.kind {
                TreeEntryKind::Directory => mode_or("dirMode", 0o755),
                TreeEntryKind::File { contents, is_executable } => {
                    set_source(&mut listed["contents"], &contents);
                    mode_or("fileMode", if is_executable { 0o755 } else { 0o644 })
                }
                TreeEntryKind::Link(target) => {
                    listed["target"] = target.into();
                    continue;
                }
            };
            if listed["mode"].is_null() {
                listed["mode"] = mode;
            }
        }
        Ok(())
    }
}

fn new_entry(path: &str, tree: &Value) -> Value {
    let mut entry = json!({"path": path});
    for key in ["user", "group"] {
        if let Some(owner) = tree.get(key) {
            entry[key] = owner.clone();
        }
    }
    entry
}

/// Appends to a list that may be absent, and returns the index.
fn push(list: &mut Value, entry: Value) -> usize {
    match list {
        Value::Array(items) => items.push(entry),
        _ => *list = Value::Array(vec![entry]),
    }
    items_of(list).len() - 1
}
