//! Writes a JSON Patch that touches only what changes.

use std::fmt::{Display, Write};

use serde_json::Value;

use crate::change::{Role, SizeChange};
use crate::pod::Pod;
use crate::size::{Resource, Size};

#[derive(Default)]
pub(crate) struct Patch(String);

impl Patch {
    /// `add` also replaces. `path` must be escaped already, and `value` be JSON.
    fn add(&mut self, path: impl Display, value: impl Display) {
        let separator = if self.0.is_empty() { '[' } else { ',' };
        // Writing to a String cannot fail.
        let _ = write!(self.0, r#"{separator}{{"op":"add","path":"{path}","value":{value}}}"#);
    }

    pub(crate) fn finish(self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0 + "]")
    }

    pub(crate) fn relabel(&mut self, pod: &Pod) {
        if pod.spec.security_context.is_none() {
            self.add("/spec/securityContext", "{}");
        }
        self.add("/spec/securityContext/seLinuxOptions", r#"{"type":"spc_t"}"#);
    }

    pub(crate) fn annotate(&mut self, pod: &Pod, changes: &[SizeChange]) {
        for (index, (key, text)) in
            changes.iter().filter_map(|change| change.annotation.as_ref()).enumerate()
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

    pub(crate) fn resize(&mut self, change: &SizeChange) {
        let path = match change.role {
            Role::Pod => "/spec/resources".to_owned(),
            Role::App => format!("/spec/containers/{}/resources", change.index),
            Role::Init | Role::Sidecar => {
                format!("/spec/initContainers/{}/resources", change.index)
            }
        };
        let mut has_resources = change.submitted.is_some();
        let submitted = change.submitted.copied().unwrap_or_default();
        // Unlike `change.before`, these lack the pod-level requests that the API server defaults.
        let written = submitted.sizes().unwrap_or_default();
        let sections: [(_, _, fn(Size) -> _); 2] = [
            ("limits", submitted.limits.is_some(), |size| size.limit),
            ("requests", submitted.requests.is_some(), |size| size.request),
        ];
        for (section, mut has_section, pick) in sections {
            for resource in Resource::ALL {
                let Some(value) = pick(change.after.get(resource)) else { continue };
                if pick(written.get(resource)) == Some(value) {
                    continue;
                }
                if !std::mem::replace(&mut has_resources, true) {
                    self.add(&path, "{}");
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
