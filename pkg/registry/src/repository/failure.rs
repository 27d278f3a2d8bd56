//! What a registry's refusal means.

use http::StatusCode;
use serde::Deserialize;

use crate::{
    Error, ErrorKind,
    net::{Reply, kind_of_status},
};

const MAX_BODY: u64 = 64 << 10;
const MAX_MESSAGE_CHARS: usize = 300;

#[derive(Default, Deserialize)]
struct ErrorBody {
    errors: Vec<ErrorEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorEntry {
    code: String,
    message: String,
}

/// Turns a failed reply into an error. `secrets` are masked, in case the registry repeats them.
pub(super) async fn explain(reply: Reply, secrets: &[String]) -> Error {
    let (status, plain) = (reply.status(), reply.failure());
    let body = reply.bytes(MAX_BODY).await.ok().flatten().unwrap_or_default();
    let Some(entry) =
        serde_json::from_slice::<ErrorBody>(&body).unwrap_or_default().errors.into_iter().next()
    else {
        return plain;
    };
    let said = format!("{}: {}", entry.code, entry.message);
    let said = secrets
        .iter()
        .filter(|secret| !secret.is_empty())
        .fold(said, |said, secret| said.replace(secret, "***"));
    let said: String = said
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c })
        .take(MAX_MESSAGE_CHARS)
        .collect();
    let message = format!("{plain}: {said}");
    plain.reworded(classify(status, &entry), message)
}

fn classify(status: StatusCode, entry: &ErrorEntry) -> ErrorKind {
    // Quay's status for this is 409, which otherwise means a passing conflict.
    if entry.code == "TAG_IMMUTABLE" {
        return ErrorKind::Refused;
    }
    let by_status = kind_of_status(status);
    if by_status != ErrorKind::Refused {
        return by_status;
    }
    let message = entry.message.to_lowercase();
    match entry.code.as_str() {
        "MANIFEST_UNKNOWN" | "NAME_UNKNOWN" => ErrorKind::NotFound,
        "BLOB_UNKNOWN" | "NOT_FOUND" | "TAG_EXPIRED" if status == StatusCode::NOT_FOUND => {
            ErrorKind::NotFound
        }
        "UNKNOWN"
            if ["not found", "deleted", "expired"].iter().any(|word| message.contains(word)) =>
        {
            ErrorKind::NotFound
        }
        "UNAUTHORIZED" | "DENIED" => ErrorKind::Denied,
        // Uploads are verified first, so the data was damaged in transit or the session was lost.
        "BLOB_UPLOAD_UNKNOWN"
        | "BLOB_UPLOAD_INVALID"
        | "DIGEST_INVALID"
        | "SIZE_INVALID"
        | "TOOMANYREQUESTS" => ErrorKind::Unavailable,
        "NAME_INVALID" | "TAG_INVALID" => ErrorKind::Invalid,
        _ => ErrorKind::Refused,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_registrys_own_word_proves_absence() {
        for (status, code, message, kind) in [
            (404, "MANIFEST_UNKNOWN", "", ErrorKind::NotFound),
            (404, "NAME_UNKNOWN", "", ErrorKind::NotFound),
            (404, "NOT_FOUND", "", ErrorKind::NotFound),
            (404, "UNKNOWN", "Tag v1 was deleted or has expired", ErrorKind::NotFound),
            (404, "TAG_EXPIRED", "", ErrorKind::NotFound),
            (409, "TAG_IMMUTABLE", "", ErrorKind::Refused),
            (412, "PRECONDITION", "", ErrorKind::Refused),
            (404, "UNKNOWN", "no route", ErrorKind::Refused),
            (404, "", "", ErrorKind::Refused),
            (500, "UNKNOWN", "database not found", ErrorKind::Unavailable),
            (503, "MANIFEST_UNKNOWN", "", ErrorKind::Unavailable),
            (401, "NAME_UNKNOWN", "", ErrorKind::Denied),
            (403, "", "", ErrorKind::Denied),
            (400, "DENIED", "", ErrorKind::Denied),
            (400, "BLOB_UNKNOWN", "", ErrorKind::Refused),
            (400, "DIGEST_INVALID", "", ErrorKind::Unavailable),
            (400, "NAME_INVALID", "", ErrorKind::Invalid),
            (405, "UNSUPPORTED", "", ErrorKind::Refused),
            (409, "", "", ErrorKind::Unavailable),
            (429, "", "", ErrorKind::Unavailable),
        ] {
            let entry = ErrorEntry { code: code.into(), message: message.into() };
            assert_eq!(
                classify(StatusCode::from_u16(status).unwrap(), &entry),
                kind,
                "{status} {code}"
            );
        }
    }
}
