//! Loads the index of an HTTP chart repository, unless it is unchanged.

use jiff::fmt::rfc2822;
use oplift_api::{CatalogSpec, digest::Digest, text};
use oplift_format::catalog::{
    Index, Snapshot, Trust,
    chart_index::{self, IndexRequest},
};
use oplift_format::limits;
use reqwest::{
    Response, StatusCode,
    header::{DATE, ETAG, HeaderMap, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED},
};
use serde::{Deserialize, Serialize};

use super::{RepositoryUrl, http::Download};
use crate::{Error, RegistryClient, RepositoryProblem, blocking, transport::header};

/// How the server identified the index that gave the content with this digest.
#[derive(PartialEq, Serialize, Deserialize)]
struct Validators {
    digest: Digest,
    etag: Option<String>,
    last_modified: Option<String>,
}

impl RegistryClient {
    /// The charts that `spec` selects, or `None` if they still have the `known` digest.
    pub async fn chart_index(
        &self,
        repository: &RepositoryUrl,
        spec: &CatalogSpec,
        known: Option<&Digest>,
    ) -> Result<Option<Snapshot>, Error> {
        let (charts, ignores_digests) = (spec.charts.clone(), spec.ignore_index_digests);
        let selection = format!("{repository} {charts:?} {ignores_digests}");
        let record = format!("validators of {} {selection}", repository.index());
        let stored: Option<Validators> = self.cache.read_record(&record);
        let conditions = stored.as_ref().filter(|stored| Some(&stored.digest) == known);
        let conditions = conditions.map(Validators::conditions).unwrap_or_default();

        let download = Download::new(self, repository, repository.index())?;
        let response = download.send(&conditions, "use the URL that `helm repo add` takes").await?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        let etag = header(&response, ETAG).map(String::from);
        let last_modified = settled_last_modified(&response);
        let body = download.receive(response, limits::CHART_INDEX_BYTES).await?;
        let digest = Digest::sha256(format!("{selection} {}", body.digest()));
        let validators = Validators { digest: digest.clone(), etag, last_modified };
        if stored.as_ref() != Some(&validators) {
            self.cache.write_record(&record, &validators)?;
        }
        if known == Some(&digest) {
            return Ok(None);
        }

        let (file, base) = (body.into_temporary()?, repository.clone());
        let index = blocking(move || {
            let resolve = |listed: &str| base.resolve(listed);
            chart_index::read(
                file,
                IndexRequest { charts: &charts, ignores_digests, resolve: &resolve },
            )
        });
        let index =
            index.await.map_err(|cause| download.error(RepositoryProblem::InvalidIndex(cause)))?;
        let faults = Vec::from_iter(missing(repository, &spec.charts, &index));
        Ok(Some(Snapshot { digest, index, faults, trust: Trust::default() }))
    }
}

impl Validators {
    fn conditions(&self) -> HeaderMap {
        let conditions = [(IF_NONE_MATCH, &self.etag), (IF_MODIFIED_SINCE, &self.last_modified)];
        let stated =
            |(name, value): (_, &Option<String>)| Some((name, value.as_ref()?.parse().ok()?));
        conditions.into_iter().filter_map(stated).collect()
    }
}

/// `Last-Modified` counts in seconds, so it would hide a second change within the second it names.
fn settled_last_modified(response: &Response) -> Option<String> {
    let modified = header(response, LAST_MODIFIED)?;
    let time = |text| rfc2822::parse(text).ok().map(|time| time.timestamp());
    (time(modified)? < time(header(response, DATE)?)?).then(|| modified.into())
}

fn missing(repository: &RepositoryUrl, charts: &[String], index: &Index) -> Option<String> {
    let absent =
        charts.iter().filter(|name| !index.packages.contains_key(*name)).collect::<Vec<_>>();
    if absent.is_empty() {
        return index.packages.is_empty().then(|| format!("{repository} has no charts"));
    }
    Some(format!(
        "{repository} has no valid version of the chart {}; check the name in spec.charts",
        text::some_of(absent)
    ))
}
