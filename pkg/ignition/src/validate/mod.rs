//! The rules of each object, beyond its fields' types and its lists' uniqueness.

mod devices;
mod entries;
mod sources;

use std::collections::HashSet;

use crate::field::Rules;
use crate::report::FieldReport;
use crate::types::*;
use crate::{merge, unit};

pub(crate) use entries::clean;

const UNIT_TYPES: [&str; 12] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];

impl Rules for Cex {}
impl Rules for Clevis {}
impl Rules for Group {}
impl Rules for Ignition {}
impl Rules for Passwd {}
impl Rules for Security {}
impl Rules for Systemd {}
impl Rules for Timeouts {}
impl Rules for User {}

impl Rules for Config {
    fn validate(&self, report: &mut FieldReport) {
        let mut unit_files = HashSet::new();
        for unit in &self.systemd.units {
            if is_set(&unit.contents) {
                unit_files.insert(unit.name.clone());
            }
            let dropins = unit.dropins.iter().filter(|dropin| is_set(&dropin.contents));
            unit_files.extend(dropins.map(|dropin| format!("{}.d/{}", unit.name, dropin.name)));
        }
        for entry in self.storage.entries() {
            let name = entry.path.strip_prefix("/etc/systemd/system/");
            if name.is_some_and(|name| unit_files.contains(name)) {
                let message = format_args!("{:?} is also written by systemd.units", entry.path);
                report.at("storage", |report| entry.error(report, message));
            }
        }
    }
}

impl Rules for KernelArguments {
    fn validate(&self, report: &mut FieldReport) {
        let wanted: HashSet<_> = self.should_exist.iter().collect();
        for (index, argument) in self.should_not_exist.iter().enumerate() {
            if wanted.contains(argument) {
                report.at("shouldNotExist", |r| r.error_at(index, "is also in shouldExist"));
            }
        }
    }

    fn before_merge(layers: &mut [Self]) {
        merge::drop_reversed_arguments(layers);
    }
}

impl Rules for Unit {
    fn validate(&self, report: &mut FieldReport) {
        check_unit_file(&self.name, &UNIT_TYPES, &self.contents, report);
    }
}

impl Rules for Dropin {
    fn validate(&self, report: &mut FieldReport) {
        check_unit_file(&self.name, &["conf"], &self.contents, report);
    }
}

fn check_unit_file(
    name: &str,
    suffixes: &[&str],
    contents: &Option<String>,
    report: &mut FieldReport,
) {
    if !name.rsplit_once('.').is_some_and(|(_, suffix)| suffixes.contains(&suffix)) {
        report.error_at("name", format_args!("{name:?} must end in .{}", suffixes.join(" or .")));
    }
    // The name becomes part of a path and of a line in a preset file.
    let is_plain = !name.contains(|c: char| c == '/' || c.is_control());
    report.require("name", is_plain, "must hold no slash or control character");
    if let Some(Err(error)) = contents.as_deref().map(unit::check) {
        report.error_at("contents", error);
    }
}

pub(crate) fn is_set(text: &Option<String>) -> bool {
    text.as_ref().is_some_and(|text| !text.is_empty())
}
