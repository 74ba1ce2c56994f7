//! What one installed operator needs of another: what its bundle requires, the kinds that it ships
//! resources of, and the API groups that it leaves to the other.
//!
//! All of it follows from the spec and the status, so it also holds for a Subscription that is
//! suspended, or that an older oplift installed.

use std::collections::BTreeSet;

use oplift_api::{
    DependenciesSpec, Gvk, ObjectId, Requirement, Subscription, SubscriptionStatus, kinds, labels,
};

/// The APIs of a Subscription's release, without the groups that it leaves to another.
pub fn provided_apis(subscription: &Subscription) -> Vec<Gvk> {
    let apis = subscription.status.iter().flat_map(|status| &status.contract.provides);
    apis.filter(|api| !subscription.spec.leaves_group(&api.group)).cloned().collect()
}

/// The APIs that another operator must serve for these objects. Optional ones are not needed, since
/// their objects are left out while the API is missing.
pub fn foreign_apis<'a>(
    objects: impl IntoIterator<Item = &'a ObjectId>,
    own: &[Gvk],
) -> BTreeSet<Gvk> {
    let is_foreign = |id: &&ObjectId| {
        !kinds::is_built_in(id.group())
            && !kinds::is_optional(id.group())
            && !id.is(kinds::OPERATOR_CONDITION)
            && !own.iter().any(|api| api.is_kind_of(id))
    };
    objects.into_iter().filter(is_foreign).map(Gvk::from_id).collect()
}

/// The foreign APIs that an installed operator has objects of.
pub fn used_apis(status: &SubscriptionStatus) -> BTreeSet<Gvk> {
    foreign_apis(&status.inventory, &status.contract.provides)
}

/// The requirements of `dependent` that `provider` is held to, if it meets them.
///
/// Only `externalPackages` waives one. A group in `externalAPIGroups` need not come from a
/// Subscription, but if it does, that one is needed.
pub fn requirements_on(dependent: &Subscription, provider: &Subscription) -> Vec<Requirement> {
    let (spec, Some(status)) = (&dependent.spec, &dependent.status) else { return Vec::new() };
    if spec.waives_package(provider.package()) {
        return Vec::new();
    }
    let packages = DependenciesSpec {
        external_api_groups: Vec::new(),
        ..spec.dependencies.clone().unwrap_or_default()
    };
    let stated = status.contract.needs.iter().filter(|it| !it.is_external(&packages)).cloned();
    let left = status.contract.provides.iter().filter(|api| spec.leaves_group(&api.group));
    let implied = used_apis(status).into_iter().chain(left.cloned()).map(Requirement::Api);
    let mut requirements: Vec<Requirement> = stated.chain(implied).collect();

    // A Subscription that oplift created has only inherited its groups, and may not use them.
    if labels::label(&dependent.metadata, labels::INSTALLED_FOR).is_none() {
        let apis = provided_apis(provider).into_iter().filter(|api| spec.leaves_group(&api.group));
        let any: Vec<Requirement> = apis.map(Requirement::Api).collect();
        if !any.is_empty() && !any.iter().any(|api| requirements.contains(api)) {
            requirements.push(Requirement::Any(any));
        }
    }
    requirements
}

/// Whether an object's API goes with an uninstall that does not wait for `dependent`. Creating the
/// object again would only keep that uninstall from ending.
pub fn is_withdrawn(id: &ObjectId, dependent: &Subscription, provider: &Subscription) -> bool {
    provider.is_deleting()
        && (kinds::is_optional(id.group()) || dependent.spec.waives_package(provider.package()))
        && provided_apis(provider).iter().any(|api| api.is_kind_of(id))
}
