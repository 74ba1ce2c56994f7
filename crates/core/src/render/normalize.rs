//! Adjusts manifests for server-side apply, which is stricter than create and update.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::{apps::v1 as apps, core::v1 as core, rbac::v1 as rbac};
use oplift_api::{
    Class,
    json::{self, Edit, items, text},
    kinds,
};
use oplift_format::object::{Object, SERVER_FIELDS, schema};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// Applies to every object of every bundle.
pub fn for_apply(object: &mut Object) {
    object.drop_server_fields();
    // The author of such a Job expects it to be gone by the next release, and so to run for that one too.
    if object.class() == Class::Task && !object.body()["spec"]["ttlSecondsAfterFinished"].is_null()
    {
        object.set_annotation(oplift_api::labels::EACH_RELEASE, "true");
    }
    for pointer in unapplied_fields(object) {
        if let Some((parent, key)) = pointer.rsplit_once('/') {
            object.body_mut().pointer_mut(parent).and_then(|parent| parent.unset(&[key]));
        }
    }
    let id = object.id().clone();
    let body = object.body_mut();
    for key in ["labels", "annotations"] {
        for path in [&["metadata", key][..], &["spec", "template", "metadata", key]] {
            for value in body
                .each(path)
                .into_iter()
                .filter_map(Value::as_object_mut)
                .flat_map(|map| map.values_mut())
            {
                *value = json::scalar_text(value).map_or_else(|| value.take(), Value::from);
            }
        }
    }
    // It is the default, and applying it would undo a conversion that the operator has configured.
    if id.is(kinds::CRD) && body["spec"]["conversion"]["strategy"] == "None" {
        body.unset(&["spec", "conversion"]);
    }
    if id.is(kinds::SECRET) {
        encode_string_data(body);
    }
    // Only then does the server default the partition. Without one, a broken pod that is deleted
    // comes back with its old revision.
    if id.is(kinds::STATEFUL_SET) && body["spec"]["updateStrategy"]["type"] == "RollingUpdate" {
        let rolling_update = body.entry(&["spec", "updateStrategy", "rollingUpdate"]);
        if rolling_update.is_null() {
            *rolling_update = Value::Object(serde_json::Map::new());
        }
    }
}

/// The fields that [`for_apply`] leaves out if the object has them, as JSON pointers.
pub fn unapplied_fields(object: &Object) -> Vec<String> {
    let body = object.body();
    let mut fields = Vec::from(SERVER_FIELDS.map(|field| format!("/metadata/{field}")));
    fields.push("/status".into());
    match object.class() {
        Class::Crd | Class::Webhooks | Class::ApiService => {
            fields.extend(placeholder_ca_bundles(body))
        }
        // A finished Job must be kept, or the next reconcile would run it again.
        Class::Task => fields.push("/spec/ttlSecondsAfterFinished".into()),
        // The aggregation controller owns the rules.
        _ if object.id().is(kinds::CLUSTER_ROLE) && body["aggregationRule"].is_object() => {
            fields.push("/rules".into());
        }
        _ => {}
    }
    fields
}

/// Drops unknown fields, as OLM does when it decodes registry+v1 objects into Go types. Published
/// bundles have misplaced fields, which an apply would reject.
pub fn as_olm_decodes(object: &mut Object) {
    let id = object.id().clone();
    let body = object.body_mut();
    if id.is(kinds::CRD) {
        drop_unknown_crd_fields(body);
    } else if id.is(kinds::DEPLOYMENT) {
        keep_known::<apps::Deployment>(body);
    } else if id.is(kinds::SERVICE) {
        keep_known::<core::Service>(body);
    } else if id.is(kinds::SERVICE_ACCOUNT) {
        keep_known::<core::ServiceAccount>(body);
    } else if id.is(kinds::ROLE) {
        keep_known::<rbac::Role>(body);
    } else if id.is(kinds::CLUSTER_ROLE) {
        keep_known::<rbac::ClusterRole>(body);
    } else if id.is(kinds::ROLE_BINDING) {
        keep_known::<rbac::RoleBinding>(body);
    } else if id.is(kinds::CLUSTER_ROLE_BINDING) {
        keep_known::<rbac::ClusterRoleBinding>(body);
    }
}

/// An object that does not decode is left unchanged, for the API server to reject with a clear
/// error.
fn keep_known<T: DeserializeOwned + Serialize>(body: &mut Value) {
    if let Ok(typed) = T::deserialize(&*body) {
        keep_common(body, &json::to_value(&typed));
    }
}

fn keep_common(value: &mut Value, known: &Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            keep_common(field, &known[key]);
            !known[key].is_null()
        }),
        Value::Array(list) => {
            list.iter_mut().zip(items(known)).for_each(|(item, known)| keep_common(item, known));
        }
        _ => {}
    }
}

fn drop_unknown_crd_fields(crd: &mut Value) {
    let known: [(&[&str], &str); 3] = [
        (&["spec"], "conversion group names preserveUnknownFields scope versions"),
        (
            &["spec", "versions", "*"],
            "additionalPrinterColumns deprecated deprecationWarning name schema selectableFields served storage subresources",
        ),
        (
            &["spec", "versions", "*", "additionalPrinterColumns", "*"],
            "description format jsonPath name priority type",
        ),
    ];
    for (path, names) in known {
        for record in crd.each(path) {
            let names: Vec<&str> = names.split(' ').collect();
            json::respell_keys(record, &names);
            record
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|key, _| names.contains(&key.as_str())));
        }
    }
    crd.each(&["spec", "versions", "*", "schema", "openAPIV3Schema"])
        .into_iter()
        .for_each(schema::drop_unknown_keywords);
}

/// Newer API servers reject a placeholder, and it would overwrite the injected value.
fn placeholder_ca_bundles(body: &Value) -> impl Iterator<Item = String> {
    let webhooks =
        (0..items(&body["webhooks"]).len()).map(|at| format!("/webhooks/{at}/clientConfig"));
    let owners = webhooks.chain(["/spec/conversion/webhook/clientConfig".into(), "/spec".into()]);
    owners.map(|owner| owner + "/caBundle").filter(|pointer| {
        let encoded = body.pointer(pointer).map(text).unwrap_or_default();
        let decoded = BASE64_STANDARD.decode(encoded.replace(['\n', '\r'], "")).unwrap_or_default();
        !String::from_utf8_lossy(&decoded).contains("BEGIN CERTIFICATE")
    })
}

/// The API server stores only `data`, so drift can be detected only there.
pub fn encode_string_data(secret: &mut Value) {
    let Some(Value::Object(strings)) = secret.unset(&["stringData"]) else {
        return;
    };
    for (key, value) in strings {
        secret.set(
            &["data", &key],
            BASE64_STANDARD.encode(json::scalar_text(&value).unwrap_or_default()),
        );
    }
}
