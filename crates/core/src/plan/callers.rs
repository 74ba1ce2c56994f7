//! Recognizes the webhook configurations and APIServices that call an operator, whoever created them.

use std::collections::BTreeSet;

use oplift_api::{
    Class, ObjectId,
    json::{self, items, text},
    kinds,
};
use oplift_format::object::Live;
use serde_json::{Value, json};

use crate::{deletion, owner_label::OwnerLabel, ownership};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CallerMatcher {
    /// The operator's objects, including the Services that it made at run time.
    pub(super) own: BTreeSet<ObjectId>,
    pub(super) namespace: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Callers {
    /// Those that call nothing but the operator.
    pub whole: Live,
    pub partial: Vec<PartialCaller>,
}

/// A webhook configuration that calls others too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartialCaller {
    pub id: ObjectId,
    /// The names of the entries that call the operator.
    pub entries: Vec<String>,
    /// The merge patch that removes them. It fails if the configuration has changed since.
    pub patch: Value,
}

impl CallerMatcher {
    /// Leaves out what is being deleted, is marked to be kept, or is another Subscription's.
    pub fn find(&self, registrations: &[(ObjectId, Value)]) -> Callers {
        let mut callers = Callers::default();
        for (id, body) in registrations {
            let live = json::metadata(body);
            let is_listed = self.own.contains(id);
            let is_anothers =
                !is_listed && matches!(OwnerLabel::read(id, &live), OwnerLabel::Proven(_));
            if live.deletion_timestamp.is_some() || deletion::is_kept(&live) || is_anothers {
                continue;
            }
            // An operator may replace a configuration that it shipped, and point it anywhere at home.
            let is_operators = |service: ObjectId| {
                self.own.contains(&service) || (is_listed && service.namespace == self.namespace)
            };
            let (ours, theirs): (Vec<_>, Vec<_>) =
                entries(id, body).iter().partition(|it| service_of(it).is_some_and(is_operators));
            if theirs.is_empty() && (is_listed || !ours.is_empty()) {
                callers.whole.insert(id.clone(), live);
            } else if !ours.is_empty() {
                let metadata = json!({"resourceVersion": live.resource_version});
                callers.partial.push(PartialCaller {
                    id: id.clone(),
                    entries: ours.iter().map(|entry| text(&entry["name"]).into()).collect(),
                    patch: json!({"metadata": metadata, "webhooks": theirs}),
                });
            }
        }
        callers
    }

    /// The Services that are called and were not shipped, but are next to one of the workloads.
    pub fn unknown_services(&self, registrations: &[(ObjectId, Value)]) -> BTreeSet<ObjectId> {
        let workloads = || self.own.iter().filter(|id| id.class() == Class::Workload);
        let called = registrations.iter().flat_map(|(id, body)| entries(id, body));
        (called.filter_map(service_of))
            .filter(|id| {
                !self.own.contains(id) && workloads().any(|it| it.namespace == id.namespace)
            })
            .collect()
    }
}

/// Whether a Service that no release shipped leads to a workload's pods, and to no others.
pub fn leads_to(service: &Value, workload: &Value) -> bool {
    let is_within = |labels: &Value, more: &Value| {
        labels
            .as_object()
            .is_some_and(|it| !it.is_empty() && it.iter().all(|(key, value)| more[key] == *value))
    };
    let (id, live) = (ObjectId::from_body(service), json::metadata(service));
    let (selector, spec) = (&service["spec"]["selector"], &workload["spec"]);
    let mut owners = live.owner_references.iter().flatten();
    let is_owned = owners.any(|owner| workload["metadata"]["uid"] == owner.uid);
    // Many operators label their pods alike, so a selector alone does not outweigh an installer's label.
    let is_unclaimed = ownership::declared_holder(&id, &live).is_none();
    id.namespace == ObjectId::from_body(workload).namespace
        && is_within(selector, &spec["template"]["metadata"]["labels"])
        && (is_owned || (is_unclaimed && is_within(&spec["selector"]["matchLabels"], selector)))
}

/// Each webhook of a configuration, or the spec of an APIService.
fn entries<'a>(id: &ObjectId, body: &'a Value) -> &'a [Value] {
    match id.class() {
        Class::ApiService => std::slice::from_ref(&body["spec"]),
        _ => items(&body["webhooks"]),
    }
}

fn service_of(entry: &Value) -> Option<ObjectId> {
    let target = entry.get("clientConfig").unwrap_or(entry);
    let (name, namespace) = if let Some(url) = target["url"].as_str() {
        let host = url.strip_prefix("https://")?.split([':', '/']).next()?;
        match host.split('.').collect::<Vec<_>>()[..] {
            [name, namespace, "svc"] | [name, namespace, "svc", "cluster", "local"] => {
                (name, namespace)
            }
            _ => return None,
        }
    } else {
        (target["service"]["name"].as_str()?, target["service"]["namespace"].as_str()?)
    };
    Some(ObjectId::new(kinds::SERVICE, Some(namespace), name))
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    /// Each target is the name of a Service in `home`, or a URL.
    fn configuration(name: &str, targets: &[&str]) -> (ObjectId, Value) {
        let entry = |target: &&str| {
            let config = if target.starts_with("https:") {
                json!({"url": target})
            } else {
                json!({"service": {"name": target, "namespace": "home"}})
            };
            json!({"name": target, "clientConfig": config})
        };
        let webhooks: Value = targets.iter().map(entry).collect();
        (ObjectId::new(kinds::VALIDATING_WEBHOOKS, None, name), json!({"webhooks": webhooks}))
    }

    #[test]
    fn only_what_calls_the_operators_own_services_is_found() {
        let api = |name: &str, service: &str| {
            let body = yaml(&format!("{{spec: {{service: {service}}}}}"));
            (ObjectId::new(kinds::API_SERVICE, None, name), body)
        };
        let annotated = |name: &str, metadata: &str| {
            let (id, mut body) = configuration(name, &["own"]);
            body["metadata"] = yaml(metadata);
            (id, body)
        };
        let registrations = [
            api("api", "{name: own, namespace: home}"),
            api("local", "null"),
            api("elsewhere", "{name: own, namespace: other}"),
            configuration("by-service", &["own"]),
            configuration("by-url", &["https://own.home.svc:443/check"]),
            configuration("by-public-url", &["https://own.home.example/check"]),
            configuration("neighbour", &["policy"]),
            configuration("empty", &[]),
            configuration("mixed", &["own", "policy"]),
            annotated("kept", "{annotations: {helm.sh/resource-policy: keep}}"),
            annotated(
                "installed",
                "{labels: {oplift.dev/package: other},
                  annotations: {oplift.dev/object: admissionregistration.k8s.io/ValidatingWebhookConfiguration//installed}}",
            ),
        ];
        let own = [ObjectId::new(kinds::SERVICE, Some("home"), "own")].into();
        let Callers { whole, partial } =
            CallerMatcher { own, namespace: Some("home".into()) }.find(&registrations);
        assert_eq!(
            whole.keys().map(|id| &id.name).collect::<Vec<_>>(),
            ["api", "by-service", "by-url"]
        );
        let [mixed] = &partial[..] else { panic!("{partial:?}") };
        assert_eq!(mixed.entries, ["own"]);
        assert_eq!(mixed.patch["webhooks"], configuration("", &["policy"]).1["webhooks"]);
    }

    #[test]
    fn a_service_made_at_run_time_must_select_the_operators_pods_alone() {
        let workload = yaml(
            "{metadata: {namespace: home, uid: w}, spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a, tier: t}}}}}",
        );
        for (selector, metadata, expected) in [
            ("{app: a}", "", true),
            ("{app: a, tier: t}", "", true),
            ("{tier: t}", "", false),
            (
                "{tier: t}",
                "ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: w, uid: w}]",
                true,
            ),
            ("{app: b}", "", false),
            ("null", "", false),
            ("{app: a}", "annotations: {meta.helm.sh/release-name: other}", false),
        ] {
            let service = yaml(&format!(
                "{{metadata: {{namespace: home, {metadata}}}, spec: {{selector: {selector}}}}}"
            ));
            assert_eq!(leads_to(&service, &workload), expected, "{selector} {metadata}");
        }
    }
}
