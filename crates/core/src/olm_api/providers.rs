//! As under OLM, an operator that another needs gets a Subscription beside its dependent's.

use std::collections::BTreeSet;

use oplift_api::{Approval, Config, ObjectId, Subscription, kinds, labels, olm::PlanApproval};
use oplift_format::object::Object;
use serde_json::json;

use super::{
    access, catalogs,
    observed::namespace_of,
    operator::{GENERATED_BY, Operator},
    settings::{Scope, Settings},
    subscriber::{SubscriberBlocker, package_of},
    write::Write,
};

pub fn writes(operator: &Operator<'_>) -> Vec<Write> {
    let replaced = operator.subscribers.iter().filter(|it| {
        matches!(it.blocker, Some(SubscriberBlocker::Duplicate(_)))
            && it.object.annotation(GENERATED_BY).is_some()
    });
    let mut writes: Vec<Write> = replaced.map(|it| Write::delete(it.object)).collect();
    // Its first install is covered by its dependent's approval, so it must have started.
    let has_started = |it: &&Subscription| !it.is_deleting() && operator.status.current().is_some();
    let Some(native) = operator.native.filter(has_started) else { return writes };
    let observed = operator.observed;
    let is_wanted_in = |namespace: &str| match Settings::from_spec(&native.spec).scope {
        _ if operator.runs_in(namespace) => {
            labels::label(&native.metadata, labels::INSTALLED_FOR).is_some()
        }
        Scope::OwnNamespace => true,
        // That Subscription will say why there can be no second copy.
        Scope::Namespaces(watched) => {
            !watched.is_empty() && watched.iter().all(|it| it != namespace)
        }
    };
    let mut subscribed: BTreeSet<&str> =
        operator.subscribers.iter().map(|it| it.namespace).collect();
    for dependent in observed.olm_subscriptions() {
        let namespace = namespace_of(dependent);
        if operator.status.needed_by.iter().any(|name| name == package_of(dependent))
            && is_wanted_in(namespace)
            && access::refusal(observed, namespace).is_none()
            && subscribed.insert(namespace)
        {
            writes.extend(subscription(operator, native, dependent).map(Write::Create));
        }
    }
    writes
}

fn subscription(
    operator: &Operator<'_>,
    native: &Subscription,
    dependent: &Object,
) -> Option<Object> {
    let (package, channel) = (operator.package, &native.spec.channel);
    let (source_namespace, source) =
        catalogs::source_of(operator.observed.catalog(native.catalog()?)?)?;
    let is_automatic = native.spec.upgrade().approval.is_none_or(|it| it == Approval::Automatic);
    let spec = json!({
        "name": package,
        "channel": channel,
        "config": Some(Settings::from_spec(&native.spec).config).filter(|it| *it != Config::default()),
        "source": source,
        "sourceNamespace": source_namespace,
        "installPlanApproval": if is_automatic { PlanApproval::Automatic } else { PlanApproval::Manual },
    });
    let parts = [package].into_iter().chain(channel.as_deref()).chain([source, source_namespace]);
    let name = parts.collect::<Vec<_>>().join("-").to_lowercase();
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let id = ObjectId::new(kinds::OLM_SUBSCRIPTION, Some(namespace_of(dependent)), &name);
    let mut subscription = Object::generated(id, json!({"spec": spec}));
    subscription.set_annotation(GENERATED_BY, &dependent.id().name);
    Some(subscription)
}
