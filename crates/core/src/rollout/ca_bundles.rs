//! Finds the webhooks that the API server cannot call yet, because nobody has injected their CA.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    Class, ObjectId,
    json::{items, text},
    kinds,
};
use oplift_format::object::Object;
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CaBundles {
    /// The webhook configurations and CRDs to read.
    pub objects: BTreeSet<ObjectId>,
    /// The release's Services. A webhook that calls anything else may have a public certificate.
    services: BTreeSet<ObjectId>,
}

struct Webhook<'a> {
    description: String,
    client: &'a Value,
    fails_closed: bool,
}

impl CaBundles {
    /// Those that a release leaves to an injector; `None` if there are none. A bundle that the
    /// release has itself is repaired like any other field.
    pub fn from_release(objects: &[Object]) -> Option<Self> {
        let mut all = Self::from_inventory(objects.iter().map(Object::id));
        // One that fails open counts too, since an operator may tighten its own failurePolicy.
        let is_left_empty = |it: &&Object| webhooks(it.body()).iter().any(|it| all.lacks_ca(it));
        let left_empty = objects.iter().filter(|it| all.objects.contains(it.id()));
        all.objects = left_empty.filter(is_left_empty).map(|it| it.id().clone()).collect();
        (!all.objects.is_empty()).then_some(all)
    }

    /// For when the release is not at hand.
    pub fn from_inventory<'a>(ids: impl Iterator<Item = &'a ObjectId> + Clone) -> Self {
        let can_call = |id: &&ObjectId| matches!(id.class(), Class::Webhooks | Class::Crd);
        Self {
            objects: ids.clone().filter(can_call).cloned().collect(),
            services: ids.filter(|id| id.is(kinds::SERVICE)).cloned().collect(),
        }
    }

    /// What one of `objects` is waiting for, if anything.
    pub fn missing_in(&self, live: &Value) -> Option<String> {
        let webhook = webhooks(live).into_iter().find(|it| it.fails_closed && self.lacks_ca(it))?;
        Some(format!(
            "waiting for a caBundle in {} of {}; check whatever injects it, such as cert-manager or the operator itself, or set spec.requireCABundles to false",
            webhook.description,
            ObjectId::from_body(live)
        ))
    }

    fn lacks_ca(&self, webhook: &Webhook<'_>) -> bool {
        let service = &webhook.client["service"];
        let service =
            ObjectId::new(kinds::SERVICE, service["namespace"].as_str(), text(&service["name"]));
        // A line break is the usual placeholder.
        let bundle = BASE64_STANDARD.decode(text(&webhook.client["caBundle"]));
        self.services.contains(&service) && bundle.is_ok_and(|it| it.trim_ascii().is_empty())
    }
}

fn webhooks(object: &Value) -> Vec<Webhook<'_>> {
    let admission = items(&object["webhooks"]).iter().map(|entry| Webhook {
        description: format!("the webhook {}", text(&entry["name"])),
        client: &entry["clientConfig"],
        fails_closed: entry["failurePolicy"] != "Ignore",
    });
    let conversion = &object["spec"]["conversion"];
    let conversion = (conversion["strategy"] == "Webhook").then(|| Webhook {
        description: "the conversion webhook".into(),
        client: &conversion["webhook"]["clientConfig"],
        fails_closed: true,
    });
    admission.chain(conversion).collect()
}
