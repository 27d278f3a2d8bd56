//! The objects whose JSON needs more than reading field by field.

use serde_json::Value;

use crate::field::Read;
use crate::report::FieldReport;
use crate::validate::is_set;
use crate::{File, Resource, data_url};

/// Reads a resource. Its `inline` text, which Ignition itself does not know, becomes its source.
pub(crate) fn read_resource(mut value: Value, report: &mut FieldReport) -> Resource {
    let inline = value.as_object_mut().and_then(|object| {
        let key = object.keys().find(|key| key.eq_ignore_ascii_case("inline"))?.clone();
        object.remove(&key).filter(|text| !text.is_null())
    });
    let mut resource = Resource::read_fields(value, report);
    let Some(inline) = inline else { return resource };
    if !inline.is_string() {
        report.error_at("inline", "must be text; put it in quotes, or after a |");
        return resource;
    }
    report.require("inline", !is_set(&resource.source), "cannot be set together with source");
    report.require("compression", !is_set(&resource.compression), "cannot be set for inline text");
    resource.source = Some(data_url::encode(String::read(inline, report).as_bytes()));
    resource
}

/// Reads a file, and refuses one that a misplaced key would leave empty.
pub(crate) fn read_file(value: Value, report: &mut FieldReport) -> File {
    report.last_unknown_key = None;
    let file = File::read_fields(value, report);
    let has_contents = match &file.append[..] {
        [] => is_set(&file.contents.source),
        parts => parts.iter().all(|part| is_set(&part.source)),
    };
    if !has_contents {
        refuse_unknown_key(report);
    }
    file
}

/// Call this for a file entry that has no contents, once it has been read.
pub(crate) fn refuse_unknown_key(report: &mut FieldReport) {
    if let Some(path) = report.last_unknown_key.take() {
        let message = "the file would be empty, since this key is ignored; \
                       give its text in contents.inline, or its URL in contents.source";
        report.error_in(&path, message);
    }
}
