//! Listing a repository's tags, and deleting an image together with its tags and parts.

use std::collections::{BTreeMap, BTreeSet};

use http::{Method, StatusCode, header::LINK};
use serde::{Deserialize, de::IgnoredAny};

use super::{Repository, unless_absent};
use crate::{
    Digest, Error, ErrorKind, Result, check_tag,
    net::{Reply, Request, retried},
    oci,
};

const MAX_PAGE_BYTES: u64 = 32 << 20;
const MAX_TAGS: usize = 100_000;
const MAX_PAGES: usize = 10_000;

/// What a repository holds.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Its tags.
    pub tags: BTreeSet<String>,
    /// Its manifests, tagged or not, if the registry lists them. Google's registries do.
    pub manifests: BTreeSet<Digest>,
}

#[derive(Deserialize)]
struct Page {
    /// May be null, but not absent: some other JSON document must not pass for an empty list.
    #[serde(deserialize_with = "Option::deserialize")]
    tags: Option<Vec<String>>,
    manifest: Option<BTreeMap<Digest, IgnoredAny>>,
}

#[derive(PartialEq)]
enum Deletion {
    Done,
    Blocked,
}

impl Repository {
    /// Reads every page of the tag list. `None` if the registry has no such repository.
    pub async fn list_tags(&self) -> Result<Option<Listing>> {
        let Some((mut page, mut next)) = unless_absent(self.tag_page(None).await)? else {
            return Ok(None);
        };
        let mut listing = Listing::default();
        for _ in 0..MAX_PAGES {
            listing.tags.extend(page.tags.into_iter().flatten());
            listing.manifests.extend(page.manifest.unwrap_or_default().into_keys());
            if listing.tags.len() > MAX_TAGS {
                return Err(Error::invalid(format!("it has more than {MAX_TAGS} tags")));
            }
            let Some(query) = next else { return Ok(Some(listing)) };
            (page, next) = self.tag_page(Some(&query)).await?;
        }
        Err(Error::invalid(format!("its tag list has more than {MAX_PAGES} pages")))
    }

    /// One page, and the query that asks for the next.
    async fn tag_page(&self, query: Option<&str>) -> Result<(Page, Option<String>)> {
        let mut url = self.endpoint("tags", "list");
        url.set_query(query);
        retried(|| async {
            let reply = self.call(Request::new(Method::GET, url.clone())).await?;
            let next = next_page(&reply)?;
            let too_large = || {
                Error::invalid(format!("its tag list is larger than {} MiB", MAX_PAGE_BYTES >> 20))
            };
            let bytes = reply.bytes(MAX_PAGE_BYTES).await?.ok_or_else(too_large)?;
            Ok((oci::parse("tag list", &bytes)?, next))
        })
        .await
    }

    /// Deletes a manifest and the `parts` that it lists. What is gone already is no error.
    ///
    /// Most registries drop a manifest's tags with it. Google's refuse to delete a manifest that
    /// has a tag, so there `tags` are deleted first.
    pub async fn delete_image(
        &self,
        digest: &Digest,
        tags: &[String],
        parts: &[Digest],
    ) -> Result<()> {
        // The parts go first, so that an interruption leaves the index that leads to them. Some
        // registries keep a part for as long as an index lists it.
        let mut refused = Vec::new();
        for part in parts {
            match self.delete_manifest(part).await {
                Err(error) if error.kind() == ErrorKind::Refused => refused.push(part),
                result => result?,
            }
        }
        if tags.is_empty() || self.delete_unless_tags_block(digest).await? == Deletion::Blocked {
            for tag in tags {
                check_tag(tag)?;
                let request = Request::new(Method::DELETE, self.endpoint("manifests", tag));
                unless_absent(retried(|| self.call(request.clone())).await)?;
            }
            self.delete_manifest(digest).await?;
        }
        for part in refused {
            self.delete_manifest(part).await?;
        }
        Ok(())
    }

    /// Deletes a manifest, or returns `Blocked` if the registry answers 400 because it has tags. A
    /// registry with deletion switched off answers 405. That is an error, so that no tag is
    /// deleted.
    async fn delete_unless_tags_block(&self, digest: &Digest) -> Result<Deletion> {
        self.forget_image(digest);
        let request = Request::new(Method::DELETE, self.endpoint("manifests", digest.as_str()));
        let attempt = retried(|| async {
            match self.send(request.clone()).await? {
                reply if reply.status() == StatusCode::BAD_REQUEST => Ok(Deletion::Blocked),
                reply => self.accept(reply).await.map(|_| Deletion::Done),
            }
        });
        Ok(unless_absent(attempt.await)?.unwrap_or(Deletion::Done))
    }
}

/// The query that asks for the page after this reply.
pub(super) fn next_page(reply: &Reply) -> Result<Option<String>> {
    let links = reply.headers().get_all(LINK).iter();
    let links: Vec<_> = links.map(|link| String::from_utf8_lossy(link.as_bytes())).collect();
    next_query(&links.join(","))
}

/// The query of the link whose relation is `next`. The rest of that link is not used, since a
/// registry behind a proxy may give an address that only the proxy can reach.
fn next_query(links: &str) -> Result<Option<String>> {
    for link in links.split('<').skip(1) {
        let (target, parameters) = link.split_once('>').unwrap_or((link, ""));
        if parameters.to_ascii_lowercase().contains("next") {
            let no_query = || Error::invalid("the link to the next page has no query");
            return Ok(Some(target.split_once('?').ok_or_else(no_query)?.1.to_owned()));
        }
    }
    if links.to_ascii_lowercase().contains("rel=\"next\"") {
        return Err(Error::invalid("the link to the next page is malformed"));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_found_or_its_absence_is_certain() {
        for (links, expected) in [
            ("", Ok(None)),
            (r#"</v2/os/tags/list?n=2&last=b>; rel="next""#, Ok(Some("n=2&last=b"))),
            ("<http://inner/v2/os/tags/list?last=a%2Fb,c>;rel=next", Ok(Some("last=a%2Fb,c"))),
            (r#"</l?last=next>; rel="previous", </l?last=z>; rel="next""#, Ok(Some("last=z"))),
            (r#"</l?last=next>; rel="previous""#, Ok(None)),
            (r#"</v2/os/tags/list>; rel="next""#, Err(())),
            (r#"/v2/os/tags/list?last=b; rel="next""#, Err(())),
        ] {
            let expected = expected.map(|query| query.map(str::to_owned));
            assert_eq!(next_query(links).map_err(drop), expected, "{links}");
        }
    }

    #[test]
    fn only_a_tag_list_can_be_empty() {
        let parse = |text: &str| oci::parse::<Page>("tag list", text.as_bytes()).is_ok();
        assert!(parse(r#"{"name": "os", "tags": null}"#));
        assert!(!parse(r#"{"message": "please log in"}"#));
    }
}
