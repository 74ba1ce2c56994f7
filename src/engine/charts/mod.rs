//! Helm charts: rendered once by the `helm` program, and then read from the cluster.
//!
//! A new rendering is a draft in memory. The controller stores it once the Subscription holds its
//! package, and a preview never does.

mod error;
mod failures;
pub mod helm;
mod proxy;
mod render;
mod secrets;
pub mod values;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Release, Subscription, SubscriptionStatus, digest::Digest};
use oplift_core::chart::revision::{self, Revision};
use oplift_format::{
    bundle::Bundle,
    chart::{Archive, Rendering},
    object::Object,
    sync::lock,
};
use oplift_registry::blocking;

pub use self::{
    error::ChartError,
    helm::package,
    render::{RenderRequest, RenderedChart, SecondRendering, is_served},
    secrets::StoredCharts,
};
use self::{
    failures::Failures,
    secrets::{ChartSecrets, SecretContent},
};
use super::error::Error;
use crate::client::{self, Client};

/// A preview has one for each hop.
const DRAFTS_KEPT: usize = 64;
/// A parsed chart can take tens of megabytes, and is needed only while something changes.
const BUNDLE_LIFETIME: Duration = Duration::from_secs(15);

pub struct ChartStore {
    client: Client,
    namespace: String,
    /// By the Subscription's name.
    drafts: Mutex<BTreeMap<String, VecDeque<Arc<UnstoredRendering>>>>,
    bundles: Mutex<BTreeMap<Digest, Weak<Bundle>>>,
    pub failures: Failures,
    /// What a dry run treats as stored.
    hypothetical_archive: Option<Archive>,
    hypothetical_values: Option<Object>,
}

/// A rendering that is not stored yet.
pub struct UnstoredRendering {
    pub revision: Revision,
    pub bytes: Vec<u8>,
    pub archive: Archive,
}

impl ChartStore {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            client,
            namespace: namespace.into(),
            drafts: Mutex::default(),
            bundles: Mutex::default(),
            failures: Failures::default(),
            hypothetical_archive: None,
            hypothetical_values: None,
        }
    }

    pub fn add_hypothetical(&mut self, archive: Option<Archive>, values: Option<Object>) {
        (self.hypothetical_archive, self.hypothetical_values) = (archive, values);
    }

    pub fn add_draft(&self, subscription: &str, draft: UnstoredRendering) {
        let mut drafts = lock(&self.drafts);
        let own = drafts.entry(subscription.into()).or_default();
        own.truncate(DRAFTS_KEPT - 1);
        own.push_front(draft.into());
    }

    pub fn forget(&self, subscription: &str) {
        lock(&self.drafts).remove(subscription);
        self.failures.forget(subscription);
    }

    /// With the Subscription's drafts.
    pub async fn list(&self, subscription: &Subscription) -> Result<StoredCharts, client::Error> {
        let mut stored = self.secrets().list(subscription.package()).await?;
        let drafts = lock(&self.drafts);
        stored.revisions.extend(
            drafts.get(subscription.name()).into_iter().flatten().map(|it| it.revision.clone()),
        );
        stored.archives.extend(
            self.hypothetical_archive.iter().map(|it| (it.digest.clone(), it.metadata.clone())),
        );
        Ok(stored)
    }

    /// An archive that is in the cluster or in memory.
    pub async fn archive(
        &self,
        stored: &StoredCharts,
        digest: &Digest,
    ) -> Result<Option<Archive>, Error> {
        let drafted =
            self.find_draft(|it| it.archive.digest == *digest).map(|it| it.archive.clone());
        let in_memory =
            drafted.or_else(|| self.hypothetical_archive.clone().filter(|it| it.digest == *digest));
        if in_memory.is_some() || stored.archive(digest).is_none() {
            return Ok(in_memory);
        }
        let bytes = self.secrets().read(digest).await?;
        let archive = blocking(move || Archive::read(bytes)).await;
        Ok(Some(
            archive
                .map_err(|cause| ChartError::InvalidArchive { chart: digest.to_string(), cause })?,
        ))
    }

    pub async fn rendering(&self, digest: &Digest) -> Result<Rendering, Error> {
        let bytes = match self.find_draft(|it| it.revision.rendering() == Some(digest)) {
            Some(draft) => draft.bytes.clone(),
            None => self.secrets().read(digest).await?,
        };
        Ok(blocking(move || Rendering::from_bytes(&bytes)).await.map_err(ChartError::Unreadable)?)
    }

    pub async fn bundle(&self, rendering: &Digest) -> Result<Arc<Bundle>, Error> {
        if let Some(bundle) = lock(&self.bundles).get(rendering).and_then(Weak::upgrade) {
            return Ok(bundle);
        }
        let bundle = Bundle::from_rendering(self.rendering(rendering).await?);
        let bundle =
            Arc::new(bundle.map_err(|cause| ChartError::Unreadable(std::io::Error::other(cause)))?);
        let mut bundles = lock(&self.bundles);
        bundles.retain(|_, it| it.strong_count() > 0);
        bundles.insert(rendering.clone(), Arc::downgrade(&bundle));
        let held = bundle.clone();
        tokio::spawn(async move {
            tokio::time::sleep(BUNDLE_LIFETIME).await;
            drop(held);
        });
        Ok(bundle)
    }

    pub async fn upload(&self, archive: &Archive) -> Result<(), client::Error> {
        let content = SecretContent::Archive(archive.metadata.clone());
        self.secrets().write(&archive.metadata.name, content, archive.bytes()).await
    }

    /// Stores a release's rendering and archive if they are a draft, and deletes the oldest revisions.
    pub async fn store(
        &self,
        subscription: &Subscription,
        status: &SubscriptionStatus,
        release: &Release,
    ) -> Result<(), client::Error> {
        let Some(draft) = self.find_draft(|it| it.revision.is(release)) else { return Ok(()) };
        let (secrets, package) = (self.secrets(), subscription.package());
        let mut stored = secrets.list(package).await?;
        if stored.archive(&draft.archive.digest).is_none() {
            self.upload(&draft.archive).await?;
        }
        secrets
            .write(package, SecretContent::Rendering(draft.revision.clone().into()), &draft.bytes)
            .await?;
        self.forget(subscription.name());
        stored.revisions.push(draft.revision.clone());
        secrets.delete(outdated(subscription, status, &stored)).await
    }

    pub async fn delete(&self, secrets: Vec<&ObjectMeta>) -> Result<(), client::Error> {
        self.secrets().delete(secrets).await
    }

    fn find_draft(
        &self,
        is_sought: impl Fn(&UnstoredRendering) -> bool,
    ) -> Option<Arc<UnstoredRendering>> {
        lock(&self.drafts).values().flatten().find(|it| is_sought(it)).cloned()
    }

    fn secrets(&self) -> ChartSecrets<'_> {
        ChartSecrets { client: &self.client, namespace: &self.namespace }
    }
}

/// The Secrets that only dropped revisions need. One that no revision names may be a new upload.
fn outdated<'a>(
    subscription: &Subscription,
    status: &SubscriptionStatus,
    stored: &'a StoredCharts,
) -> Vec<&'a ObjectMeta> {
    let needed_by = |revisions: Vec<&Revision>| -> BTreeSet<String> {
        let digests =
            revisions.iter().flat_map(|it| it.rendering().into_iter().chain([&it.release.digest]));
        let parts =
            digests.flat_map(|digest| stored.parts_of(digest)).filter_map(|it| it.name.clone());
        parts.chain(revisions.iter().flat_map(|it| it.values_secrets.clone())).collect()
    };
    let spec = &subscription.spec;
    let mut needed = needed_by(revision::kept(status, &stored.revisions));
    needed.extend(spec.values_from.iter().map(|it| it.name.clone()));
    needed.extend(
        spec.uploaded_chart
            .iter()
            .flat_map(|it| stored.parts_of(it))
            .filter_map(|it| it.name.clone()),
    );
    let dropped = &needed_by(stored.revisions.iter().collect()) - &needed;
    stored
        .secrets
        .iter()
        .filter(|it| it.name.as_ref().is_some_and(|name| dropped.contains(name)))
        .collect()
}
