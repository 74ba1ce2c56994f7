//! Renders a plain bundle by moving its manifests to the chosen namespace.

use oplift_api::{
    Class, ObjectId,
    json::{Edit, text},
    kinds,
};
use oplift_format::{bundle::Bundle, object::Object};
use serde_json::Value;

use super::{
    Error, RenderInput,
    narrow::{self, WatchScope},
};

/// The fields by which built-in kinds refer to a namespace.
const NAMESPACE_FIELDS: [&[&str]; 5] = [
    &["subjects", "*", "namespace"],
    &["webhooks", "*", "clientConfig", "service", "namespace"],
    &["spec", "conversion", "webhook", "clientConfig", "service", "namespace"],
    &["spec", "service", "namespace"],
    &["spec", "namespaceSelector", "matchNames", "*"],
];

/// cert-manager's annotations whose value is `namespace/name`.
const INJECTION_ANNOTATIONS: [&str; 2] =
    ["cert-manager.io/inject-ca-from", "cert-manager.io/inject-ca-from-secret"];

pub fn objects(
    bundle: &Bundle,
    shipped: Vec<Object>,
    input: RenderInput<'_>,
) -> Result<Vec<Object>, Error> {
    let objects = match bundle.home_namespace().filter(|home| *home != input.namespace) {
        Some(home) => {
            shipped.into_iter().map(|object| relocated(object, home, input.namespace)).collect()
        }
        None => shipped,
    };
    if input.spec.watch_namespaces.is_empty() {
        return Ok(objects);
    }
    let variable = bundle
        .metadata
        .watch_variable()
        .ok_or_else(|| Error::NoWatchVariable { bundle: bundle.name.clone() })?;
    let watched = input.spec.watch_namespaces.iter().map(String::as_str).collect();
    narrow::narrowed(
        &objects,
        &WatchScope {
            variable,
            operator_namespace: input.namespace,
            watched,
            crds: &bundle.crds(),
        },
    )
}

fn relocated(mut object: Object, from: &str, to: &str) -> Object {
    if object.class() == Class::Namespace && object.id().name == from {
        let mut body = object.body().clone();
        body.unset(&["metadata", "labels", "kubernetes.io/metadata.name"]);
        return Object::generated(ObjectId::new(kinds::NAMESPACE, None, to), body);
    }
    if object.id().namespace.as_deref() == Some(from) {
        object.set_namespace(Some(to));
    }
    for path in NAMESPACE_FIELDS {
        for field in object.body_mut().each(path).into_iter().filter(|field| **field == from) {
            *field = to.into();
        }
    }
    for key in INJECTION_ANNOTATIONS {
        if let Some(name) =
            object.annotation(key).and_then(|value| value.strip_prefix(&format!("{from}/")))
        {
            object.set_annotation(key, &format!("{to}/{name}"));
        }
    }
    if object.id().group() == "cert-manager.io" {
        for name in object.body_mut().each(&["spec", "dnsNames", "*"]) {
            *name = Value::from(text(name).replace(&format!(".{from}.svc"), &format!(".{to}.svc")));
        }
    }
    object
}
