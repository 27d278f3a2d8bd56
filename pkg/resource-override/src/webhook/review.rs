//! Reads an AdmissionReview without copying it, and writes the answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::mutation::{Mutation, Pod, Text};

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request: Review<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Review<'a> {
    #[serde(borrow)]
    uid: Text<'a>,
    #[serde(default)]
    pub(super) namespace: Text<'a>,
    operation: Text<'a>,
    resource: Resource<'a>,
    #[serde(default)]
    sub_resource: Text<'a>,
    pub(super) dry_run: Option<bool>,
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Resource<'a> {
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
    status: Option<Refusal>,
}

#[derive(Debug, Serialize)]
pub(super) struct Refusal {
    pub(super) code: u16,
    pub(super) message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Answer<'a>,
}

impl<'a> Review<'a> {
    pub(super) fn parse(body: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(body).map(|envelope: Envelope| envelope.request)
    }

    /// The pod, if this is about creating one.
    pub(super) fn new_pod(&self) -> Result<Option<Pod<'a>>, Refusal> {
        let subject =
            [&self.operation, &self.resource.group, &self.resource.resource, &self.sub_resource];
        if subject.map(|text| &*text.0) != ["CREATE", "", "pods", ""] {
            return Ok(None);
        }
        // The namespace becomes part of a URL.
        if !crate::policy::is_dns_label(&self.namespace.0) {
            return Err(Refusal {
                code: 400,
                message: "request.namespace is not the name of a namespace".into(),
            });
        }
        let refusal = |cause: serde_json::Error| Refusal {
            code: 400,
            message: format!("cannot read the pod: {:.300}", cause.to_string()),
        };
        serde_json::from_str(self.object.map_or("null", RawValue::get)).map(Some).map_err(refusal)
    }

    pub(super) fn answer(&self, verdict: Result<Mutation, Refusal>) -> serde_json::Result<Vec<u8>> {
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
        serde_json::to_vec(&Reply {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response,
        })
    }
}
