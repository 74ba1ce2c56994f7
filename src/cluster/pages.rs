//! Lists, read a page at a time so that memory does not grow with the cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use oplift_format::object::Live;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Cluster, Collection, Error, Route, found,
    request::{JSON, MetadataOnly},
};

const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct Pages {
    first: Route,
    next: Option<Route>,
    accept: &'static str,
}

impl Pages {
    pub fn of_bodies(route: &Route) -> Self {
        Self::new(route, JSON, 200)
    }

    pub fn of_metadata(route: &Route) -> Self {
        Self::new(route, METADATA_LIST, 500)
    }

    fn new(route: &Route, accept: &'static str, size: usize) -> Self {
        let first = route.clone().with("limit", size);
        Self { next: Some(first.clone()), first, accept }
    }

    pub async fn next<T: DeserializeOwned>(
        &mut self,
        cluster: &Cluster,
    ) -> Result<Option<Vec<T>>, Error> {
        #[derive(Deserialize)]
        struct Page<T> {
            #[serde(default)]
            metadata: ListMeta,
            items: Option<Vec<T>>,
        }
        let Some(route) = self.next.take() else {
            return Ok(None);
        };
        let page: Page<T> = cluster.read("list", &route, self.accept).await?;
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        self.next = token.map(|token| self.first.clone().with("continue", token));
        Ok(Some(page.items.unwrap_or_default()))
    }
}

impl Cluster {
    pub async fn list<T: DeserializeOwned>(&self, route: &Route) -> Result<Vec<T>, Error> {
        let (mut all, mut pages) = (Vec::new(), Pages::of_bodies(route));
        while let Some(page) = pages.next(self).await? {
            all.extend(page);
        }
        Ok(all)
    }

    /// `trim` sees each object's metadata before it is kept. An API that is not served has no objects.
    pub async fn list_metadata(
        &self,
        collection: &Collection,
        route: &Route,
        trim: fn(&mut ObjectMeta),
    ) -> Result<Live, Error> {
        let (mut live, mut pages) = (Live::new(), Pages::of_metadata(route));
        loop {
            match found(pages.next(self).await)? {
                Some(Some(page)) => {
                    live.extend(page.into_iter().map(|MetadataOnly { mut metadata }| {
                        trim(&mut metadata);
                        (collection.id_of(&metadata), metadata)
                    }))
                }
                Some(None) => return Ok(live),
                None => {
                    self.forget(&collection.api_version);
                    return Ok(live);
                }
            }
        }
    }
}
