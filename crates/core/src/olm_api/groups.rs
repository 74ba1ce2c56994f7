//! The namespaces that each OperatorGroup stands for.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{kinds, olm::OperatorGroupStatus, text};
use oplift_format::object::Object;

use super::{
    access,
    observed::{WatchedObjects, namespace_of},
    write::{self, Write},
};
use crate::convert::served;

/// The only OperatorGroup in a namespace.
pub fn group_in<'a>(observed: &'a WatchedObjects, namespace: &str) -> Result<&'a Object, String> {
    let groups = observed.live(kinds::OPERATOR_GROUP).filter(|it| namespace_of(it) == namespace);
    match groups.collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => Err(format!(
            "the namespace {namespace} has no OperatorGroup; create one, which says what its operators watch"
        )),
        ref several => Err(format!(
            "the namespace {namespace} has several OperatorGroups ({}); keep one",
            text::some_of(several.iter().map(|group| &group.id().name))
        )),
    }
}

/// What the operators in a namespace watch; none for all.
pub fn watched_from(observed: &WatchedObjects, namespace: &str) -> Result<Vec<String>, String> {
    let targets = served::targets(group_in(observed, namespace)?, observed.live(kinds::NAMESPACE));
    targets.map(|targets| targets.spec).map_err(|error| error.to_string())
}

pub fn writes(observed: &WatchedObjects, now: Timestamp) -> impl Iterator<Item = Write> {
    observed.live(kinds::OPERATOR_GROUP).filter_map(move |group| {
        let namespace = namespace_of(group);
        let targets = served::targets(group, observed.live(kinds::NAMESPACE));
        let problem = access::refusal(observed, namespace)
            .or_else(|| group_in(observed, namespace).err())
            .or_else(|| Some(targets.as_ref().err()?.0.message.clone()));
        let ignored = targets.iter().filter_map(|it| write::ignored_fields(&it.notes, now));
        let conditions: Vec<_> =
            problem.iter().map(|cause| write::unusable(cause, now)).chain(ignored).collect();
        let namespaces =
            targets.ok().map(|it| if it.spec.is_empty() { vec![String::new()] } else { it.spec });
        let conditions = Some(conditions).filter(|it| !it.is_empty());
        Write::status(
            group,
            &OperatorGroupStatus { namespaces, conditions, last_updated: Time(now) },
        )
    })
}
