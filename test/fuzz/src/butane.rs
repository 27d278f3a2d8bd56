use machinist_butane::{LocalFiles, TreeEntry, TreeEntryKind, is_butane, translate};

use crate::{Accepted, image};

/// Any document translates without a panic, and one that is valid gives a sound layer.
pub(crate) fn butane(input: &[u8]) -> Accepted {
    let mut accepted = None;
    for document in machinist_yaml::read_each(input).into_iter().flatten() {
        if !is_butane(document.root()) {
            continue;
        }
        let translation = translate(document.root(), &mut Echo);
        let config = translation.machine_config["spec"]["config"].clone();
        match machinist_ignition::parse_value(config) {
            Ok(parsed) => {
                parsed.check_modes();
                accepted = image::write_over(&[&image::BASE], &parsed.config);
            }
            Err(invalid) => {
                for error in invalid.errors {
                    let line = translation.line_of(&format!("spec.config.{}", error.path));
                    assert!((1..=input.len()).contains(&line));
                }
            }
        }
    }
    accepted
}

/// Each file holds its own name, and each tree has one entry of each kind.
struct Echo;

impl LocalFiles for Echo {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        Ok(path.into())
    }

    fn tree(&mut self, path: &str) -> Result<Vec<TreeEntry>, String> {
        let entries = [
            ("", TreeEntryKind::Directory),
            ("file", TreeEntryKind::File { contents: path.into(), is_executable: true }),
            ("link", TreeEntryKind::Link(path.into())),
        ];
        Ok(entries.map(|(path, kind)| TreeEntry { path: path.into(), kind }).into())
    }
}
