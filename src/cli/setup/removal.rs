//! `oplift setup --remove`.
//!
//! The CRDs go first. A controller that sees its CRD being deleted lets go of each operator as under
//! the policy `Orphan`.

use std::collections::BTreeSet;

use anyhow::Result;
use json_patch::{PatchOperation, RemoveOperation, TestOperation};
use kube::{
    ResourceExt,
    core::params::{ListParams, Patch, PropagationPolicy},
};
use oplift_api::{self as api, Catalog, Check, Class, ObjectId, Subscription, kinds, labels};
use oplift_core::{
    plan::Action,
    preview::{Preview, PreviewStep},
    setup::{self, InstalledOplift},
};
use serde_json::json;

use super::{Args, path};
use crate::{
    cli::{backup, console, controller_state},
    client::{
        Client, Error, MetadataOnly, ObjectPath, found, identity_only,
        oplift_kinds::{self, OpliftKind, list_if_installed},
        pointer,
    },
    engine::{claim, read::objects},
};

const RESUMES: &str = "check the controller's log, and run the same command to go on from here";

impl Args {
    pub(super) async fn remove(
        &self,
        client: &Client,
        installed: &InstalledOplift,
        namespace: &str,
    ) -> Result<()> {
        let (subscriptions, catalogs) = (
            list_if_installed::<Subscription>(client).await?,
            list_if_installed::<Catalog>(client).await?,
        );
        let saved = subscriptions.iter().map(id).chain(catalogs.iter().map(id));
        let saved: BTreeSet<ObjectId> = saved.collect();
        let deleted = deletion_order(installed);
        let csvs = objects::select(client, kinds::CSV, None, labels::OLM_API).await?;
        let all_deleted: Vec<_> = deleted.iter().copied().chain(csvs.keys()).collect();
        let preview = preview(&saved, &all_deleted, &subscriptions, installed, namespace);
        if self.dry_run || preview.is_blocked() {
            return self.preview.print(setup::NAME, preview);
        }
        console::say(preview.to_text(setup::NAME));
        if !all_deleted.is_empty() && !self.yes {
            console::confirm("Remove oplift, and leave the operators running?")?;
        }
        if !saved.is_empty() && !backup::is_written(client, &saved, self.backup.as_deref()).await? {
            let file = self.backup.clone();
            backup::write(client, &saved, setup::NAME, file, backup::BackupCause::Removal).await?;
        }
        for id in deleted {
            let path = path(client, id).await?;
            client.delete_latest(&path, None).await?;
            self.wait(RESUMES, async || {
                if id.class() == Class::Crd && controller_state::leader(client).await?.is_none() {
                    drop_finalizers(client).await?;
                }
                Ok(client.metadata(&path).await?.map(|_| format!("waiting until {id} is gone")))
            })
            .await?;
        }
        delete_leases(client, namespace).await?;
        delete_own_csvs(client).await?;
        if installed.objects.is_empty() {
            console::say("oplift is not installed");
        } else {
            console::say(format_args!(
                "oplift is removed. The namespace {namespace} stays, with any backups, pull Secrets, charts and values in it"
            ));
        }
        self.preview.output().print(&preview, String::new)
    }
}

fn id<K: OpliftKind + ResourceExt>(object: &K) -> ObjectId {
    ObjectId::new(K::KIND, None, &object.name_any())
}

fn deletion_order(installed: &InstalledOplift) -> Vec<&ObjectId> {
    let mut ids: Vec<_> =
        installed.objects.keys().filter(|it| it.class() != Class::Namespace).collect();
    let is_subscriptions = |id: &ObjectId| id.name.starts_with(api::SUBSCRIPTION.plural);
    ids.sort_by_key(|id| {
        (!is_subscriptions(id), id.class() != Class::Crd, id.class() != Class::Workload)
    });
    ids
}

fn preview(
    saved: &BTreeSet<ObjectId>,
    deleted: &[&ObjectId],
    subscriptions: &[Subscription],
    installed: &InstalledOplift,
    namespace: &str,
) -> Preview {
    let step = |action, id: &ObjectId| PreviewStep {
        action,
        object: id.clone(),
        version: None,
        changes: Vec::new(),
    };
    let saves = saved.iter().map(|id| step(Action::Save, id));
    let steps = saves.chain(deleted.iter().map(|id| step(Action::Delete, id))).collect();
    let is_unfinished = |it: &&Subscription| {
        it.is_deleting() || it.status.as_ref().is_some_and(|status| status.target.is_some())
    };
    let message = "its install, upgrade or uninstall has not ended, and stays as far as it got";
    let unfinished =
        subscriptions.iter().filter(is_unfinished).map(|it| Check::Kept.warn(&id(it), message));
    let findings = installed.other_owner(namespace).into_iter().chain(unfinished).collect();
    Preview { steps, findings, ..Preview::default() }
}

/// Without a controller, nobody else would.
async fn drop_finalizers(client: &Client) -> Result<(), Error> {
    for subscription in
        list_if_installed::<Subscription>(client).await?.iter().filter(|it| it.is_deleting())
    {
        let own = [labels::FINALIZER, labels::ADOPTION_FINALIZER];
        let others: Vec<_> =
            subscription.finalizers().iter().filter(|it| !own.contains(&it.as_str())).collect();
        let metadata =
            json!({"finalizers": others, "resourceVersion": subscription.resource_version()});
        let path = oplift_kinds::path::<Subscription>(subscription.name());
        match found(client.merge(&path, json!({"metadata": metadata})).await) {
            Err(error) if !error.is_conflict() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// A claim would only be in the way of a later install, and the leader's Lease would pass for a
/// running controller.
async fn delete_leases(client: &Client, namespace: &str) -> Result<(), Error> {
    let leases = client.discovery().required(kinds::LEASE).await?;
    let all = client
        .list_metadata(&leases, Some(namespace), ListParams::default(), identity_only)
        .await?;
    let is_own = |name: &str| name == labels::LEADER_LEASE || name.starts_with(claim::LEASE_PREFIX);
    for id in all.keys().filter(|it| is_own(&it.name)) {
        client
            .delete_latest(&ObjectPath::new(kinds::LEASE, Some(namespace), &id.name), None)
            .await?;
    }
    Ok(())
}

/// Nothing keeps them true any more, and their finalizers would keep their namespaces from being deleted.
async fn delete_own_csvs(client: &Client) -> Result<()> {
    for (id, live) in objects::select(client, kinds::CSV, None, labels::OLM_API).await? {
        let path = ObjectPath::new(kinds::CSV, id.namespace.as_deref(), &id.name);
        let mut finalizers = live.finalizers.iter().flatten();
        if let Some(at) = finalizers.position(|it| it == labels::OLM_API) {
            let entry = pointer(["metadata", "finalizers", &at.to_string()]);
            // The test keeps it from removing another's, if the list has changed meanwhile.
            let test = TestOperation { path: entry.clone(), value: labels::OLM_API.into() };
            let removal = Patch::Json(json_patch::Patch(vec![
                PatchOperation::Test(test),
                PatchOperation::Remove(RemoveOperation { path: entry }),
            ]));
            found(client.patch::<MetadataOnly>(&path, &removal).await)?;
        }
        if let Some(live) = client.metadata(&path).await? {
            client.delete_with(&path, &live, PropagationPolicy::Orphan).await?;
        }
    }
    Ok(())
}
