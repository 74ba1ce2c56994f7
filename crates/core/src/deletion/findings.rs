//! Says what becomes of each object that may hold data. What is saved and deleted is in the steps.

use std::collections::BTreeSet;

use oplift_api::{Check, Finding, UninstallPolicy, kinds, text::some_of};

use super::{
    data::Data,
    graph::{OwnerGraph, Vertex},
    request::Purpose,
    rules::Outcomes,
};

pub(super) fn for_outcomes(
    graph: &OwnerGraph,
    outcomes: &Outcomes<'_>,
    policy: UninstallPolicy,
) -> Vec<Finding> {
    let is_named = |it: &&Vertex| {
        let uid = it.uid.as_str();
        // A hook that stays is updated instead, which is routine.
        let is_spared_target =
            it.purpose.is_some_and(|it| it != Purpose::Rerun) && outcomes.staying.contains(uid);
        let is_spared_dependent = outcomes.affected.contains(uid) && !outcomes.gone.contains(uid);
        is_spared_target || (is_spared_dependent && (it.data.is_some() || it.is_kept))
    };
    let kept = graph.all().filter(is_named).map(|it| kept(graph, outcomes, it, policy));
    let mut findings: Vec<Finding> = kept.chain(outcomes.going().filter_map(lost_volume)).collect();
    findings.sort_by(|a, b| a.object.cmp(&b.object));
    findings
}

fn kept<'a>(
    graph: &OwnerGraph,
    outcomes: &Outcomes<'a>,
    vertex: &'a Vertex,
    policy: UninstallPolicy,
) -> Finding {
    let id = &vertex.id;
    let keeps_data = policy == UninstallPolicy::KeepData;
    let contents = vertex.is_container().then(|| outcomes.other_contents(vertex));
    let contents: Vec<_> = contents.into_iter().flatten().map(|it| &it.id).collect();
    let message = match (vertex.purpose, vertex.data) {
        (Some(Purpose::Prune), data) => {
            let fate = match data {
                _ if vertex.is_kept && data != Some(Data::Crd) => MARKED_KEEP,
                Some(_) => "it may hold data, so it stays until the operator is uninstalled",
                None => "what it owns may hold data, so it stays until the operator is uninstalled",
            };
            return Check::Prune.warn(id, format!("this version no longer has it; {fate}"));
        }
        (Some(Purpose::Recreate), data) => return Check::DryRun.block(id, not_recreated(data)),
        (_, data) if vertex.is_kept && data != Some(Data::Crd) => MARKED_KEEP.into(),
        (Some(_), Some(Data::Crd)) if keeps_data => "it stays, with all its resources".into(),
        (_, Some(Data::Crd | Data::Namespace)) if !contents.is_empty() && !keeps_data => {
            // Finalizers can remove objects that have no owner, so a namespace is checked again at the end.
            let may_empty = id.is(kinds::NAMESPACE)
                && vertex.purpose.is_some()
                && outcomes.going().next().is_some();
            let unless = if may_empty {
                "; it is deleted if the operator removes that before it stops"
            } else {
                ""
            };
            format!("it stays, as it holds {}{unless}", some_of(contents))
        }
        (_, Some(Data::Volume)) if policy == UninstallPolicy::DeleteAll => {
            "it stays, since the claim that it is bound to does".into()
        }
        (_, Some(Data::Claim)) if policy == UninstallPolicy::DeleteAll => {
            "it stays, since its volume does".into()
        }
        (Some(_), Some(Data::Claim | Data::Volume)) => {
            "it holds data, so it stays; only the policy DeleteAll deletes it".into()
        }
        (Some(_), _) => "it may hold data, so it stays".into(),
        (None, _) => kept_dependent(graph, outcomes, vertex),
    };
    Check::Kept.warn(id, message)
}

fn not_recreated(data: Option<Data>) -> String {
    let held = match data {
        None => return "it cannot be changed in place, and is marked helm.sh/resource-policy: keep; remove that annotation, with spec.config.patches if the release sets it, and oplift recreates it and keeps the data that it owns".into(),
        Some(Data::Content) => "has keys that the release did not supply",
        Some(Data::CustomResource) => "has a finalizer or was edited by someone else",
        Some(_) => "may hold data",
    };
    format!(
        "an immutable field of it changes, but it {held}, and oplift never recreates what may hold data; keep the old value with spec.config.patches, or save it and delete it yourself"
    )
}

const MARKED_KEEP: &str = "it is marked helm.sh/resource-policy: keep, so it stays";

fn kept_dependent(graph: &OwnerGraph, outcomes: &Outcomes<'_>, vertex: &Vertex) -> String {
    let owners: Vec<&Vertex> = graph.owners_of(vertex).collect();
    let names = some_of(owners.iter().map(|owner| &owner.id));
    let fate = if owners.is_empty() {
        "with its claim".into()
    } else if !graph.loses_all_owners(vertex, &outcomes.gone) {
        format!("with its owner {names}")
    } else if owners.iter().any(|owner| owner.purpose.is_some_and(Purpose::comes_back)) {
        format!("and is detached from {names} while that is recreated")
    } else {
        format!("and loses its ownerReference to {names}")
    };
    format!("it may hold data, so it stays, {fate}")
}

fn lost_volume(vertex: &Vertex) -> Option<Finding> {
    let fate = match (vertex.data?, vertex.purpose) {
        (Data::Claim, None) => {
            "it belongs to a resource that is deleted, so garbage collection will delete it and its data"
        }
        (Data::Volume, None) if vertex.reclaimed_with().is_some() => {
            "its claim is deleted, and its reclaim policy then destroys its data"
        }
        (Data::Claim | Data::Volume, _) => "it is deleted, and its data may be destroyed with it",
        _ => return None,
    };
    Some(Check::Volume.warn(&vertex.id, format!("{fate}. A backup never has a volume's content")))
}

pub(super) fn unlisted(kinds: &BTreeSet<String>) -> Finding {
    let message = "this cannot be listed, so oplift cannot tell what a deletion would take with it, and deletes nothing; repair or remove its APIService or conversion webhook";
    Check::Unlisted.block(&some_of(kinds), message).with_detail(format_args!("{kinds:?}"))
}
