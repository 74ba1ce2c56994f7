//! Compares a live object with the bundle's, ignoring defaults and installers' metadata.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Class,
    json::{self, Edit, items, text},
    kinds, labels,
};
use oplift_format::object::Object;
use serde_json::Value;

use crate::{
    diff::{self, FieldChange},
    installer_labels,
    managed_fields::{self, FieldTransfer},
    other_writers::ignored,
};

#[derive(Debug, Clone)]
pub struct Comparison {
    pub metadata: ObjectMeta,
    pub transfer: FieldTransfer,
    /// The live object and the bundle's, without differences in defaults, installers' metadata or
    /// third parties' fields. `None` if the API server rejected the dry run that fills in defaults.
    pub forms: Option<(Object, Object)>,
    /// The live pod template.
    template: Value,
}

impl Comparison {
    /// `defaulted` is `wanted` as the server would store it.
    pub fn new(live: Value, wanted: &Object, defaulted: Option<Value>) -> Self {
        let metadata = json::metadata(&live);
        let transfer = FieldTransfer::new(&metadata, wanted);
        let template = live["spec"]["template"].clone();
        let forms = defaulted.map(|defaulted| {
            let mut forms = [live, defaulted].map(Object::restorable);
            let [live, defaulted] = &mut forms;
            ignored::carry_over(defaulted, live.body());
            for form in forms.iter_mut().map(Object::body_mut) {
                for foreign in managed_fields::third_party_fields(&metadata, &transfer.managers) {
                    managed_fields::drop_foreign(form, wanted.body(), foreign);
                }
                installer_labels::strip(form);
            }
            forms.into()
        });
        Self { metadata, transfer, forms, template }
    }

    /// Each change goes from the live value to the bundle's.
    pub fn differences(&self) -> Vec<FieldChange> {
        let changes = self.forms.iter().flat_map(|(live, bundle)| diff::between(live, bundle));
        changes.filter(|change| !is_reordering(change)).collect()
    }

    /// The differences that make a workload's pods restart.
    pub fn restarts(&self) -> Vec<FieldChange> {
        let mut differences = self.differences();
        differences.retain(|change| change.field.starts_with(&["spec", "template"]));
        differences
    }

    /// The JSON Pointers of the Secret's values and the CA bundles that the adoption would replace.
    pub fn replaced_credentials(&self) -> Vec<String> {
        let Some((live, bundle)) = &self.forms else { return Vec::new() };
        let keys = if live.id().is(kinds::SECRET) { live.body()["data"].as_object() } else { None };
        let keys = keys.into_iter().flatten().map(|(key, _)| format!("/data/{key}"));
        let webhooks = (0..items(&live.body()["webhooks"]).len())
            .map(|at| format!("/webhooks/{at}/clientConfig"));
        let callers =
            webhooks.chain(["/spec/conversion/webhook/clientConfig".into(), "/spec".into()]);
        let is_replaced = |pointer: &String| {
            let values = live.body().pointer(pointer).zip(bundle.body().pointer(pointer));
            values.is_some_and(|(old, new)| old != "" && old != new)
        };
        keys.chain(callers.map(|it| it + "/caBundle")).filter(is_replaced).collect()
    }

    /// Keeps the live values of the fields in `spec.ignoreDifferences`.
    pub fn keep_ignored(&self, desired: &mut Object) {
        if let Some((live, _)) = &self.forms {
            ignored::carry_over(desired, live.body());
        }
    }

    /// Keeps the live pod template if it differs only in installers' metadata, so that pods do not
    /// restart. The next apply of the workload sets oplift's own template.
    pub fn keep_pod_template(&self, desired: &mut Object) {
        if desired.class() != Class::Workload || self.forms.is_none() || !self.restarts().is_empty()
        {
            return;
        }
        let template = desired.body_mut().entry(&["spec", "template"]);
        let mut wanted = std::mem::replace(template, self.template.clone());
        installer_labels::strip_template(&mut wanted);
        fill(template, &wanted);
        desired.set_annotation(labels::INHERITED_PODS, "true");
    }
}

/// Whether a change only reorders a list of objects or flags, where order has no effect.
fn is_reordering(FieldChange { field, from, to }: &FieldChange) -> bool {
    let sorted = |list: &Value| {
        let is_unordered = |item: &Value| item.is_object() || text(item).starts_with("--");
        let mut all: Vec<String> = items(list).iter().map(Value::to_string).collect();
        all.sort();
        (!all.is_empty() && items(list).iter().all(is_unordered)).then_some(all)
    };
    !field.ends_with("initContainers") && sorted(from).is_some_and(|from| Some(from) == sorted(to))
}

/// Adds the fields that only `wanted` has. These are zero values, which the API server does not
/// store. oplift must own them, or they would look like drift.
fn fill(live: &mut Value, wanted: &Value) {
    match (live, wanted) {
        (Value::Object(own), Value::Object(wanted)) => {
            for (key, value) in wanted.iter().filter(|(_, value)| !json::is_empty(value)) {
                fill(own.entry(key).or_insert_with(|| value.clone()), value);
            }
        }
        (Value::Array(own), Value::Array(wanted)) => {
            for item in own {
                let same = |other: &&Value| {
                    ["name", "mountPath", "containerPort"].iter().all(|key| item[key] == other[key])
                };
                if let [only] = wanted.iter().filter(same).collect::<Vec<_>>()[..] {
                    fill(item, only);
                }
            }
        }
        _ => {}
    }
}
