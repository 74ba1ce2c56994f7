//! The APIs that a chart sees. `helm install` applies `crds/` before it renders, while oplift renders
//! before it writes anything. So those CRDs are added to the cluster's discovery documents.

use oplift_api::{
    Gvk, ObjectId, Reason,
    conditions::StatusMessage,
    json::{Edit, items},
    labels, text,
    version::Version,
};
use oplift_format::object::Crd;
use serde_json::{Value, json};

use super::lookup::Read;
use crate::removed_apis;

/// Adds to an `APIGroupList`.
pub fn add_groups(list: &mut Value, crds: &[Crd]) {
    let groups = list.list(&["groups"]);
    for (crd, version) in served(crds) {
        let version =
            json!({"groupVersion": format!("{}/{version}", crd.group), "version": version});
        match groups.iter_mut().find(|group| group["name"] == crd.group) {
            Some(group) if items(&group["versions"]).contains(&version) => {}
            Some(group) => group.list(&["versions"]).push(version),
            None => groups.push(
                json!({"name": crd.group, "versions": [version], "preferredVersion": version}),
            ),
        }
    }
}

/// The `APIResourceList` of an API version, if the cluster or the CRDs have it.
pub fn with_resources(live: Option<Value>, api_version: &str, crds: &[Crd]) -> Option<Value> {
    let added =
        served(crds).filter(|(crd, version)| format!("{}/{version}", crd.group) == api_version);
    added.fold(live, |list, (crd, _)| {
        let empty = || json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version});
        let mut list = list.unwrap_or_else(empty);
        let resources = list.list(&["resources"]);
        if resources.iter().all(|it| it["name"] != crd.plural) {
            let verbs = ["get", "list"];
            resources.push(json!({"name": crd.plural, "kind": crd.kind, "namespaced": crd.namespaced, "verbs": verbs}));
        }
        Some(list)
    })
}

/// Makes an answer of the API server that of another Kubernetes version, as far as removals go.
pub fn as_in(kubernetes: &Version, read: &Read, body: &mut Value) {
    let is_removed = |api_version: &Value, kind: &Value| {
        let id = ObjectId::from_body(&json!({"apiVersion": api_version, "kind": kind}));
        removed_apis::is_removed_in(&Gvk::from_id(&id), kubernetes)
    };
    match read {
        Read::Version => {
            body.set(&["major"], kubernetes.major.to_string());
            body.set(&["minor"], kubernetes.minor.to_string());
            body.set(&["gitVersion"], format!("v{kubernetes}"));
        }
        Read::Groups => {
            for group in body.list(&["groups"]) {
                group
                    .list(&["versions"])
                    .retain(|it| !is_removed(&it["groupVersion"], &Value::Null));
            }
        }
        Read::Resources(api_version) => {
            body.list(&["resources"]).retain(|it| !is_removed(&json!(api_version), &it["kind"]));
        }
        Read::Secrets | Read::Objects | Read::CoreVersions => {}
    }
}

/// Splits what a template asks about into the API version and, if it names one, the kind.
pub fn split(api: &str) -> (&str, Option<&str>) {
    match api.rsplit_once('/') {
        Some((api_version, kind)) if kind.starts_with(char::is_uppercase) => {
            (api_version, Some(kind))
        }
        _ => (api, None),
    }
}

/// The notice for APIs that have come or gone since the chart was rendered.
pub fn changed(subscription: &str, apis: &[&String]) -> Option<StatusMessage> {
    (!apis.is_empty()).then(|| {
        Reason::ContentChanged.with_message(format!(
            "the chart asks whether the cluster serves {}, and that has changed since it was rendered. To render it again, run `{}`",
            text::some_of(apis),
            labels::refresh_command(subscription)
        ))
    })
}

fn served(crds: &[Crd]) -> impl Iterator<Item = (&Crd, &String)> {
    crds.iter().flat_map(|crd| crd.served.iter().map(move |version| (crd, version)))
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn a_crd_that_is_not_applied_yet_is_discovered_once() {
        let crds = [Crd::read(&yaml(
            "spec: {group: a.io, names: {kind: B, plural: bs}, versions: [{name: v1, served: true}, {name: v0}]}",
        ))];
        let mut groups = json!({"groups": []});
        add_groups(&mut groups, &crds);
        add_groups(&mut groups, &crds);
        assert_eq!(
            groups["groups"][0]["versions"],
            json!([{"groupVersion": "a.io/v1", "version": "v1"}])
        );

        let once = with_resources(None, "a.io/v1", &crds);
        assert_eq!(once.as_ref().unwrap()["resources"][0]["kind"], "B");
        assert_eq!(with_resources(once.clone(), "a.io/v1", &crds), once);
        assert_eq!(with_resources(None, "a.io/v0", &crds), None);
    }
}
