//! Hands a chart's objects and its stored rendering to Helm, in the order that
//! [`oplift_core::chart::eject`] gives.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use oplift_api::{Check, Finding, ObjectId, Release, SUBSCRIPTION, Subscription, kinds};
use oplift_core::{
    chart::eject::{self, EjectError},
    owner_label::OwnerLabel,
    plan::Action,
    preview::{Preview, PreviewStep},
};
use oplift_format::{
    chart::Record,
    object::{Live, Object},
};
use oplift_registry::blocking;
use serde::de::IgnoredAny;

use super::{
    Engine,
    charts::{ChartError, StoredCharts, values},
    error::Error,
    poll::Poller,
    read::{concurrently, helm_releases, objects},
};
use crate::client::{self, Client, CollectionPath, ReplyDetail};

/// What is left to do.
pub struct Ejection {
    pub release: Release,
    /// `None` if an earlier attempt has written it.
    record: Option<Object>,
    /// The objects that still have oplift's labels.
    labelled: Vec<ObjectId>,
    stored: Vec<ObjectMeta>,
    findings: Vec<Finding>,
}

impl Ejection {
    pub async fn plan(engine: &Engine, subscription: &Subscription) -> Result<Self, Error> {
        let (client, package) = (&engine.client, subscription.package());
        let release = eject::release(subscription)?.clone();
        let inventory = subscription.status.clone().unwrap_or_default().inventory;
        let mut live = objects::metadata(client, package, &inventory).await?;
        live.retain(|id, live| OwnerLabel::read(id, live).package() == Some(package));
        let mut stored = engine.charts.list(subscription).await?;
        let mut findings = eject::warnings(subscription, &release);

        let name = subscription.release_name();
        let records = helm_releases::records_of(client, &release.namespace, name).await?;
        let record = if records.is_empty() {
            Some(new_record(engine, subscription, &release, &stored, &mut findings).await?)
        } else if has_own_record(client, &records, &release).await? {
            None
        } else {
            let namespace = records.keys().find_map(|id| id.namespace.clone()).unwrap_or_default();
            return Err(EjectError::ReleaseExists { namespace, release: name.into() }.into());
        };
        let stored = std::mem::take(&mut stored.secrets);
        Ok(Self { release, record, labelled: live.into_keys().collect(), stored, findings })
    }

    pub fn preview(&self, subscription: &Subscription) -> Preview {
        let secret = |it: &ObjectMeta| {
            ObjectId::new(
                kinds::SECRET,
                it.namespace.as_deref(),
                it.name.as_deref().unwrap_or_default(),
            )
        };
        let actions = (self.record.iter().map(|it| (Action::Create, it.id().clone())))
            .chain(self.labelled.iter().map(|id| (Action::Relabel, id.clone())))
            .chain(self.stored.iter().map(|it| (Action::Delete, secret(it))))
            .chain([(Action::Delete, ObjectId::new(SUBSCRIPTION, None, subscription.name()))]);
        let step =
            |(action, object)| PreviewStep { action, object, version: None, changes: Vec::new() };
        Preview {
            from: Some(self.release.version.clone()),
            steps: actions.map(step).collect(),
            findings: self.findings.clone(),
            ..Preview::default()
        }
    }

    /// The controller must have stopped repairing the operator.
    pub async fn run(&self, engine: &Engine) -> Result<(), client::Error> {
        let client = &engine.client;
        if let Some(record) = &self.record {
            let secrets = secrets_in(&self.release);
            let created = client.create::<IgnoredAny>(&secrets, record).await;
            created.map_err(client::Error::without_values)?;
        }
        concurrently(self.labelled.iter().map(|id| give_to_helm(client, id))).await?;
        engine.charts.delete(self.stored.iter().collect()).await
    }
}

async fn new_record(
    engine: &Engine,
    subscription: &Subscription,
    release: &Release,
    stored: &StoredCharts,
    findings: &mut Vec<Finding>,
) -> Result<Object, Error> {
    let lost = || ChartError::NoArchive(subscription.name().into());
    let chart = release.chart.as_ref().ok_or_else(lost)?;
    let mut rendering = engine.charts.rendering(&chart.rendering).await?;
    let archive = engine.charts.archive(stored, &release.digest).await?.ok_or_else(lost)?;
    eject::keep_own(&mut rendering, &subscription.status.clone().unwrap_or_default().inventory);
    let wanted = values::read(&engine.charts, &subscription.spec).await;
    if wanted.is_ok_and(|wanted| wanted.tree != rendering.values.tree) {
        let message =
            "its values are not those of the installed revision, and Helm gets the installed ones";
        findings.push(eject::warning(subscription, message));
    }

    let (description, now) = (eject::description(release), Time(Timestamp::now()));
    let record =
        blocking(move || Record::secret_for(&rendering, &archive, &description, &now)).await;
    let record = record
        .map_err(|cause| ChartError::InvalidArchive { chart: release.bundle.clone(), cause })?;
    let secrets = secrets_in(release);
    let tried =
        engine.client.dry_run().create(&secrets, record.body(), ReplyDetail::Metadata).await?;
    if let Some(refusal) = tried.refusal {
        findings.push(Check::DryRun.block(record.id(), refusal.without_values()));
    }
    Ok(record)
}

/// Helm may have added revisions since.
async fn has_own_record(client: &Client, records: &Live, release: &Release) -> Result<bool, Error> {
    for id in records.keys() {
        let read = helm_releases::read(client, id).await?;
        if read.is_some_and(|(_, record)| record.description() == eject::description(release)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Controllers keep writing the status, so the patch can meet a conflict.
async fn give_to_helm(client: &Client, id: &ObjectId) -> Result<(), client::Error> {
    let poller = Poller::start();
    while let Some((path, live)) = objects::find(client, id).await? {
        match client.merge(&path, eject::patch(id, &live)).await {
            Err(error) if error.is_conflict() && poller.again().await => {}
            patched => return patched.map_err(|error| error.without_values_of(id)),
        }
    }
    Ok(())
}

fn secrets_in(release: &Release) -> CollectionPath {
    CollectionPath::new(kinds::SECRET, Some(&release.namespace))
}
