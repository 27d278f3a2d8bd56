//! Reads an AdmissionReview without copying it, and writes the answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_sizing::{Pod, Text, is_dns_label};
use serde::de::Error;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::names::{PROBE_ANSWER, PROBE_LABEL};

/// The answer repeats the UID, which an API server makes of 36 bytes.
const LONGEST_UID: usize = 256;

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request: AdmissionRequest<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AdmissionRequest<'a> {
    #[serde(borrow)]
    uid: Text<'a>,
    #[serde(default)]
    pub(super) namespace: Text<'a>,
    operation: Text<'a>,
    resource: RequestResource<'a>,
    #[serde(default)]
    sub_resource: Text<'a>,
    pub(super) dry_run: Option<bool>,
    object: Option<&'a RawValue>,
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct RequestResource<'a> {
    #[serde(borrow, default)]
    group: Text<'a>,
    resource: Text<'a>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Denial>,
}

/// The answer to a request that is allowed.
#[derive(Debug, Default)]
pub(super) struct Mutation {
    /// A JSON Patch, unless nothing changes.
    pub(super) patch: Option<String>,
    pub(super) warnings: Vec<String>,
}

impl Mutation {
    pub(super) fn answer_to_probe() -> Self {
        let path = format!("/metadata/labels/{}", PROBE_LABEL.replace('/', "~1"));
        let patch = serde_json::json!([{"op": "add", "path": path, "value": PROBE_ANSWER}]);
        Self { patch: Some(patch.to_string()), warnings: Vec::new() }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Denial {
    pub(super) code: u16,
    pub(super) message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AnsweredReview<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Answer<'a>,
}

impl<'a> AdmissionRequest<'a> {
    pub(super) fn parse(body: &'a [u8]) -> serde_json::Result<Self> {
        let Envelope { request } = serde_json::from_slice(body)?;
        if request.uid.0.len() > LONGEST_UID {
            return Err(Error::custom(format_args!("request.uid is over {LONGEST_UID} bytes")));
        }
        Ok(request)
    }

    fn subject(&self) -> [&str; 4] {
        [&self.operation, &self.resource.group, &self.resource.resource, &self.sub_resource]
            .map(|text| &*text.0)
    }

    /// Whether this is the dry run by which the operator checks that API servers reach the webhook.
    pub(super) fn is_probe(&self) -> bool {
        self.dry_run == Some(true) && self.subject() == ["UPDATE", "", "configmaps", ""]
    }

    /// The pod, if it is being created or resized. A resize also gives the pod as it was.
    pub(super) fn pods(&self) -> Result<Option<(Pod<'a>, Option<Pod<'a>>)>, Denial> {
        let read = |object: Option<&'a RawValue>| {
            serde_json::from_str(object.map_or("null", RawValue::get)).map_err(|cause| Denial {
                code: 400,
                message: format!("cannot read the pod: {:.300}", cause.to_string()),
            })
        };
        let former = match self.subject() {
            ["CREATE", "", "pods", ""] => None,
            ["UPDATE", "", "pods", "resize"] => Some(read(self.old_object)?),
            _ => return Ok(None),
        };
        // The namespace becomes part of a URL.
        if !is_dns_label(&self.namespace.0) {
            return Err(Denial {
                code: 400,
                message: "request.namespace is not the name of a namespace".into(),
            });
        }
        Ok(Some((read(self.object)?, former)))
    }

    pub(super) fn answer(&self, verdict: Result<Mutation, Denial>) -> serde_json::Result<Vec<u8>> {
        let uid = &self.uid.0;
        let response = match verdict {
            Ok(Mutation { patch, warnings }) => Answer {
                uid,
                allowed: true,
                patch_type: patch.is_some().then_some("JSONPatch"),
                patch: patch.map(|patch| BASE64_STANDARD.encode(patch)),
                warnings,
                status: None,
            },
            Err(refusal) => Answer { uid, status: Some(refusal), ..Default::default() },
        };
        serde_json::to_vec(&AnsweredReview {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response,
        })
    }
}
