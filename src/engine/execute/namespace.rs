//! Deletes an operator's namespace, but only if it is known to be empty.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Check, Finding, ObjectId, Subscription, kinds, labels, text::some_of};
use oplift_core::{backoff, plan::Progress};

use crate::{
    client::{Client, Error, ObjectPath, ServedKind},
    engine::{
        read::{concurrently, resources},
        subscriptions::SubscriptionCache,
    },
};

/// Any broken API in the cluster keeps every namespace terminating. That must not keep a Subscription too.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn delete_if_empty(
    client: &Client,
    subscriptions: &SubscriptionCache,
    id: &ObjectId,
    findings: &mut Vec<Finding>,
) -> Result<Progress, Error> {
    let path = ObjectPath::new(kinds::NAMESPACE, None, &id.name);
    let live = client.metadata(&path).await?;
    // The label of any package will do: the last operator to leave deletes a shared namespace.
    let Some(live) = live.filter(|live| labels::label(live, labels::PACKAGE).is_some()) else {
        return Ok(Progress::Done);
    };
    if let Some(since) = &live.deletion_timestamp {
        if backoff::elapsed(since.0, Timestamp::now()) > TERMINATION_TIMEOUT {
            findings.push(Check::Kept.warn(id, "it is still terminating; its conditions say why"));
            return Ok(Progress::Done);
        }
    } else if let Some(cause) = why_not_empty(client, subscriptions, &id.name).await? {
        findings.push(Check::Kept.warn(id, format!("it stays, as it {cause}")));
        return Ok(Progress::Done);
    } else {
        client.delete(&path, &live).await?;
    }
    Ok(Progress::Waiting(format!("waiting for {id} to be gone")))
}

async fn why_not_empty(
    client: &Client,
    subscriptions: &SubscriptionCache,
    namespace: &str,
) -> Result<Option<String>, Error> {
    if let Some(user) = subscriptions.all().await?.iter().find(|it| runs_in(it, namespace)) {
        return Ok(Some(format!("is used by Subscription {}", user.name())));
    }
    let stored = client.discovery().stored_kinds().await?;
    let namespaced = stored.kinds.iter().filter(|kind| kind.namespaced && !is_bookkeeping(kind));
    let lists = namespaced.map(|kind| resources::identities(client, kind, Some(namespace)));
    let lists = match concurrently(lists).await {
        Err(error @ Error::Response { .. }) => return Ok(Some(format!("may hold more: {error}"))),
        lists => lists?,
    };
    let cluster_scoped = stored.kinds.iter().filter(|kind| !kind.namespaced);
    let cluster_scoped = cluster_scoped.map(|kind| kind.resource.kind.as_str()).collect();
    let contents =
        lists.iter().flatten().filter(|(id, live)| is_content(id, live, &cluster_scoped));
    let contents: Vec<&ObjectId> = contents.map(|(id, _)| id).collect();
    Ok(match (&contents[..], &stored.unavailable[..]) {
        ([], []) => None,
        ([], apis) => Some(format!("may hold objects of {}, which does not answer", some_of(apis))),
        (contents, _) => Some(format!("holds {}", some_of(contents))),
    })
}

fn runs_in(subscription: &Subscription, namespace: &str) -> bool {
    let release = subscription.status.as_ref().and_then(|status| status.current());
    !subscription.is_deleting() && release.is_some_and(|release| release.namespace == namespace)
}

/// Kinds that only record what other objects did.
fn is_bookkeeping(kind: &ServedKind) -> bool {
    matches!(
        (kind.resource.group.as_str(), kind.resource.kind.as_str()),
        ("", "Endpoints" | "Event") | ("events.k8s.io", "Event") | ("coordination.k8s.io", "Lease")
    )
}

/// Whether an object keeps the namespace. One with a namespaced owner does not, since that owner
/// either keeps the namespace itself or is gone.
fn is_content(id: &ObjectId, live: &ObjectMeta, cluster_scoped: &BTreeSet<&str>) -> bool {
    let is_in_every_namespace = (id.is(kinds::SERVICE_ACCOUNT) && id.name == "default")
        || (id.is(kinds::CONFIG_MAP) && id.name == "kube-root-ca.crt");
    let owners = live.owner_references.as_deref().unwrap_or_default();
    let follows_owner = !owners.is_empty()
        && owners.iter().all(|owner| !cluster_scoped.contains(owner.kind.as_str()));
    let is_leaving =
        live.deletion_timestamp.is_some() || (follows_owner && !id.is(kinds::VOLUME_CLAIM));
    !is_in_every_namespace && !is_leaving
}
