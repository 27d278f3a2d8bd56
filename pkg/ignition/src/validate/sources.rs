//! URLs, hashes and headers. Messages quote no URL, since one may hold a credential.

use std::io;

use url::Url;

use super::is_set;
use crate::contents::{ContentsError, Hash};
use crate::field::Rules;
use crate::report::FieldReport;
use crate::types::*;
use crate::{MAX_CONTENT_BYTES, merge};

/// Each remote scheme, and the minor version that brought it.
const SCHEMES: [(&str, u8); 6] =
    [("http", 0), ("https", 0), ("tftp", 0), ("s3", 0), ("gs", 2), ("arn", 4)];

impl Resource {
    /// The scheme, host and port of an HTTP or HTTPS source.
    pub(crate) fn http_origin(&self) -> Option<url::Origin> {
        let url = self.remote().filter(|url| is_http(url))?;
        Some(Url::parse(url).ok()?.origin())
    }

    fn check_hash(&self, stored: &[u8], report: &mut FieldReport) {
        let (Some(budget), Some(_)) = (report.hash_budget, &self.verification.hash) else {
            return;
        };
        let mut decoded = Counter(0);
        let result = self.decode_into(stored, budget, &mut decoded);
        report.hash_budget = Some(budget.saturating_sub(decoded.0));
        match result {
            // The last two are reported on their own fields.
            Ok(()) | Err(ContentsError::Compression | ContentsError::MalformedHash) => {}
            Err(ContentsError::TooLarge(_)) => {
                report.hash_budget = None;
                let limit = MAX_CONTENT_BYTES >> 20;
                report.error_at("source", format_args!("takes the config over {limit} MiB"));
            }
            Err(error @ ContentsError::HashMismatch) => {
                report.at("verification", |report| report.error_at("hash", error));
            }
            Err(error) => report.error_at("source", error),
        }
    }
}

struct Counter(u64);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Rules for Resource {
    fn validate(&self, report: &mut FieldReport) {
        let is_known = matches!(self.compression.as_deref(), None | Some("" | "gzip"));
        report.require("compression", is_known, "must be \"gzip\" or empty");
        let is_verifiable = self.verification.hash.is_none() || self.source.is_some();
        report.require("verification", is_verifiable, "needs a source");
        let takes_headers = self.http_headers.is_empty() || self.http_origin().is_some();
        report.require("httpHeaders", takes_headers, "need an http or https source");
        if let Some(Err(cause)) = self.remote().map(|url| check_remote(url, report.minor)) {
            report.error_at("source", cause);
        }
        if report.hash_budget.is_none() {
            return;
        }
        match self.stored() {
            Ok(Some(stored)) => self.check_hash(&stored, report),
            Ok(None) => {}
            Err(error) => report.error_at("source", error),
        }
    }

    fn before_merge(layers: &mut [Self]) {
        merge::drop_replaced_sources(layers);
    }
}

fn check_remote(text: &str, minor: u8) -> Result<(), String> {
    // The URL parser would drop these without a word.
    if text.starts_with(' ') || text.contains(char::is_control) {
        return Err("is not a URL: it holds a line break, a tab or a leading space".into());
    }
    let url = Url::parse(text)
        .map_err(|error| format!("is not a URL ({error}); inline text starts with \"data:,\""))?;
    let scheme = url.scheme();
    let known = SCHEMES.iter().find(|(name, _)| *name == scheme);
    let (_, since) = known.ok_or("the scheme must be data, http, https, tftp, s3, gs or arn")?;
    if minor < *since {
        return Err(format!("the scheme {scheme} needs ignition.version 3.{since}.0 or later"));
    }
    if scheme == "arn" && !is_s3_object(url.path()) {
        return Err("is not the ARN of an S3 object".into());
    }
    let lacks_version =
        url.query_pairs().any(|(key, value)| key == "versionId" && value.is_empty());
    if matches!(scheme, "s3" | "arn") && lacks_version {
        return Err("versionId is empty".into());
    }
    Ok(())
}

fn is_s3_object(arn: &str) -> bool {
    let [_, "s3", _, _, resource] = arn.splitn(5, ':').collect::<Vec<_>>()[..] else {
        return false;
    };
    resource.strip_prefix("accesspoint/").unwrap_or(resource).contains('/')
}

pub(super) fn is_http(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

impl Rules for Verification {
    fn validate(&self, report: &mut FieldReport) {
        match self.hash.as_deref().map(Hash::parse) {
            Some(Err(error)) => report.error_at("hash", error),
            Some(Ok(Hash::Sha256(..))) if report.minor < 1 => {
                report.error_at("hash", "sha256 needs ignition.version 3.1.0 or later");
            }
            _ => {}
        }
    }
}

impl Rules for HttpHeader {
    fn validate(&self, report: &mut FieldReport) {
        report.require("name", !self.name.is_empty(), "is required");
        report.require("value", self.value.as_deref() != Some(""), "must not be empty");
    }
}

impl Rules for References {
    fn validate(&self, report: &mut FieldReport) {
        report.at("merge", |report| require_sources(&self.merge, report));
    }
}

impl Rules for Tls {
    fn validate(&self, report: &mut FieldReport) {
        report.at("certificateAuthorities", |r| require_sources(&self.certificate_authorities, r));
    }
}

fn require_sources(resources: &[Resource], report: &mut FieldReport) {
    for (index, resource) in resources.iter().enumerate() {
        report
            .at(index, |report| report.require("source", is_set(&resource.source), "is required"));
    }
}

impl Rules for Proxy {
    fn validate(&self, report: &mut FieldReport) {
        for (key, url) in [("httpProxy", &self.http_proxy), ("httpsProxy", &self.https_proxy)] {
            report.require(key, url.as_deref().is_none_or(is_http), "must be an http or https URL");
        }
    }
}
