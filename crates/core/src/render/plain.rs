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
    kube_system::{self, KUBE_SYSTEM},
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
        Some(KUBE_SYSTEM) => out_of_kube_system(&shipped, input.namespace),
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

fn out_of_kube_system(objects: &[Object], to: &str) -> Vec<Object> {
    let shipped = kube_system::Shipped::among(objects);
    let relocate = |it: &Object| shipped.correct(it, relocated(it.clone(), KUBE_SYSTEM, to), to);
    objects.iter().flat_map(relocate).collect()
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

#[cfg(test)]
mod tests {
    use oplift_format::testing::objects;

    use super::*;

    #[test]
    fn what_belongs_to_kubernetes_stays_in_kube_system() {
        let rbac = "apiVersion: rbac.authorization.k8s.io/v1";
        let account = |namespace| {
            format!(
                "---\n{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: ours, namespace: {namespace}}}}}\n"
            )
        };
        let role = |namespace, rules: &str| {
            format!(
                "---\n{{{rbac}, kind: Role, metadata: {{name: own, namespace: {namespace}}},
                  rules: [{rules} {{resourceNames: [extension-apiserver-authentication]}}]}}\n"
            )
        };
        let binding = |namespace, role, ours| {
            format!(
                "---\n{{{rbac}, kind: RoleBinding, metadata: {{name: {role}, namespace: {namespace}}}, roleRef: {{kind: Role, name: {role}}}, subjects: [
                  {{kind: ServiceAccount, name: ours, namespace: {ours}}},
                  {{kind: ServiceAccount, name: horizontal-pod-autoscaler, namespace: kube-system}}]}}\n"
            )
        };
        let (reader, leases) =
            ("extension-apiserver-authentication-reader", "{resources: [leases]},");
        let written = [
            account(KUBE_SYSTEM),
            binding(KUBE_SYSTEM, reader, "null"),
            role(KUBE_SYSTEM, leases),
            binding(KUBE_SYSTEM, "own", KUBE_SYSTEM),
        ];
        let expected = [
            account("new"),
            binding(KUBE_SYSTEM, reader, "new"),
            role(KUBE_SYSTEM, ""),
            role("new", leases),
            binding(KUBE_SYSTEM, "own", "new"),
            binding("new", "own", "new"),
        ];
        assert_eq!(
            out_of_kube_system(&objects(&written.concat()), "new"),
            objects(&expected.concat())
        );
    }
}
