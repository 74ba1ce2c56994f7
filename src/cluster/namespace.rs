//! Deleting an operator's namespace, which takes everything in it along.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Check, Finding, ObjectId, Subscription, kinds, labels, text::some_of};
use oplift_format::object::Live;

use super::{
    Cluster, Collection, Error, Route,
    observe::{gather, identity_only},
    waits::Waiting,
};

/// Any broken API in the cluster holds every namespace, and must not hold a Subscription too.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_secs(30);

impl Cluster {
    pub(super) async fn delete_namespace(
        &self,
        id: &ObjectId,
        findings: &mut Vec<Finding>,
    ) -> Waiting {
        let route = Route::one(kinds::NAMESPACE, None, &id.name);
        // The label of any package will do: the last operator to leave takes a shared namespace along.
        let Some(live) = self
            .metadata(&route)
            .await?
            .filter(|live| labels::label(live, labels::PACKAGE).is_some())
        else {
            return Ok(None);
        };
        let obstacle = match &live.deletion_timestamp {
            Some(since) => (Timestamp::now().duration_since(since.0) > LONGEST_WAIT)
                .then(|| "it is still terminating; its conditions say why".to_owned()),
            None => self
                .occupants(&id.name)
                .await?
                .map(|occupants| format!("it stays, as it {occupants}")),
        };
        if let Some(message) = obstacle {
            findings.push(Check::Kept.warn(id, message));
            return Ok(None);
        } else if live.deletion_timestamp.is_none() {
            self.delete(&route, live.uid.as_deref()).await?;
        }
        Ok(Some(format!("waiting for {id} to be gone")))
    }

    /// Why a namespace is not known to be empty, if it is not.
    async fn occupants(&self, namespace: &str) -> Result<Option<String>, Error> {
        let subscriptions = self.neighbours().await?;
        let runs_here = |s: &&Arc<Subscription>| {
            s.status.as_ref().and_then(|s| s.current()).is_some_and(|r| r.namespace == namespace)
        };
        if let Some(neighbour) =
            subscriptions.iter().filter(|other| !other.is_deleting()).find(runs_here)
        {
            return Ok(Some(format!("is used by Subscription {}", neighbour.name())));
        }
        let (collections, silent) = self.all_collections().await?;
        let namespaced = collections.iter().filter(|c| c.namespaced && !is_bookkeeping(c));
        let lists: Vec<_> =
            namespaced.map(|collection| self.contents(collection, namespace)).collect();
        let contents = match gather(lists).await {
            Err(Error::Refused { action, message, .. }) => {
                return Ok(Some(format!("may hold more: cannot {action}: {message}")));
            }
            other => other?,
        };
        let cluster_kinds: BTreeSet<&str> =
            collections.iter().filter(|c| !c.namespaced).map(|c| c.kind.as_str()).collect();
        let occupants: Vec<&ObjectId> = contents
            .iter()
            .flatten()
            .filter(|(id, live)| counts(id, live, &cluster_kinds))
            .map(|(id, _)| id)
            .collect();
        Ok(match (&occupants[..], &silent[..]) {
            ([], []) => None,
            ([], silent) => {
                Some(format!("may hold objects of {}, which does not answer", some_of(silent)))
            }
            (occupants, _) => Some(format!("holds {}", some_of(occupants))),
        })
    }

    async fn contents(&self, collection: &Collection, namespace: &str) -> Result<Live, Error> {
        self.list_metadata(collection, &collection.route(Some(namespace)), identity_only).await
    }
}

/// Kinds that only record what other objects did.
fn is_bookkeeping(collection: &Collection) -> bool {
    matches!(
        (kinds::group_of(&collection.api_version), collection.kind.as_str()),
        ("", "Endpoints" | "Event") | ("events.k8s.io", "Event") | ("coordination.k8s.io", "Lease")
    )
}

/// Whether an object is someone's own. One with a namespaced owner stands or falls with that
/// owner, which is either counted itself or gone.
fn counts(id: &ObjectId, live: &ObjectMeta, cluster_kinds: &BTreeSet<&str>) -> bool {
    let in_every_namespace = (id.is(kinds::SERVICE_ACCOUNT) && id.name == "default")
        || (id.is(kinds::CONFIG_MAP) && id.name == "kube-root-ca.crt");
    let owners = live.owner_references.as_deref().unwrap_or_default();
    let follows_owner = !owners.is_empty()
        && owners.iter().all(|owner| !cluster_kinds.contains(owner.kind.as_str()));
    let is_leaving =
        live.deletion_timestamp.is_some() || (follows_owner && !id.is(kinds::VOLUME_CLAIM));
    !in_every_namespace && !is_leaving
}
