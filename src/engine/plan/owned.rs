//! Finds out which of the objects with a package's labels are really the operator's.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, Release, Subscription, labels};
use oplift_core::{
    owner_label::{self, OwnerLabel},
    render::Names,
};
use oplift_format::object::{Live, Object};

use super::desired;
use crate::engine::{Engine, error::Error};

/// `desired` is what the release at hand renders. For any other object whose label does not name it,
/// the release that the label names is rendered too. That happens once, since the plan labels it anew.
pub async fn among(
    engine: &Engine,
    subscription: &Subscription,
    live: &Live,
    desired: &[Object],
) -> Result<BTreeSet<ObjectId>, Error> {
    let package = subscription.package();
    let is_desired = |id: &ObjectId| desired.iter().any(|object| object.id() == id);
    let unproven = live.iter().filter(|(id, live)| {
        OwnerLabel::read(id, live) == OwnerLabel::Unproven(package) && !is_desired(id)
    });
    let mut rendered = BTreeMap::new();
    for (_, metadata) in unproven {
        let source = source_of(metadata);
        if let (Some(release), false) = (labels::release(metadata), rendered.contains_key(&source))
        {
            let ids = match render(engine, subscription, &release, live).await {
                Err(Error::Rejected(_)) => None,
                ids => Some(ids?),
            };
            rendered.insert(source, ids);
        }
    }
    Ok(owner_label::owned(live, package, |id, live| {
        is_desired(id)
            || match rendered.get(&source_of(live)) {
                Some(Some(ids)) => ids.contains(id),
                Some(None) => owner_label::was_applied_here(id, live),
                None => false,
            }
    }))
}

fn source_of(live: &ObjectMeta) -> Option<String> {
    labels::annotation(live, labels::RELEASE).map(Into::into)
}

/// For the tenants in the spec and those that are still there.
async fn render(
    engine: &Engine,
    subscription: &Subscription,
    release: &Release,
    live: &Live,
) -> Result<BTreeSet<ObjectId>, Error> {
    let bundle = engine.bundle(release).await?;
    let tenants = live.values().filter_map(|live| labels::label(live, labels::TENANT));
    let tenants = tenants.map(Into::into).chain(subscription.spec.tenants.clone()).collect();
    // The oplift that wrote such labels gave every object its usual name.
    let (certificates, names) = (BTreeMap::new(), Names::USUAL);
    let desired =
        desired::render(engine, subscription, &bundle, release, &tenants, &certificates, names)
            .await?;
    Ok(desired.objects.iter().map(|object| object.id().clone()).collect())
}
