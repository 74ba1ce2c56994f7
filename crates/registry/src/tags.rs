//! Lists a repository's tags, and follows the `Link` headers of paginated lists.

use std::collections::BTreeSet;

use oplift_format::{limits, reference::Reference};
use reqwest::{Url, header::LINK};
use serde::Deserialize;

use crate::{
    Error, RegistryClient,
    transport::{RequestScope, header},
};

impl RegistryClient {
    /// Every tag of a repository, over all pages.
    pub async fn tags(&self, repository: &Reference) -> Result<BTreeSet<String>, Error> {
        #[derive(Deserialize)]
        struct TagList {
            tags: Option<Vec<String>>,
        }
        let subject = format!("repository {}", repository.repository());
        let scope = RequestScope::pull(repository, &subject);
        let mut tags = BTreeSet::new();
        let mut next = Some(self.transport()?.url(repository, "tags/list")?);
        while let Some(url) = next {
            let body;
            (body, next) = self.page(scope, &url).await?;
            let page: TagList = serde_json::from_slice(&body).map_err(|error| {
                Error::unusable(repository, format!("its tag list is malformed: {error}"))
            })?;
            let known = tags.len();
            tags.extend(page.tags.into_iter().flatten());
            if tags.len() > limits::TAGS {
                let limit = format!("{} tags", limits::TAGS);
                return Err(Error::TooLarge { subject, limit });
            }
            if tags.len() == known {
                break;
            }
        }
        Ok(tags)
    }

    /// Fetches one page of a list, and returns it with the URL of the next page.
    pub(super) async fn page(
        &self,
        scope: RequestScope<'_>,
        url: &Url,
    ) -> Result<(Vec<u8>, Option<Url>), Error> {
        let response = self.transport()?.send(scope, url, reqwest::Client::get).await?;
        let next = header(&response, LINK).and_then(next_link).and_then(|link| url.join(link).ok());
        Ok((self.transport()?.read(scope, response).await?, next))
    }
}

/// The target of `<...>; rel="next"`.
fn next_link(header: &str) -> Option<&str> {
    header.split('<').find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        parameters.contains("next").then_some(target)
    })
}
