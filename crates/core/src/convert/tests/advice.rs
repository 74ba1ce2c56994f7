//! The edit that a note advises for the converted Subscription has the effect that it promises.

use oplift_api::{Approval, SubscriptionSpec, json};
use oplift_format::testing::{example, v};
use testbed::advice;

use super::*;
use crate::{
    render::{RenderInput, render},
    resolve::VersionPolicy,
};

/// The first Subscription's spec, and the note with this advice.
#[track_caller]
fn noted(input: &[String], advice: &str) -> (serde_json::Value, String) {
    let conversion = manifests(&objects(&input.concat()), &[]).unwrap();
    let note = conversion.notes.iter().find(|note| note.message.contains(advice));
    let note = note.unwrap_or_else(|| panic!("no note says: {advice}"));
    (conversion.subscriptions[0].object.body().clone(), note.message.clone())
}

fn spec(subscription: &serde_json::Value) -> SubscriptionSpec {
    json::typed(subscription["spec"].clone()).unwrap()
}

#[test]
fn about_upgrades() {
    let (mut subscription, _) =
        noted(&[v0("a", "startingCSV: db.v1.0.0")], "Set spec.version to stay on one");
    let is_pin = |it: &serde_json::Value| VersionPolicy::from_spec(&spec(it)).unwrap().is_pin();
    assert!(!is_pin(&subscription));
    subscription["spec"]["version"] = v("1.0.0").to_string().into();
    assert!(is_pin(&subscription));

    let manual = v0("a", "installPlanApproval: Manual").replace("db", "other");
    let (mut subscription, note) = noted(&[v0("a", ""), manual], "to keep that");
    assert_eq!(spec(&subscription).upgrade().approval, None);
    let edit = &advice::edits(&note)[0];
    edit.apply(&mut subscription, &edit.values[0]);
    assert_eq!(spec(&subscription).upgrade().approval, Some(Approval::Manual));
}

#[test]
fn about_watched_namespaces() {
    let selector = "spec: {selector: {matchLabels: {team: db}}}";
    let matched = format!("{selector}, status: {{namespaces: [b]}}");
    for (group, advice, watched) in [
        (String::new(), "give the group too, or set spec.watchNamespaces", "later"),
        (group("a", selector), "only its own; set spec.watchNamespaces", "a,later"),
        (group("a", &matched), "add later namespaces to spec.watchNamespaces", "b,later"),
    ] {
        let mut spec = spec(&noted(&[v0("a", ""), group], advice).0);
        spec.watch_namespaces.push("later".into());
        let all = render(&example("1.1.0"), RenderInput::without_certificates(&spec, "a")).unwrap();
        let workload = all.iter().find(|object| object.id().kind == "Deployment").unwrap();
        let pod = &workload.body()["spec"]["template"]["metadata"];
        assert_eq!(pod["annotations"]["olm.targetNamespaces"], watched);
    }
}
