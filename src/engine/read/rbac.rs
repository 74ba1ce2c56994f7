//! Reads roles, and asks what the current user may do.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::core::params::ListParams;
use oplift_api::kinds;
use oplift_format::object::{Object, rbac::bound_role};

use super::objects;
use crate::client::{Client, CollectionPath, Error};

/// The cluster's roles that these objects bind or aggregate, and that are not among them.
pub async fn referenced_roles(client: &Client, objects: &[Object]) -> Result<Vec<Object>, Error> {
    let bound = objects.iter().filter_map(bound_role);
    let missing = bound.filter(|role| objects.iter().all(|object| object.id() != role));
    let mut roles = objects::restorable(client, &missing.collect()).await?;
    if objects.iter().any(|role| role.body()["aggregationRule"].is_object()) {
        let path = CollectionPath::new(kinds::CLUSTER_ROLE, None);
        let all = client.list(path, ListParams::default()).await?;
        roles.extend(all.into_iter().map(|body| Object::with_kind(kinds::CLUSTER_ROLE, body)));
    }
    Ok(roles)
}

pub async fn is_allowed(
    client: &Client,
    verb: &str,
    group: &str,
    plural: &str,
    namespace: Option<&str>,
) -> Result<bool, Error> {
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(plural.into()),
        namespace: namespace.map(Into::into),
        ..ResourceAttributes::default()
    };
    let spec = SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        ..SelfSubjectAccessReviewSpec::default()
    };
    let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    let answer: SelfSubjectAccessReview =
        client.create(&CollectionPath::new(kinds::ACCESS_REVIEW, None), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
