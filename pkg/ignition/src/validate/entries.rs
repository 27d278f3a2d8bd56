//! Files, directories and links.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use super::is_set;
use crate::field::Rules;
use crate::merge;
use crate::report::FieldReport;
use crate::types::*;

/// Linux's PATH_MAX, which also bounds the work of looking up a path's parents.
const MAX_PATH_BYTES: usize = 4096;

/// A file, directory or link, and its place in the config.
pub(super) struct Entry<'a> {
    list: &'static str,
    index: usize,
    pub(super) path: &'a str,
}

impl Entry<'_> {
    pub(super) fn error(&self, report: &mut FieldReport, message: impl Display) {
        report.at(self.list, |report| report.at(self.index, |r| r.error_at("path", message)));
    }
}

impl Storage {
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let entry = |list, index, path| Entry { list, index, path };
        let directories = self.directories.iter().enumerate();
        let (files, links) = (self.files.iter().enumerate(), self.links.iter().enumerate());
        (directories.map(move |(index, directory)| entry("directories", index, &*directory.path)))
            .chain(files.map(move |(index, file)| entry("files", index, &*file.path)))
            .chain(links.map(move |(index, link)| entry("links", index, &*link.path)))
    }
}

impl Rules for Storage {
    fn validate(&self, report: &mut FieldReport) {
        if self.links.is_empty() && self.directories.is_empty() {
            return;
        }
        let links: HashSet<_> = self.links.iter().map(|link| link.path.as_str()).collect();
        let mut lists = HashMap::new();
        for entry in self.entries().filter(|entry| entry.path.len() < MAX_PATH_BYTES) {
            let path = entry.path;
            let list = *lists.entry(path).or_insert(entry.list);
            if list != entry.list {
                entry.error(report, format_args!("{path:?} is also in storage.{list}"));
            }
            let mut parents = path.match_indices('/').skip(1).map(|(end, _)| &path[..end]);
            if let Some(link) = parents.find(|parent| links.contains(parent)) {
                entry.error(report, format_args!("{path:?} is below the link {link:?}"));
            }
        }
        for (index, link) in self.links.iter().enumerate().filter(|(_, l)| l.hard == Some(true)) {
            let target = clean(link.target.as_deref().unwrap_or_default());
            if lists.get(target.as_str()) == Some(&"directories") {
                let message = "a hard link cannot point at a directory";
                report.at("links", |report| report.at(index, |r| r.error_at("target", message)));
            }
        }
    }

    fn before_merge(layers: &mut [Self]) {
        merge::drop_replaced_entries(layers);
    }
}

impl Rules for File {
    fn validate(&self, report: &mut FieldReport) {
        check_path("path", &self.path, report);
        check_mode(self.mode, report);
        let has_contents = self.overwrite != Some(true) || self.contents.source.is_some();
        report.require("overwrite", has_contents, "cannot be true without contents.source");
    }

    fn before_merge(layers: &mut [Self]) {
        merge::pin_compression(layers);
    }
}

impl Rules for Directory {
    fn validate(&self, report: &mut FieldReport) {
        check_path("path", &self.path, report);
        check_mode(self.mode, report);
    }
}

impl Rules for Link {
    fn validate(&self, report: &mut FieldReport) {
        check_path("path", &self.path, report);
        report.require("target", is_set(&self.target), "is required");
    }
}

impl Rules for Owner {
    fn validate(&self, report: &mut FieldReport) {
        if self.id.is_some() && is_set(&self.name) {
            report.error("cannot have both id and name");
        }
    }

    fn before_merge(layers: &mut [Self]) {
        merge::drop_replaced_owners(layers);
    }
}

fn check_mode(mode: Option<u32>, report: &mut FieldReport) {
    if let Some(mode) = mode.filter(|&mode| mode > 0o7777) {
        let hint = crate::mode::decimal_hint(mode);
        report
            .error_at("mode", format_args!("{mode} is octal 0{mode:o}, which is not a mode{hint}"));
    }
}

pub(super) fn check_path(key: &'static str, path: &str, report: &mut FieldReport) {
    let is_dirty = |name| matches!(name, "" | "." | "..");
    match path.strip_prefix('/') {
        _ if path.is_empty() => report.error_at(key, "is required"),
        _ if path.len() >= MAX_PATH_BYTES => report.error_at(key, "is longer than Linux allows"),
        _ if path.contains('\0') => report.error_at(key, "must hold no NUL character"),
        None => report.error_at(key, format_args!("{path:?} must start with /")),
        Some(rest) if !rest.is_empty() && rest.split('/').any(is_dirty) => {
            report.error_at(key, format_args!("{path:?} must be written {:?}", clean(path)));
        }
        Some(_) => {}
    }
}

/// An absolute path without `.`, `..` or spare slashes. Any other is returned as it is.
pub(crate) fn clean(path: &str) -> String {
    if !path.starts_with('/') {
        return path.to_owned();
    }
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}
