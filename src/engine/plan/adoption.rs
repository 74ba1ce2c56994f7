//! Reads what an adoption takes over from another manager, and checks it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, Finding, ObjectId, Subscription, SubscriptionStatus, kinds, labels};
use oplift_core::{
    adopt::{self, Adoption, CheckInput, gitops::Deployer},
    drift,
    installer::{self, Manager},
    managed_fields::FieldTransfer,
    owner_label::OwnerLabel,
    ownership,
    plan::{
        self, Plan, hooks,
        install::{Mode, Observed, PlanInput},
        webhooks,
    },
    render,
};
use oplift_format::{
    bundle::Bundle,
    chart::hook::Operation,
    object::{Live, Object},
};

use crate::{
    client::Client,
    engine::{
        error::Error,
        read::{foreign_install, objects},
    },
};

/// Adds to `observed` what there is to take over. At the start of the adoption it is checked too.
pub async fn add_to(
    client: &Client,
    subscription: &Subscription,
    status: &SubscriptionStatus,
    observed: &mut Observed,
    bundle: &Bundle,
    desired: &[Object],
    input: PlanInput<'_>,
) -> Result<Vec<Finding>, Error> {
    let mut foreign = Vec::new();
    for object in desired.iter().filter(|object| !ownership::is_shared(object.id())) {
        if let Some(live) =
            observed.live.get(object.id()).filter(|live| !is_oplifts(object.id(), live))
        {
            foreign.push(drift::with_applied_hash(object.clone(), Some(live)));
        }
    }
    let inherited = foreign_install::compare(client, &foreign).await?;

    let owners = foreign_install::olm_owners(client).await?;
    let is_of_release = |(id, live): &(&ObjectId, &ObjectMeta)| {
        is_retired_for(live, input.package)
            || (id.is(kinds::CSV) && id.name == input.release.bundle)
    };
    let by_owner =
        owners.iter().filter(is_of_release).filter_map(|(id, live)| Manager::from_owner(id, live));
    let by_labels = inherited.values().filter_map(|old| Manager::from_metadata(&old.metadata));
    let helm_release = bundle.chart.as_ref().map(|_| Manager::Helm {
        namespace: input.release.namespace.clone(),
        release: subscription.release_name().into(),
    });
    let mut previous_managers = Vec::new();
    for manager in
        by_labels.chain(by_owner).chain(helm_release.clone()).collect::<BTreeSet<Manager>>()
    {
        let previous = foreign_install::previous_manager(client, manager, input.package, &owners);
        previous_managers.extend(previous.await?);
    }
    // Where oplift serves OLM's API, OLM has stopped, and its Subscriptions stay in use.
    let olm_has_stopped = subscription.is_for_olm_api();
    if olm_has_stopped {
        for previous in &mut previous_managers {
            previous.records.retain(|id, _| !id.is(kinds::OLM_SUBSCRIPTION));
        }
    }
    let mut adoption =
        Adoption { previous_managers, inherited, helm_release, ..Adoption::default() };
    if adoption.has_operator() || status.is_half_adopted() {
        adoption.hook_leftovers = hook_leftovers(client, subscription, bundle, input).await?;
        adoption.hook_leftovers.retain(|id, _| desired.iter().all(|it| it.id() != id));
    }
    adoption.superseded = superseded(client, &adoption, &observed.live, desired).await?;

    let old_webhooks = adoption.superseded.keys().filter(|id| id.class() == Class::Webhooks);
    for configuration in objects::bodies(client, &old_webhooks.cloned().collect()).await? {
        // Its entries go on under one of oplift's names.
        let kind = ObjectId::from_body(&configuration).kind;
        for id in desired.iter().map(Object::id).filter(|id| id.kind == kind) {
            observed.active_webhooks.extend(webhooks::active_entries(id, &configuration));
        }
    }
    let adoption = observed.adoption.insert(adoption);
    if input.mode != Mode::Start {
        return Ok(Vec::new());
    }
    let deployers =
        adoption.metadata().filter_map(|(_, live)| Deployer::from_metadata(live)).collect();
    adoption.deployers = foreign_install::deployers(client, deployers).await?;
    let csvs: Live = owners.into_iter().filter(|(id, _)| id.is(kinds::CSV)).collect();
    Ok(adopt::check(&CheckInput {
        adoption,
        package: input.package,
        release: input.release,
        dependencies: &bundle.dependencies(),
        issues_certificates: bundle.csv.is_some(),
        csvs: &csvs,
        olm_has_stopped,
        desired,
    })?)
}

/// What is left to do for an adoption that is given up.
pub async fn abandon(
    client: &Client,
    package: &str,
    status: &SubscriptionStatus,
) -> Result<Plan, Error> {
    let mut owners = foreign_install::olm_owners(client).await?;
    owners.retain(|_, live| is_retired_for(live, package));
    Ok(plan::adoption::abandon(package, &owners, &status.inventory))
}

/// What Helm's runs of a chart's hooks have left.
async fn hook_leftovers(
    client: &Client,
    subscription: &Subscription,
    bundle: &Bundle,
    input: PlanInput<'_>,
) -> Result<BTreeMap<ObjectId, FieldTransfer>, Error> {
    let operations = [Operation::Install, Operation::Upgrade, Operation::Rollback].into_iter();
    let all = operations.flat_map(|it| render::hooks(bundle, it, &input.release.namespace));
    let ids: BTreeSet<ObjectId> = all.map(|hook| hook.id().clone()).collect();
    let mut leftovers = BTreeMap::new();
    for id in &ids {
        let found = objects::find_for_manifest(client, id, &input.release.namespace).await?;
        let Some((id, live)) = found else { continue };
        leftovers.extend(hooks::take_leftover(subscription, &id, &live).map(|it| (id, it)));
    }
    Ok(leftovers)
}

/// What the previous managers generated, and oplift replaces under other names.
async fn superseded(
    client: &Client,
    adoption: &Adoption,
    live: &Live,
    desired: &[Object],
) -> Result<Live, Error> {
    let mut superseded = foreign_install::generated_by(client, &adoption.managers()).await?;
    // Orphaning removes the manager's labels from some of them, so the inventory lists them too.
    let listed =
        live.iter().filter(|(id, _)| installer::REPLACEABLE.iter().any(|kind| id.is(*kind)));
    superseded.extend(listed.map(|(id, live)| (id.clone(), live.clone())));
    superseded.retain(|id, live| !is_oplifts(id, live) && desired.iter().all(|it| it.id() != id));
    superseded.retain(|id, _| !adoption.hook_leftovers.contains_key(id));
    Ok(superseded)
}

fn is_oplifts(id: &ObjectId, live: &ObjectMeta) -> bool {
    OwnerLabel::read(id, live) != OwnerLabel::Absent
}

fn is_retired_for(live: &ObjectMeta, package: &str) -> bool {
    labels::label(live, labels::RETIRED_FOR) == Some(package)
}
