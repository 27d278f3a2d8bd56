//! Finds a unit and reads its `[Install]` section, as `systemctl` does.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use machinist_ignition::unit::Install;

use super::StepResult;
use super::tree::{Shape, Tree};

pub(super) const CONFIG_DIRECTORY: &str = "/etc/systemd/system";
pub(super) const MASK: &str = "/dev/null";
/// The directories of units, in order of precedence.
pub(super) const SEARCH_PATH: [&str; 4] = [
    CONFIG_DIRECTORY,
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
const MAX_ALIASES: usize = 8;
/// The limit on the size of a unit together with its drop-ins.
const MAX_UNIT_BYTES: usize = 2 << 20;

/// A unit name that systemd accepts. Such a name is safe in a path and in a preset.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UnitName(String);

impl UnitName {
    pub(super) fn parse(name: &str) -> StepResult<Self> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
        let (stem, suffix) = name.rsplit_once('.').unwrap_or_default();
        let is_suffix = !suffix.is_empty() && suffix.bytes().all(|b| b.is_ascii_lowercase());
        let is_stem = !stem.is_empty() && !stem.starts_with('@') && stem.chars().all(is_allowed);
        if is_stem && is_suffix && name.len() <= 255 {
            return Ok(Self(name.into()));
        }
        Err(format!("{name:?} is not a unit name: up to 255 letters, digits and :-_.\\@"))
    }

    pub(super) fn of_file(path: &Path) -> Option<Self> {
        Self::parse(path.file_name()?.to_str()?).ok()
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// `a@b.c` gives `("a", Some("b"), "c")`.
    fn parts(&self) -> (&str, Option<&str>, &str) {
        let (stem, suffix) = self.0.rsplit_once('.').unwrap_or_default();
        match stem.split_once('@') {
            Some((prefix, instance)) => (prefix, Some(instance), suffix),
            None => (stem, None, suffix),
        }
    }

    pub(super) fn suffix(&self) -> &str {
        self.parts().2
    }

    pub(super) fn is_template(&self) -> bool {
        self.parts().1 == Some("")
    }

    pub(super) fn is_plain(&self) -> bool {
        self.parts().1.is_none()
    }

    pub(super) fn instance(&self) -> Option<&str> {
        self.parts().1.filter(|instance| !instance.is_empty())
    }

    /// The template of an instance.
    pub(super) fn template(&self) -> Option<Self> {
        let (prefix, _, suffix) = self.parts();
        self.instance().map(|_| Self(format!("{prefix}@.{suffix}")))
    }

    /// A template with `instance` filled in. Other names stay as they are.
    pub(super) fn instantiate(&self, instance: Option<&str>) -> StepResult<Self> {
        match (self.parts(), instance) {
            ((prefix, Some(""), suffix), Some(instance)) => {
                Self::parse(&format!("{prefix}@{instance}.{suffix}"))
            }
            _ => Ok(self.clone()),
        }
    }

    /// Replaces the specifiers in `word` that do not depend on the host.
    pub(super) fn expand(&self, word: &str) -> StepResult<String> {
        let (prefix, instance, _) = self.parts();
        let (mut expanded, mut rest) = (String::new(), word);
        while let Some((before, after)) = rest.split_once('%') {
            let mut after = after.chars();
            expanded += before;
            expanded += match after.next() {
                Some('i') => instance.unwrap_or_default(),
                Some('n') => &self.0,
                Some('N') => self.0.rsplit_once('.').unwrap_or_default().0,
                Some('p') => prefix,
                Some('j') => prefix.rsplit('-').next().unwrap_or(prefix),
                Some('u' | 'g') => "root",
                Some('U' | 'G') => "0",
                _ => return Err(format!("{word:?} has a specifier that only the host can expand")),
            };
            rest = after.as_str();
            if expanded.len() > 255 {
                return Err(format!("{word:?} is too long"));
            }
        }
        Ok(expanded + rest)
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) enum Lookup {
    Missing,
    Masked,
    Found(Box<UnitFile>),
}

pub(super) struct UnitFile {
    /// The unit's real name, even if it was looked up by an alias.
    pub name: UnitName,
    pub path: PathBuf,
    pub install: Install,
    /// The text of the unit file, followed by the text of each drop-in.
    pub texts: Vec<String>,
}

impl UnitFile {
    fn read(tree: &mut Tree, name: UnitName, path: PathBuf) -> StepResult<Self> {
        let mut dropins = BTreeMap::new();
        for owner in [Some(name.clone()), name.template()].into_iter().flatten() {
            for directory in SEARCH_PATH {
                for dropin in tree.list(&tree.follow(format!("{directory}/{owner}.d"))?) {
                    if dropin.extension().is_some_and(|extension| extension == "conf") {
                        dropins.entry(dropin.file_name().map(PathBuf::from)).or_insert(dropin);
                    }
                }
            }
        }
        let (mut texts, mut size) = (Vec::new(), 0);
        for file in std::iter::once(&path).chain(dropins.values()) {
            let text = tree.text(file)?;
            size += text.len();
            if size > MAX_UNIT_BYTES {
                return Err(format!("{name} is over {} MiB", MAX_UNIT_BYTES >> 20));
            }
            texts.push(text);
        }
        let install = Install::read(texts.iter().map(String::as_str));
        Ok(Self { name, path, install, texts })
    }
}

pub(super) fn find(tree: &mut Tree, name: &UnitName) -> StepResult<Lookup> {
    let mut name = name.clone();
    for _ in 0..MAX_ALIASES {
        let Some((path, end)) = search(tree, &name)? else { return Ok(Lookup::Missing) };
        match tree.shape(&end) {
            _ if end == Path::new(MASK) => return Ok(Lookup::Masked),
            Some(Shape::File { size: 0 }) => return Ok(Lookup::Masked),
            Some(Shape::File { .. }) => {}
            _ => return Ok(Lookup::Missing),
        }
        let is_in = |directory| tree.follow(directory).is_ok_and(|d| end.parent() == Some(&d));
        let real = if SEARCH_PATH.into_iter().any(is_in) { UnitName::of_file(&end) } else { None };
        match real.map(|real| real.instantiate(name.instance())).transpose()? {
            Some(real) if real != name => name = real,
            _ => {
                let is_link = matches!(tree.shape(&tree.resolve(&path)?), Some(Shape::Symlink(_)));
                let path = if is_link { end } else { path };
                return UnitFile::read(tree, name, path).map(Box::new).map(Lookup::Found);
            }
        }
    }
    Err("its aliases form a loop".into())
}

/// Finds the first file named after the unit, or else after its template. Returns that path, and
/// the path with links resolved.
fn search(tree: &Tree, name: &UnitName) -> StepResult<Option<(PathBuf, PathBuf)>> {
    for name in [Some(name.clone()), name.template()].into_iter().flatten() {
        for directory in SEARCH_PATH {
            let path = Path::new(directory).join(name.as_str());
            if tree.stat(&tree.resolve(&path)?).is_some() {
                return tree.follow(&path).map(|end| Some((path, end)));
            }
        }
    }
    Ok(None)
}
