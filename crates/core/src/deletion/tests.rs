//! Small graphs that are easy to get wrong. `tests/data_model` tries generated ones.

use oplift_api::{ObjectId, UninstallPolicy, json};
use oplift_format::object::Live;
use serde_json::{Value, json};

use super::{Analysis, DeletionRequest, DependentSearch, ListableKind, Purpose};

/// From `Kind namespace/name` or `Kind name`. The name is also the uid.
fn id(text: &str) -> ObjectId {
    let (kind, path) = text.split_once(' ').unwrap();
    let (namespace, name) = path.split_once('/').map_or((None, path), |(a, b)| (Some(a.into()), b));
    let api_version = match kind {
        "Deployment" | "ReplicaSet" => "apps/v1",
        "Widget" => "widget.example/v1",
        _ => "v1",
    };
    ObjectId { api_version: api_version.into(), kind: kind.into(), namespace, name: name.into() }
}

/// Each line is an object, and after `<` the names of its owners. The first is shipped, and is deleted
/// along with every Widget.
fn analyze(purpose: Purpose, policy: UninstallPolicy, lines: &[&str]) -> Analysis {
    let object = |line: &&str| {
        let (object, owners) = line.split_once(" < ").unwrap_or((line, ""));
        let owner = |name| json!({"apiVersion": "v1", "kind": "Any", "name": name, "uid": name});
        let owners: Value = owners.split_whitespace().map(owner).collect();
        let id = id(object);
        let metadata = json!({"uid": id.name, "ownerReferences": owners});
        (id, json::typed(metadata).unwrap())
    };
    let live: Live = lines.iter().map(object).collect();
    let shipped = id(lines[0]);
    let mut request = DeletionRequest::for_uninstall(policy, [shipped.clone()].into());
    request.add(purpose, live.iter().filter(|(it, _)| **it == shipped || it.kind == "Widget"));

    let mut search = DependentSearch::new(request);
    search.set_kinds(vec![ListableKind { name: "all".into(), is_namespaced: true }]);
    while let Some(list) = search.next_lists().pop() {
        for (id, live) in &live {
            search.add(&list, id.clone(), live);
        }
    }
    for (owner, namespace) in search.unknown_owners() {
        let found = live.iter().find(|(id, _)| id.name == owner.name && id.namespace == namespace);
        // As in the engine, a cluster-scoped object's namespaced owner is not looked up.
        if namespace.is_some() {
            search.add_owner(
                &owner,
                namespace.as_deref(),
                found.map(|it| (it.0.clone(), it.1.clone())),
            );
        }
    }
    search.finish()
}

fn uninstall(policy: UninstallPolicy, lines: &[&str]) -> Analysis {
    analyze(Purpose::Uninstall, policy, lines)
}

fn detached(analysis: &Analysis) -> Vec<String> {
    analysis.side_effects().to_detach.iter().map(|it| it.object.to_string()).collect()
}

#[test]
fn a_pod_stays_with_its_data_unless_it_runs_a_deleted_workload() {
    let below = |owner| {
        let lines = [owner, "Pod a/pod < owner", "PersistentVolumeClaim a/data < pod"];
        detached(&uninstall(UninstallPolicy::KeepData, &lines))
    };
    assert_eq!(below("Deployment a/owner"), ["PersistentVolumeClaim a/data"]);
    assert_eq!(below("Service a/owner"), ["Pod a/pod"]);
}

#[test]
fn a_resource_whose_owner_stays_is_in_use_before_anything_is_detached() {
    let lines =
        ["Deployment a/operator", "PersistentVolumeClaim a/data < operator", "Widget a/w < data"];
    assert_eq!(uninstall(UninstallPolicy::DeleteIfUnused, &lines).in_use(), [id("Widget a/w")]);
}

#[test]
fn an_absent_owner_is_looked_up_for_each_namespace() {
    let lines = [
        "Node shipped",
        "Node first < shipped absent",
        "PersistentVolumeClaim a/second < shipped absent",
    ];
    let analysis = uninstall(UninstallPolicy::KeepData, &lines);
    assert_eq!(detached(&analysis), ["PersistentVolumeClaim a/second"]);
}

#[test]
fn a_recreate_does_not_wait_to_detach_what_would_never_be_collected() {
    let lines = ["Deployment a/operator", "PersistentVolume disk < operator"];
    let analysis = analyze(Purpose::Recreate, UninstallPolicy::KeepData, &lines);
    assert_eq!(analysis.side_effects().to_detach, []);
}

#[test]
fn a_fixture_does_not_keep_a_namespace() {
    let stays = |content| {
        uninstall(UninstallPolicy::DeleteAll, &["Namespace a", content]).stays(&id("Namespace a"))
    };
    assert!(!stays("ServiceAccount a/builder"));
    assert!(stays("ServiceAccount a/mine"));
}

#[test]
fn a_kind_that_cannot_be_listed_holds_back_all_but_a_broken_pod() {
    let approved = |targets: &[(Purpose, &str)]| {
        let mut request =
            DeletionRequest::for_release(targets.iter().map(|(_, it)| id(it)).collect());
        for (purpose, target) in targets {
            request.add(*purpose, [(&id(target), &json::typed(json!({"uid": target})).unwrap())]);
        }
        let mut search = DependentSearch::new(request);
        search.note_unlisted("down.example/v1".into());
        search.next_lists();
        let analysis = search.finish();
        let is_approved = |(_, it): &(_, &str)| analysis.approve(|t| *t.id() == id(it)).is_some();
        (targets.iter().map(is_approved).collect(), analysis.unlisted_finding().is_some())
    };
    let (pod, workload) = ((Purpose::Unblock, "Pod a/pod"), (Purpose::Prune, "Deployment a/old"));
    assert_eq!(approved(&[pod]), (vec![true], false));
    assert_eq!(approved(&[pod, workload]), (vec![true, false], true));
}
