//! From a chart and a Subscription's values to a release, which is rendered only if none is stored.

use std::collections::BTreeMap;

use oplift_api::{
    ChartRevision, ObjectId, Release, Rollback, Subscription, SubscriptionStatus, digest::Digest,
    json, kinds, labels,
};
use oplift_core::chart::{
    random,
    revision::{self, Revision, RevisionChoice},
};
use oplift_format::{
    bundle::system_namespace,
    catalog::BundleEntry,
    chart::{Archive, Rendering, ValueSources, Values},
};
use oplift_registry::blocking;

use crate::engine::{
    Engine,
    charts::{
        ChartError, RenderRequest, RenderedChart, SecondRendering, StoredCharts, UnstoredRendering,
        values,
    },
    error::Error,
    read::objects,
};

/// Everything but the chart that a release is made from.
pub struct ChartInput<'a> {
    engine: &'a Engine,
    subscription: &'a Subscription,
    status: &'a SubscriptionStatus,
    stored: &'a StoredCharts,
    pub values: Values,
    pub is_upgrade: bool,
    /// The uid of the Helm record that a draft is taken from, if it is not rendered.
    pub helm_record: Option<String>,
    /// A digest of the values, and of the settings that bear on the rendering.
    pub digest: Digest,
}

/// Where a chart comes from. The Catalog's name is empty for an uploaded one.
#[derive(Clone, Copy)]
pub struct ChartOrigin<'a> {
    pub catalog: &'a str,
    /// The digest of its archive, if that is known.
    pub digest: Option<&'a Digest>,
    /// For downloading it, if it is not stored.
    pub entry: Option<&'a BundleEntry>,
}

impl<'a> ChartInput<'a> {
    pub async fn read(
        engine: &'a Engine,
        subscription: &'a Subscription,
        status: &'a SubscriptionStatus,
        stored: &'a StoredCharts,
    ) -> Result<Self, Error> {
        let values = match rolled_back_values(engine, subscription, stored).await? {
            Some(values) => values,
            None => values::read(&engine.charts, &subscription.spec).await?,
        };
        let inputs = (&values.tree, values.integer_expressions(), subscription.release_name());
        let digest = Digest::sha256(json::to_value(&inputs).to_string());
        let is_upgrade = status.has_run();
        Ok(Self {
            engine,
            subscription,
            status,
            stored,
            values,
            is_upgrade,
            helm_record: None,
            digest,
        })
    }

    /// The release for a Catalog's entry.
    pub async fn release_of(&self, catalog: &str, entry: &BundleEntry) -> Result<Release, Error> {
        let listed = entry.chart.as_ref().and_then(|chart| chart.digest.as_ref());
        let same_version = self
            .stored
            .revisions
            .iter()
            .filter(|it| it.release.bundle == entry.name && it.release.catalog == catalog);
        let stored = same_version.max_by_key(|it| it.number()).map(|it| &it.release.digest);
        // What was installed under a version stays that version, but a failed one may have been fixed.
        let is_way_back =
            self.status.installed.as_ref().is_some_and(|it| entry.version <= it.version);
        let digest =
            if is_way_back && !catalog.is_empty() { stored.or(listed) } else { listed.or(stored) };
        self.release(ChartOrigin { catalog, digest, entry: Some(entry) }).await
    }

    pub async fn release(&self, source: ChartOrigin<'_>) -> Result<Release, Error> {
        let Self { subscription, status, stored, .. } = self;
        let selection = source.digest.map_or(RevisionChoice::Render, |chart| {
            revision::select(subscription, status, &stored.revisions, chart, &self.digest)
        });
        let previous = match selection {
            RevisionChoice::Stored(revision) => return self.located(revision, source).await,
            RevisionChoice::Refresh(revision) => Some(revision),
            RevisionChoice::Render => None,
        };
        let refresh = labels::annotation(&subscription.metadata, labels::REFRESH);
        let attempt =
            (source.digest, source.entry, &self.digest, subscription.metadata.generation, refresh);
        let attempt = Digest::sha256(json::to_value(&attempt).to_string());
        let draft = Box::pin(self.draft(source, previous));
        let revision =
            self.engine.charts.failures.unless_recent(subscription.name(), attempt, draft).await?;
        self.located(&revision, source).await
    }

    /// Returns `previous` if rendering again changes nothing.
    async fn draft(
        &self,
        source: ChartOrigin<'_>,
        previous: Option<&Revision>,
    ) -> Result<Revision, Error> {
        let Self { engine, subscription, status, stored, .. } = *self;
        let archive = self.archive(source).await?;
        let namespace = (status.current().map(|release| release.namespace.clone()))
            .or_else(|| subscription.spec.namespace.clone())
            .unwrap_or_else(|| system_namespace(subscription.package()));
        let request = RenderRequest {
            archive: &archive,
            release_name: subscription.release_name(),
            namespace: &namespace,
            values: &self.values,
            secret_namespaces: &subscription.spec.lookup_secrets_in,
            revision: revision::next_number(status, &stored.revisions),
            is_upgrade: self.is_upgrade,
            emulation: None,
            // With no object of the operator, there is no Secret whose value could be replaced.
            second: if status.inventory.is_empty() && !self.is_upgrade {
                SecondRendering::Never
            } else if status.inventory.iter().any(|id| id.is(kinds::SECRET)) {
                SecondRendering::Always
            } else {
                SecondRendering::IfItHasSecrets
            },
        };
        if let Some(previous) = previous
            && self.renders_as(previous, request).await?
        {
            return Ok(previous.clone());
        }
        let RenderedChart { mut manifests, second, apis, warnings, .. } =
            request.render(&engine.client).await?;
        let spec = &subscription.spec;
        let generated = second
            .map(|it| random::generated_keys(&manifests, &it, &namespace))
            .unwrap_or_default();
        for key in generated.iter().filter(|it| random::is_ignored(it, &spec.ignore_differences)) {
            let secret = ObjectId::new(kinds::SECRET, Some(&key.namespace), &key.name);
            let live = objects::body(&engine.client, &secret).await?.unwrap_or_default();
            random::keep_live_value(&mut manifests, key, &namespace, &live);
        }
        let rendering = Rendering {
            chart: archive.metadata.clone(),
            release_name: request.release_name.into(),
            generated,
            namespace: namespace.clone(),
            values: self.values.clone(),
            value_sources: ValueSources {
                values_from: spec.values_from.clone(),
                values: spec.values.clone(),
            },
            manifests,
            warnings,
            salt: Digest::unique(),
        };
        self.add_draft(archive.clone(), rendering, apis, source).await
    }

    /// Whether the cluster still gives the same result. That it is an upgrade by now is no change.
    async fn renders_as(
        &self,
        previous: &Revision,
        request: RenderRequest<'_>,
    ) -> Result<bool, Error> {
        let request = RenderRequest {
            revision: previous.number(),
            is_upgrade: previous.is_upgrade,
            second: SecondRendering::Always,
            ..request
        };
        let RenderedChart { manifests, second, apis, .. } =
            request.render(&self.engine.client).await?;
        let (Some(stored), Some(second)) = (previous.rendering(), second) else { return Ok(false) };
        let old = self.engine.charts.rendering(stored).await?.manifests;
        Ok(previous.apis == apis && random::is_same_apart_from_chance(&old, &manifests, &second))
    }

    pub async fn add_draft(
        &self,
        archive: Archive,
        rendering: Rendering,
        apis: BTreeMap<String, bool>,
        source: ChartOrigin<'_>,
    ) -> Result<Revision, Error> {
        let Self { engine, subscription, status, stored, .. } = *self;
        let (chart, namespace) = (&archive.metadata, rendering.namespace.clone());
        let bytes = blocking(move || rendering.to_bytes()).await.map_err(ChartError::Setup)?;
        let current = status.current().filter(|it| it.digest == archive.digest);
        let repository = source.entry.map(|it| &it.image).or(current.map(|it| &it.repository));
        let own_secrets = subscription.spec.values_from.iter().filter(|it| values::is_own(it));
        let revision = Revision {
            release: Release {
                version: chart.version.clone(),
                bundle: format!("{}.v{}", chart.name, chart.version),
                repository: repository.cloned().unwrap_or_default(),
                digest: archive.digest.clone(),
                catalog: source.catalog.into(),
                namespace,
                mirrors: Vec::new(),
                chart: Some(ChartRevision {
                    revision: revision::next_number(status, &stored.revisions),
                    rendering: Digest::sha256(&bytes),
                    app_version: chart.app_version.clone(),
                }),
            },
            inputs: self.digest.clone(),
            is_upgrade: self.is_upgrade,
            refresh: labels::annotation(&subscription.metadata, labels::REFRESH).map(Into::into),
            apis,
            values_secrets: own_secrets.map(|it| it.name.clone()).collect(),
            helm_record: self.helm_record.clone(),
            ignored_secrets: revision::ignored_secrets(&subscription.spec),
        };
        engine.charts.add_draft(
            subscription.name(),
            UnstoredRendering { revision: revision.clone(), bytes, archive },
        );
        Ok(revision)
    }

    pub async fn archive(&self, source: ChartOrigin<'_>) -> Result<Archive, Error> {
        let (charts, catalogs) = (&self.engine.charts, &self.engine.catalogs);
        if let Some(digest) = source.digest
            && let Some(archive) = charts.archive(self.stored, digest).await?
        {
            return Ok(archive);
        }
        match source.entry {
            Some(entry) if !source.catalog.is_empty() => {
                catalogs.chart_archive(&catalogs.get(source.catalog).await?, entry).await
            }
            _ => Err(ChartError::NoArchive(self.subscription.name().into()).into()),
        }
    }

    /// The status has the last word on a release that is in use, and the Catalog on any other.
    pub async fn located(
        &self,
        revision: &Revision,
        source: ChartOrigin<'_>,
    ) -> Result<Release, Error> {
        let mut in_use = self.status.current().into_iter().chain(&self.status.installed);
        if let Some(release) = in_use.find(|release| revision.is(release)) {
            return Ok(release.clone());
        }
        let mirrors = match self.status.current().filter(|it| it.catalog == source.catalog) {
            _ if source.catalog.is_empty() => Vec::new(),
            // A change of mirrors has its own time, which new values must not bring forward.
            Some(current) if current.version >= revision.release.version => current.mirrors.clone(),
            _ => self.engine.catalogs.get(source.catalog).await?.spec.mirrors,
        };
        Ok(Release { catalog: source.catalog.into(), mirrors, ..revision.release.clone() })
    }
}

/// The values that a rollback has gone back to, while the sources are as it found them. Those may be
/// what was wrong.
async fn rolled_back_values(
    engine: &Engine,
    subscription: &Subscription,
    stored: &StoredCharts,
) -> Result<Option<Values>, Error> {
    let Some(Rollback { to, sources: Some(sources), .. }) = &subscription.spec.rollback else {
        return Ok(None);
    };
    let revision = stored.revisions.iter().find(|it| it.number() == *to);
    match revision.and_then(Revision::rendering) {
        Some(rendering)
            if values::sources_version(&engine.charts, &subscription.spec).await? == *sources =>
        {
            Ok(Some(engine.charts.rendering(rendering).await?.values))
        }
        _ => Ok(None),
    }
}
