//! Disks, arrays, volumes and filesystems.

use std::collections::HashSet;

use serde::de::IgnoredAny;

use super::entries::check_path;
use super::is_set;
use super::sources::is_http;
use crate::field::Rules;
use crate::report::FieldReport;
use crate::types::*;

/// Each format, and the longest label that it takes.
const FORMATS: [(&str, usize); 6] =
    [("ext4", 16), ("btrfs", 256), ("xfs", 12), ("swap", 15), ("vfat", 11), ("none", usize::MAX)];

impl Rules for Disk {
    fn validate(&self, report: &mut FieldReport) {
        check_path("device", &self.device, report);
        let mut labels = HashSet::new();
        let mut extents = Vec::new();
        for (index, partition) in self.partitions.iter().enumerate() {
            if partition.label.as_ref().is_some_and(|label| !labels.insert(label)) {
                report.at("partitions", |r| r.error_at(index, "repeats another partition's label"));
            }
            if let (Some(start @ 1..), Some(size)) = (partition.start_mib, partition.size_mib) {
                extents.push((start, start.saturating_add(size.max(1)), index));
            }
        }
        extents.sort_unstable();
        for ((_, end, _), (start, _, index)) in extents.iter().zip(extents.iter().skip(1)) {
            if start < end {
                report.at("partitions", |r| r.error_at(*index, "overlaps another partition"));
            }
        }
    }
}

impl Rules for Partition {
    fn validate(&self, report: &mut FieldReport) {
        let is_described = self.label.is_some()
            || is_set(&self.guid)
            || is_set(&self.type_guid)
            || self.start_mib.or(self.size_mib).is_some();
        let is_consistent = self.should_exist != Some(false) || !is_described;
        report.require("shouldExist", is_consistent, "if false, only a number may be given");
        let is_named = self.number != 0 || self.label.is_some();
        report.require("number", is_named, "a number or a label is required");
        check_label(&self.label, 36, report);
        let has_colon = self.label.as_ref().is_some_and(|label| label.contains(':'));
        report.require("label", !has_colon, "must hold no colon");
        for (key, guid) in [("guid", &self.guid), ("typeGuid", &self.type_guid)] {
            report.require(
                key,
                !is_set(guid) || guid.as_deref().is_some_and(is_guid),
                "is not a GUID",
            );
        }
    }
}

fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

fn check_label(label: &Option<String>, limit: usize, report: &mut FieldReport) {
    let fits = label.as_ref().is_none_or(|label| label.len() <= limit);
    report.require("label", fits, format_args!("must be at most {limit} bytes long"));
}

impl Rules for Filesystem {
    fn validate(&self, report: &mut FieldReport) {
        check_path("device", &self.device, report);
        if let Some(path) = self.path.as_deref().filter(|path| !path.is_empty()) {
            check_path("path", path, report);
        }
        let format = self.format.as_deref().unwrap_or_default();
        match FORMATS.iter().find(|(name, _)| *name == format) {
            Some(("none", _)) if report.minor < 3 => {
                report.error_at("format", "none needs ignition.version 3.3.0 or later");
            }
            Some((_, label_limit)) => check_label(&self.label, *label_limit, report),
            None if format.is_empty() => {
                let is_described = [&self.path, &self.label, &self.uuid].into_iter().any(is_set)
                    || self.wipe_filesystem == Some(true)
                    || !self.options.is_empty()
                    || !self.mount_options.is_empty();
                report.require("format", !is_described, "is required by the other fields");
            }
            None => report.error_at("format", "must be ext4, btrfs, xfs, swap, vfat or none"),
        }
    }
}

impl Rules for Raid {
    fn validate(&self, report: &mut FieldReport) {
        let level = self.level.as_deref().unwrap_or_default();
        let number = level.strip_prefix("raid").unwrap_or(level);
        if matches!(level, "linear" | "stripe") || number == "0" {
            let has_spares = self.spares.is_some_and(|spares| spares != 0);
            report.require("spares", !has_spares, "this level takes none");
        } else if level != "mirror" && !matches!(number, "1" | "4" | "5" | "6" | "10") {
            report.error_at("level", "must be linear, stripe, mirror, or raid0, 1, 4, 5, 6 or 10");
        }
        let has_devices = !self.devices.is_empty() || report.minor < 3;
        report.require("devices", has_devices, "is required");
        self.devices.iter().for_each(|device| check_path("devices", device, report));
    }
}

impl Rules for Luks {
    fn validate(&self, report: &mut FieldReport) {
        report.require("name", !self.name.contains('/'), "must hold no slash");
        check_label(&self.label, 47, report);
        check_path("device", self.device.as_deref().unwrap_or_default(), report);
        let Clevis { custom, tang, threshold, tpm2 } = &self.clevis;
        let has_pins = !tang.is_empty() || *tpm2 == Some(true) || threshold.is_some_and(|n| n != 0);
        let is_custom = is_set(&custom.pin);
        report.require("clevis", !(is_custom && has_pins), "custom excludes the other fields");
        let has_other_key = is_custom || has_pins || is_set(&self.key_file.source);
        let has_card = self.cex.enabled == Some(true);
        report.require("cex", !(has_card && has_other_key), "excludes clevis and keyFile");
    }
}

impl ClevisCustom {
    pub(crate) fn has_other_pin(&self) -> bool {
        !matches!(self.pin.as_deref(), None | Some("" | "tpm2" | "tang" | "sss"))
    }
}

impl Rules for ClevisCustom {
    fn validate(&self, report: &mut FieldReport) {
        if is_set(&self.pin) || is_set(&self.config) || self.needs_network == Some(true) {
            report.require("pin", is_set(&self.pin), "is required");
            let is_allowed = report.minor >= 6 || !self.has_other_pin();
            report.require("pin", is_allowed, "must be tpm2, tang or sss before version 3.6.0");
            report.require("config", is_set(&self.config), "is required");
        }
    }
}

impl Rules for Tang {
    fn validate(&self, report: &mut FieldReport) {
        report.require("url", is_http(&self.url), "must be an http or https URL");
        report.require("thumbprint", is_set(&self.thumbprint), "is required");
        let is_json =
            |text: &str| text.is_empty() || serde_json::from_str::<IgnoredAny>(text).is_ok();
        report.require(
            "advertisement",
            self.advertisement.as_deref().is_none_or(is_json),
            "is not JSON",
        );
    }
}
