//! The first revision of a chart that already runs.
//!
//! It is taken from Helm's record and not rendered, so that random values stay. Argo CD and
//! `helm template` write no record, and then the chart is rendered with the Subscription's values.

use std::collections::BTreeSet;

use oplift_api::{
    ObjectId, Release, Subscription, SubscriptionStatus, digest::Digest, json, labels, text,
};
use oplift_core::{
    adopt::{
        AdoptionError,
        helm::{self, HelmRelease},
    },
    chart::{
        random,
        revision::{self, Revision},
    },
    installer::Manager,
};
use oplift_format::{
    catalog::Package,
    chart::{Record, Rendering, ValueSources},
};

use super::{
    chart::{ChartInput, ChartOrigin},
    pin,
};
use crate::{
    client::Client,
    engine::{
        Engine,
        charts::{RenderRequest, RenderedChart, SecondRendering},
        error::Error,
        read::{foreign_install, helm_releases, objects},
    },
};

/// `None` if neither a record nor a label shows that the chart runs.
pub async fn release(
    engine: &Engine,
    subscription: &Subscription,
    status: &SubscriptionStatus,
    catalog: &str,
    package: &Package,
) -> Result<Option<Release>, Error> {
    let Some(running) = helm_release(engine, subscription).await? else {
        return without_record(engine, subscription, status, catalog, package).await;
    };
    running.check_deployed()?;
    let read = helm_releases::read(&engine.client, &running.newest).await?;
    let (uid, record) = read.ok_or_else(|| running.unreadable())?;
    let version = record.version().ok_or_else(|| running.unreadable())?;
    let entry = helm::entry_for(&version, catalog, package)?;
    let digest = entry.chart.as_ref().and_then(|chart| chart.digest.as_ref());
    let source = ChartOrigin { catalog, digest, entry: Some(entry) };

    let stored = engine.charts.list(subscription).await?;
    let mut input = ChartInput::read(engine, subscription, status, &stored).await?;
    running.check_values(&record.values(), &input.values)?;
    (input.helm_record, input.is_upgrade) = (Some(uid), record.revision > 1);
    let is_taken_from_it = |it: &&Revision| {
        it.helm_record == input.helm_record
            && it.inputs == input.digest
            && digest.is_none_or(|digest| *digest == it.release.digest)
    };
    let revision = if let Some(known) = stored.revisions.iter().find(is_taken_from_it) {
        known.clone()
    } else {
        let metadata = &subscription.metadata;
        let refresh = labels::annotation(metadata, labels::REFRESH);
        let attempt = (&input.helm_record, entry, metadata.generation, refresh);
        let attempt = Digest::sha256(json::to_value(&attempt).to_string());
        let number = revision::next_number(status, &stored.revisions);
        let draft = draft(engine, subscription, &input, source, (&running, &record), number);
        engine.charts.failures.unless_recent(subscription.name(), attempt, draft).await?
    };
    input.located(&revision, source).await.map(Some)
}

/// The other releases are read only if the one that it names is not the chart's.
async fn helm_release(
    engine: &Engine,
    subscription: &Subscription,
) -> Result<Option<HelmRelease>, Error> {
    let named = helm_releases::list(&engine.client, Some(subscription.release_name())).await?;
    if let Ok(Some(release)) = helm::for_subscription(subscription, &named) {
        return Ok(Some(release.clone()));
    }
    let all = helm_releases::list(&engine.client, None).await?;
    Ok(helm::for_subscription(subscription, &all)?.cloned())
}

/// Helm still has to run, since only it can tell which subcharts bring their `crds/`.
async fn draft(
    engine: &Engine,
    subscription: &Subscription,
    input: &ChartInput<'_>,
    source: ChartOrigin<'_>,
    (running, record): (&HelmRelease, &Record),
    number: u32,
) -> Result<Revision, Error> {
    let (archive, spec) = (input.archive(source).await?, &subscription.spec);
    let request = RenderRequest {
        archive: &archive,
        release_name: &record.name,
        namespace: &record.namespace,
        values: &input.values,
        secret_namespaces: &spec.lookup_secrets_in,
        revision: number,
        is_upgrade: input.is_upgrade,
        second: SecondRendering::Always,
        emulation: None,
    };
    let RenderedChart { manifests: first, second, apis, mut warnings, .. } =
        Box::pin(request.render(&engine.client)).await?;
    let second = second.unwrap_or_default();
    let recorded = record.manifests(number).map_err(|_| running.unreadable())?;
    let mut manifests = helm::manifests(recorded, &first);
    let mut changed = random::changed_objects(&manifests, &first, &second);
    for id in not_installed_by(&engine.client, record, &changed).await? {
        if helm::replace(&mut manifests, &id, &first) {
            changed.remove(&id);
        }
    }
    if !changed.is_empty() {
        warnings.push(format!(
            "with the release's values, the chart now renders {} otherwise than Helm has recorded. A post-renderer, `--reuse-values` or `lookup` can cause that. The adoption keeps what Helm recorded, and the next revision will not; preview it with --dry-run --diff",
            text::some_of(changed)
        ));
    }
    let rendering = Rendering {
        chart: archive.metadata.clone(),
        release_name: record.name.clone(),
        namespace: record.namespace.clone(),
        values: input.values.clone(),
        value_sources: ValueSources {
            values_from: spec.values_from.clone(),
            values: spec.values.clone(),
        },
        generated: random::generated_keys(&first, &second, &record.namespace),
        manifests,
        warnings,
        salt: Digest::unique(),
    };
    input.add_draft(archive.clone(), rendering, apis, source).await
}

/// Anyone who may write a Secret can write a record. So where it departs from the chart, it counts
/// only for objects that show that Helm has installed them for this release.
async fn not_installed_by(
    client: &Client,
    record: &Record,
    ids: &BTreeSet<ObjectId>,
) -> Result<Vec<ObjectId>, Error> {
    let release =
        Manager::Helm { namespace: record.namespace.clone(), release: record.name.clone() };
    let mut others = Vec::new();
    for id in ids {
        let live = objects::find_for_manifest(client, id, &record.namespace).await?;
        if live.and_then(|(_, live)| Manager::from_metadata(&live)).as_ref() != Some(&release) {
            others.push(id.clone());
        }
    }
    Ok(others)
}

/// The version that the workloads' labels name. The plan compares the result with what runs.
async fn without_record(
    engine: &Engine,
    subscription: &Subscription,
    status: &SubscriptionStatus,
    catalog: &str,
    package: &Package,
) -> Result<Option<Release>, Error> {
    let workloads = foreign_install::workloads(&engine.client, &package.name).await?;
    let labelled =
        workloads.iter().filter_map(|it| Some((&it.id, it.chart_version(&package.name)?)));
    let labelled: Vec<_> = labelled.collect();
    let in_namespace = labelled.iter().find(|(id, _)| id.namespace == subscription.spec.namespace);
    let Some((workload, version)) = in_namespace.or(labelled.first()) else { return Ok(None) };
    let entry = helm::entry_for(version, catalog, package)?;
    let release = pin::release(engine, subscription, status, catalog, entry).await?;

    let bundle = engine.bundle(&release).await?;
    let is_running = |id: &ObjectId| {
        let namespace = id.namespace.clone().or_else(|| Some(release.namespace.clone()));
        let id = ObjectId { namespace, ..id.clone() };
        labelled.iter().any(|(live, _)| **live == id)
    };
    if bundle.objects().any(|object| is_running(object.id())) {
        return Ok(Some(release));
    }
    let release = format!("{}/{}", release.namespace, subscription.release_name());
    Err(AdoptionError::OtherWorkload { workload: Box::new((*workload).clone()), release }.into())
}
