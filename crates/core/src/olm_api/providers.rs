//! As under OLM, an operator that was installed as a dependency has a Subscription beside its dependent's.

use std::collections::BTreeSet;

use oplift_api::{Approval, ObjectId, Subscription, kinds, labels, olm::PlanApproval};
use oplift_format::object::Object;
use serde_json::json;

use super::{
    access, catalogs,
    observed::namespace_of,
    operator::{GENERATED_BY, Operator},
    settings::{Scope, Settings},
    subscriber::{Obstacle, package_of},
    write::Write,
};

pub fn writes(operator: &Operator<'_>) -> Vec<Write> {
    let replaced = operator.subscribers.iter().filter(|it| {
        matches!(it.obstacle, Some(Obstacle::Duplicate(_)))
            && it.object.annotation(GENERATED_BY).is_some()
    });
    let mut writes: Vec<Write> = replaced.map(|it| Write::delete(it.object)).collect();
    let is_provider = |native: &&Subscription| {
        labels::label(&native.metadata, labels::INSTALLED_FOR).is_some() && !native.is_deleting()
    };
    // Its first install is covered by its dependent's approval, so it must have started.
    let Some(native) =
        operator.native.filter(is_provider).filter(|_| operator.status.current().is_some())
    else {
        return writes;
    };
    let observed = operator.observed;
    let has_tenants = Settings::of(&native.spec).scope == Scope::OwnNamespace;
    let mut subscribed: BTreeSet<&str> =
        operator.subscribers.iter().map(|it| it.namespace).collect();
    for dependent in observed.olm_subscriptions() {
        let namespace = namespace_of(dependent);
        if operator.status.needed_by.iter().any(|name| name == package_of(dependent))
            && (has_tenants || operator.runs_in(namespace))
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
