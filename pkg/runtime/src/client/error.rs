//! What an error of the API server means to a controller.

use kube::core::Status;

/// The server's message may quote a whole object, but conditions and events must be short.
const MAX_MESSAGE_CHARACTERS: usize = 1000;

/// Tells the API server's refusals apart.
pub trait ApiErrorExt {
    /// The server's answer, if there was one.
    fn api_status(&self) -> Option<&Status>;

    /// The cause in the server's own words, without the dump of its answer that kube adds.
    fn message(&self) -> String;

    /// The HTTP status, if the server answered.
    fn code(&self) -> Option<u16> {
        self.api_status().map(|status| status.code)
    }

    /// The object, or its kind, does not exist.
    fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A precondition failed, or the object already exists.
    fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The server would refuse the same request again, so the user has to be told.
    fn is_permanent(&self) -> bool {
        self.api_status().is_some_and(|status| {
            // etcd's own size limit comes back as an internal error.
            let is_too_large =
                ["too large", "larger than max"].iter().any(|x| status.message.contains(x));
            matches!(status.code, 400 | 403 | 413 | 422) || is_too_large
        })
    }
}

impl ApiErrorExt for kube::Error {
    fn api_status(&self) -> Option<&Status> {
        match self {
            Self::Api(status) => Some(status),
            _ => None,
        }
    }

    fn message(&self) -> String {
        match self.api_status() {
            Some(status) => status.message.chars().take(MAX_MESSAGE_CHARACTERS).collect(),
            None => self.to_string(),
        }
    }
}

impl ApiErrorExt for anyhow::Error {
    fn api_status(&self) -> Option<&Status> {
        self.downcast_ref::<kube::Error>()?.api_status()
    }

    /// Keeps the context that was added to the server's error.
    fn message(&self) -> String {
        let mut parts = Vec::new();
        for cause in self.chain() {
            if let Some(refusal @ kube::Error::Api(_)) = cause.downcast_ref() {
                parts.push(refusal.message());
                break;
            }
            parts.push(cause.to_string());
        }
        parts.join(": ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(code: u16, message: &str) -> kube::Error {
        kube::Error::Api(Status::failure(message, "Reason").with_code(code).boxed())
    }

    #[test]
    fn only_refusals_that_a_retry_cannot_mend_are_permanent() {
        for (code, message, expected) in [
            (400, "", true),
            (403, "", true),
            (413, "", true),
            (422, "", true),
            (500, "etcdserver: request is too large", true),
            (500, "trying to send message larger than max (3 vs. 2)", true),
            (500, "etcdserver: leader changed", false),
            (401, "", false),
            (404, "", false),
            (409, "", false),
            (429, "", false),
        ] {
            assert_eq!(refusal(code, message).is_permanent(), expected, "{code} {message}");
        }
    }

    #[test]
    fn a_message_has_the_context_and_the_servers_words() {
        let error = anyhow::Error::from(refusal(403, "forbidden"));
        assert_eq!(error.message(), "forbidden");
        let error = error.context("cannot create the Job");
        assert_eq!(error.message(), "cannot create the Job: forbidden");
        assert!(error.is_permanent());
    }
}
