//! Writes a JSON Patch that touches only what changes.

use std::fmt::{Display, Write};

use serde_json::Value;

use super::pod::{Pod, Resource};
use super::sizing::Size;
use super::{Resize, Role};

#[derive(Default)]
pub(super) struct Patch(String);

impl Patch {
    /// `add` also replaces. `path` must be escaped already, and `value` be JSON.
    fn add(&mut self, path: impl Display, value: impl Display) {
        let separator = if self.0.is_empty() { '[' } else { ',' };
        // Writing to a String cannot fail.
        let _ = write!(self.0, r#"{separator}{{"op":"add","path":"{path}","value":{value}}}"#);
    }

    pub(super) fn finish(self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0 + "]")
    }

    pub(super) fn relabel(&mut self, pod: &Pod) {
        if pod.spec.security_context.is_none() {
            self.add("/spec/securityContext", "{}");
        }
        self.add("/spec/securityContext/seLinuxOptions", r#"{"type":"spc_t"}"#);
    }

    pub(super) fn annotate(&mut self, pod: &Pod, resizes: &[Resize]) {
        for (index, (key, text)) in
            resizes.iter().filter_map(|resize| resize.note.as_ref()).enumerate()
        {
            if index == 0 && pod.metadata.is_none() {
                self.add("/metadata", "{}");
            }
            if index == 0 && pod.annotations().is_none() {
                self.add("/metadata/annotations", "{}");
            }
            // The container's name has not been validated yet, so it may hold anything.
            let quoted = Value::from(key.replace('~', "~0").replace('/', "~1")).to_string();
            let token = &quoted[1..quoted.len() - 1];
            self.add(format_args!("/metadata/annotations/{token}"), format_args!("\"{text}\""));
        }
    }

    pub(super) fn resize(&mut self, resize: &Resize) {
        let list = if resize.role == Role::App { "containers" } else { "initContainers" };
        let path = format_args!("/spec/{list}/{}/resources", resize.index);
        let mut has_resources = resize.container.resources.is_some();
        let submitted = resize.container.resources.unwrap_or_default();
        let sections: [(_, _, fn(Size) -> _); 2] = [
            ("limits", submitted.limits.is_some(), |size| size.limit),
            ("requests", submitted.requests.is_some(), |size| size.request),
        ];
        for (section, mut has_section, pick) in sections {
            for resource in Resource::ALL {
                let (before, after) =
                    (pick(resize.before.get(resource)), pick(resize.after.get(resource)));
                let Some(value) = after.filter(|_| after != before) else { continue };
                if !std::mem::replace(&mut has_resources, true) {
                    self.add(path, "{}");
                }
                if !std::mem::replace(&mut has_section, true) {
                    self.add(format_args!("{path}/{section}"), "{}");
                }
                self.add(
                    format_args!("{path}/{section}/{}", resource.name()),
                    format_args!("\"{value}\""),
                );
            }
        }
    }
}
