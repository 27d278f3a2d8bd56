//! The manifests that refer to an image, such as its Sigstore bundles.

use http::{Method, StatusCode, header::ACCEPT};

use super::{Repository, tags::next_page};
use crate::{
    Digest, Error, ErrorKind, Result,
    net::{Request, retried},
    oci::{self, Descriptor, Document},
};

const MAX_PAGE_BYTES: u64 = 4 << 20;
const MAX_PAGES: usize = 16;

/// The manifests whose `subject` is one image.
#[derive(Clone, Debug)]
pub struct Referrers {
    /// Some may have been deleted, if the list is under a tag.
    pub manifests: Vec<Descriptor>,
    /// The tag under which writers keep the list, if the registry has no referrers API.
    pub tag: Option<String>,
}

impl Repository {
    /// Lists an image's referrers: by the registry's API, or else from the tag `sha256-<hex>`.
    pub async fn referrers(&self, subject: &Digest) -> Result<Referrers> {
        if let Some(manifests) = self.listed_referrers(subject).await? {
            return Ok(Referrers { manifests, tag: None });
        }
        let tag = subject.as_tag();
        let manifests = match self.find_manifest(&tag).await? {
            None => Vec::new(),
            Some((_, bytes)) => match Document::parse(&bytes)? {
                Document::Index { manifests, .. } => manifests,
                Document::Manifest { .. } => {
                    return Err(Error::refused(format!(
                        "the tag {tag} names no list of referrers"
                    )));
                }
            },
        };
        Ok(Referrers { manifests, tag: Some(tag) })
    }

    /// `None` if the registry has no referrers API.
    async fn listed_referrers(&self, subject: &Digest) -> Result<Option<Vec<Descriptor>>> {
        let (mut url, mut all) = (self.endpoint("referrers", subject.as_str()), Vec::new());
        for _ in 0..MAX_PAGES {
            let request = Request::new(Method::GET, url.clone()).header(ACCEPT, oci::INDEX);
            let Some((manifests, next)) = retried(|| self.referrers_page(request.clone())).await?
            else {
                return Ok(None);
            };
            all.extend(manifests);
            let Some(query) = next else { return Ok(Some(all)) };
            url.set_query(Some(&query));
        }
        Err(Error::refused(format!("the list of referrers has more than {MAX_PAGES} pages")))
    }

    /// One page, and the query that asks for the next. The specification has a registry without
    /// the API answer 404, but proxies also refuse the path in other ways, or serve a web page.
    async fn referrers_page(
        &self,
        request: Request,
    ) -> Result<Option<(Vec<Descriptor>, Option<String>)>> {
        let reply = self.send(request).await?;
        if reply.status() == StatusCode::NOT_IMPLEMENTED {
            return Ok(None);
        }
        let reply = match self.accept(reply).await {
            Err(error) if error.kind() != ErrorKind::Unavailable => return Ok(None),
            reply => reply?,
        };
        let next = next_page(&reply)?;
        let too_large = || {
            Error::refused(format!("the list of referrers is over {} MiB", MAX_PAGE_BYTES >> 20))
        };
        Ok(match Document::parse(&reply.bytes(MAX_PAGE_BYTES).await?.ok_or_else(too_large)?) {
            Ok(Document::Index { manifests, .. }) => Some((manifests, next)),
            _ => None,
        })
    }
}
