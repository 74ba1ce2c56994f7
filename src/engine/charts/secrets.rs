//! Keeps chart archives and renderings in the cluster. Each is split over Secrets in the controller's
//! namespace, and named by its digest.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::core::params::ListParams;
use oplift_api::{ObjectId, digest::Digest, json, kinds, labels};
use oplift_core::{
    backup::parts::{PART_BYTES, part_name, part_of},
    chart::revision::Revision,
};
use oplift_format::{chart::ChartMetadata, object::Object};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::ChartError;
use crate::{
    client::{self, ApplyMode, Client, CollectionPath, MetadataOnly, ObjectPath, Pages},
    engine::error::Error,
};

const SECRET_TYPE: &str = "oplift.dev/chart";
const KEY: &str = "content";

#[derive(Clone, Copy)]
pub struct ChartSecrets<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
}

/// The annotation of the first part, which is written last.
#[derive(Serialize, Deserialize)]
struct Header {
    digest: Digest,
    parts: usize,
    #[serde(flatten)]
    content: SecretContent,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SecretContent {
    Archive(ChartMetadata),
    Rendering(Box<Revision>),
}

/// All that is stored for one package.
#[derive(Default)]
pub struct StoredCharts {
    pub archives: Vec<(Digest, ChartMetadata)>,
    pub revisions: Vec<Revision>,
    /// The Secrets, with those that the command line made for values.
    pub secrets: Vec<ObjectMeta>,
}

impl StoredCharts {
    pub fn archive(&self, digest: &Digest) -> Option<&ChartMetadata> {
        self.archives.iter().find(|(stored, _)| stored == digest).map(|(_, metadata)| metadata)
    }

    pub fn parts_of(&self, digest: &Digest) -> impl Iterator<Item = &ObjectMeta> {
        let name = name(digest);
        self.secrets.iter().filter(move |it| part_of(it).is_some_and(|(whole, _)| whole == name))
    }
}

impl ChartSecrets<'_> {
    /// What lacks a part is left out, as if it had never been stored.
    pub async fn list(self, package: &str) -> Result<StoredCharts, client::Error> {
        let params = ListParams::default().labels(&format!("{}={package}", labels::CHART_OF));
        let path = CollectionPath::new(kinds::SECRET, Some(self.namespace));
        let (mut pages, mut stored) =
            (Pages::metadata(self.client, path, params), StoredCharts::default());
        while let Some(page) = pages.next::<MetadataOnly>().await? {
            stored.secrets.extend(page.into_iter().map(|secret| secret.metadata));
        }
        let names: BTreeSet<&String> =
            stored.secrets.iter().filter_map(|it| it.name.as_ref()).collect();
        for Header { digest, parts, content } in stored.secrets.iter().filter_map(header) {
            match content {
                _ if !(0..parts).all(|part| names.contains(&part_name(&name(&digest), part))) => {}
                SecretContent::Archive(metadata) => stored.archives.push((digest, metadata)),
                SecretContent::Rendering(revision) => stored.revisions.push(*revision),
            }
        }
        Ok(stored)
    }

    pub async fn read(self, digest: &Digest) -> Result<Vec<u8>, Error> {
        let (mut bytes, mut parts, mut number) = (Vec::new(), 1, 0);
        let damaged = |number| {
            ChartError::Damaged(format!("{}/{}", self.namespace, part_name(&name(digest), number)))
        };
        while number < parts {
            let secret: Secret = self
                .client
                .get(&self.path(&part_name(&name(digest), number)))
                .await?
                .ok_or_else(|| damaged(number))?;
            parts = header(&secret.metadata).map_or(parts, |header| header.parts);
            bytes.extend(
                secret.data.and_then(|mut data| data.remove(KEY)).ok_or_else(|| damaged(number))?.0,
            );
            number += 1;
        }
        if Digest::sha256(&bytes) == *digest { Ok(bytes) } else { Err(damaged(0).into()) }
    }

    pub async fn write(
        self,
        package: &str,
        content: SecretContent,
        bytes: &[u8],
    ) -> Result<(), client::Error> {
        let parts = bytes.chunks(PART_BYTES);
        let header = Header { digest: Digest::sha256(bytes), parts: parts.len(), content };
        for (number, part) in parts.enumerate().rev() {
            let body = json!({
                "type": SECRET_TYPE,
                "metadata": {
                    "labels": {labels::CHART_OF: package},
                    "annotations": {labels::STORED: (number == 0).then(|| json::to_value(&header).to_string())},
                },
                "data": {KEY: BASE64_STANDARD.encode(part)},
            });
            let name = part_name(&name(&header.digest), number);
            let secret =
                Object::generated(ObjectId::new(kinds::SECRET, Some(self.namespace), &name), body);
            let written =
                self.client.apply(&self.path(&name), secret.body(), ApplyMode::Update).await;
            written.map_err(client::Error::without_values)?;
        }
        Ok(())
    }

    pub async fn delete(self, secrets: Vec<&ObjectMeta>) -> Result<(), client::Error> {
        for secret in secrets {
            self.client
                .delete(&self.path(secret.name.as_deref().unwrap_or_default()), secret)
                .await?;
        }
        Ok(())
    }

    fn path(self, name: &str) -> ObjectPath {
        ObjectPath::new(kinds::SECRET, Some(self.namespace), name)
    }
}

fn name(digest: &Digest) -> String {
    format!("oplift-chart-{}", digest.short())
}

fn header(secret: &ObjectMeta) -> Option<Header> {
    serde_json::from_str(labels::annotation(secret, labels::STORED)?).ok()
}
