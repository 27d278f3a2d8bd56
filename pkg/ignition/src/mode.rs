//! Modes: the special bits, which Ignition 3.6 brought, and modes that were typed in decimal.

use crate::{Config, FieldError, Parsed, VERSION_3_6};

/// The setuid, setgid and sticky bits.
pub const SPECIAL_MODE_BITS: u32 = 0o7000;

impl Config {
    /// Whether the setuid, setgid and sticky bits of this config's modes count. Before version 3.6
    /// they are ignored.
    pub fn keeps_special_mode_bits(&self) -> bool {
        self.ignition.version == VERSION_3_6
    }

    pub(crate) fn has_special_mode_bits(&self) -> bool {
        let files = self.storage.files.iter().map(|file| file.mode);
        let directories = self.storage.directories.iter().map(|directory| directory.mode);
        files.chain(directories).flatten().any(|mode| mode & SPECIAL_MODE_BITS != 0)
    }

    pub(crate) fn clear_special_mode_bits(&mut self) {
        let files = self.storage.files.iter_mut().map(|file| &mut file.mode);
        let directories = self.storage.directories.iter_mut().map(|directory| &mut directory.mode);
        files.chain(directories).flatten().for_each(|mode| *mode &= !SPECIAL_MODE_BITS);
    }
}

impl Parsed {
    /// The errors and the warnings about modes that a person is unlikely to have meant.
    ///
    /// These are not part of [`parse`](crate::parse), since a stored render must stay readable.
    pub fn check_modes(&self) -> (Vec<FieldError>, Vec<FieldError>) {
        let storage = &self.config.storage;
        let files = storage.files.iter().map(|it| (&it.path, it.mode, EntryKind::File));
        let directories =
            storage.directories.iter().map(|it| (&it.path, it.mode, EntryKind::Directory));
        let (mut errors, mut warnings) = (Vec::new(), Vec::new());
        for (path, mode, kind) in files.chain(directories) {
            let Some(mode) = mode else { continue };
            let has_ignored_bits =
                mode & SPECIAL_MODE_BITS != 0 && !self.config.keeps_special_mode_bits();
            let needs = "the setuid, setgid and sticky bits need ignition.version 3.6.0";
            let (list, cause) = match (meant(mode), kind) {
                (Some(_), _) if !is_usual(mode, kind) => (&mut errors, decimal_hint(mode)),
                (_, EntryKind::File) if has_ignored_bits => (&mut errors, format!("; {needs}")),
                _ if has_ignored_bits => (&mut warnings, format!("; {needs}, and are dropped")),
                // Both 0500 and 0764 are in use.
                (Some(0o500), _) => (&mut warnings, decimal_hint(mode)),
                _ => continue,
            };
            if list.len() < crate::report::MAX_REPORTED {
                let path = self.locate(path).unwrap_or_default().join("mode");
                list.push(FieldError {
                    path,
                    message: format!("{mode} is octal 0{mode:o}{cause}"),
                });
            }
        }
        (errors, warnings)
    }
}

#[derive(Clone, Copy)]
enum EntryKind {
    File,
    Directory,
}

/// The end of a message about a mode that may have been typed in decimal, or nothing.
pub(crate) fn decimal_hint(mode: u32) -> String {
    let hint = |meant| format!("; for octal 0{mode}, write {meant}");
    meant(mode).map(hint).unwrap_or_default()
}

/// The mode's decimal digits read as octal, if that gives a usual mode.
fn meant(mode: u32) -> Option<u32> {
    let meant = u32::from_str_radix(&mode.to_string(), 8).ok()?;
    (is_usual(meant, EntryKind::File) || is_usual(meant, EntryKind::Directory)).then_some(meant)
}

/// Whether the owner can read, nobody has a right that a closer class lacks, nobody can write but
/// not read, and the special bits mean something for this kind of entry.
fn is_usual(mode: u32, kind: EntryKind) -> bool {
    let [special, owner, group, others] = [9, 6, 3, 0].map(|shift| (mode >> shift) & 7);
    let classes = [owner, group, others];
    let fits_kind = match kind {
        EntryKind::File => special & 1 == 0 && (special == 0 || owner & 1 == 1),
        EntryKind::Directory => {
            special & 4 == 0 && classes.iter().all(|class| *class == 0 || class & 1 == 1)
        }
    };
    mode <= 0o7777
        && fits_kind
        && owner & 4 != 0
        && group & !owner == 0
        && others & !group == 0
        && classes.iter().all(|class| !matches!(class, 2 | 3))
}
