//! Modes: the special bits, which Ignition 3.6 brought, and modes that were typed in decimal.

use crate::report::MAX_REPORTED;
use crate::{Config, FieldError, FieldPath, Parsed, VERSION_3_6};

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

/// What is wrong with a config's modes.
#[derive(Debug, Default)]
pub struct ModeFindings {
    /// The first 100 files with special bits that the config's version ignores.
    pub errors: Vec<FieldError>,
    /// Every other mode that seems to have been typed in decimal, or that would lose such bits.
    pub doubtful: Vec<DoubtfulMode>,
}

/// A valid mode that would give other rights than its author seems to mean.
#[derive(Debug)]
pub struct DoubtfulMode {
    /// The path of the file or directory.
    pub entry: String,
    /// Whether it has special bits that the config's version ignores.
    pub has_ignored_bits: bool,
    /// The field, and a message that says what to write.
    pub finding: FieldError,
}

impl Parsed {
    /// Finds the modes that a person is unlikely to have meant.
    ///
    /// This is not part of [`parse`](crate::parse), since a stored render must stay readable.
    pub fn check_modes(&self) -> ModeFindings {
        let storage = &self.config.storage;
        let files = storage.files.iter().enumerate().map(|(index, it)| {
            let index = self.origins.files.get(index).copied().unwrap_or(index);
            (EntryKind::File, "files", index, &it.path, it.mode)
        });
        let directories = (storage.directories.iter().enumerate())
            .map(|(index, it)| (EntryKind::Directory, "directories", index, &it.path, it.mode));
        let mut found = ModeFindings::default();
        for (kind, list, index, entry, mode) in files.chain(directories) {
            let Some(mode) = mode else { continue };
            let finding = |cause: &str| FieldError {
                path: FieldPath(vec!["storage".into(), list.into(), index.into(), "mode".into()]),
                message: format!("{mode} is octal 0{mode:o}{cause}"),
            };
            let has_ignored_bits =
                mode & SPECIAL_MODE_BITS != 0 && !self.config.keeps_special_mode_bits();
            let needs = "; the setuid, setgid and sticky bits need ignition.version 3.6.0";
            // 500 is the usual mode 0764, but 0500 is far more common.
            let is_decimal = meant(mode).is_some() && (!is_usual(mode, kind) || mode == 500);
            if !is_decimal && !has_ignored_bits {
                continue;
            }
            let finding = finding(&if is_decimal { decimal_hint(mode) } else { needs.to_owned() });
            if has_ignored_bits && matches!(kind, EntryKind::File) {
                found.errors.push(finding);
            } else {
                found.doubtful.push(DoubtfulMode {
                    entry: entry.clone(),
                    has_ignored_bits,
                    finding,
                });
            }
        }
        found.errors.truncate(MAX_REPORTED);
        found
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
