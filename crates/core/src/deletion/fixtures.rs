//! What a platform puts into every namespace. It does not count as a namespace's contents.
//!
//! An object is such a fixture if a well-known platform's labels or annotations are on it and it has
//! no keys but that platform's, or if every other namespace has the same.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, json::text, kinds, labels};
use oplift_format::object::rbac::is_rbac;
use serde_json::Value;

use super::data;

/// Kubernetes' own, and OpenShift's.
const ACCOUNTS: [&str; 4] = ["default", "builder", "deployer", "pipeline"];
/// The annotations by which a generated Secret names its account.
const ACCOUNT_ANNOTATIONS: [&str; 2] = [
    "kubernetes.io/service-account.name",
    "openshift.io/internal-registry-auth-token.service-account",
];
const CREDENTIAL_KEYS: [&str; 6] =
    [".dockercfg", ".dockerconfigjson", "ca.crt", "namespace", "service-ca.crt", "token"];
const TRUST_BUNDLES: [&str; 3] = ["istio-ca-crl", "istio-ca-root-cert", "openshift-service-ca.crt"];
/// The labels and annotations of a ConfigMap that a controller fills with certificates.
const TRUST_METADATA_KEYS: [&str; 4] = [
    "config.openshift.io/inject-trusted-cabundle",
    "istio.io/config",
    "service.beta.openshift.io/inject-cabundle",
    "trust.cert-manager.io/bundle",
];
const TRUST_KEYS: [&str; 6] = [
    "ca-bundle.crt",
    "ca-crl.pem",
    "ca.crt",
    "root-cert.pem",
    "service-ca.crt",
    "trust-bundle.pem",
];
/// Platforms skip the namespaces whose names start so.
const SYSTEM_PREFIXES: [&str; 2] = ["kube-", "openshift"];

/// Objects that only record what others did.
pub(super) fn is_record(id: &ObjectId) -> bool {
    matches!(
        (id.group(), id.kind.as_str()),
        ("", "Endpoints" | "Event") | ("events.k8s.io", "Event") | ("coordination.k8s.io", "Lease")
    )
}

pub(super) fn is_well_known(id: &ObjectId, live: &ObjectMeta) -> bool {
    let name = id.name.as_str();
    let is_marked =
        |key: &&str| labels::label(live, key).or(labels::annotation(live, key)).is_some();
    match (id.group(), id.kind.as_str()) {
        ("", "ServiceAccount") => ACCOUNTS.contains(&name),
        // Kubernetes removes any other key from it.
        ("", "ConfigMap") if name == "kube-root-ca.crt" => true,
        ("", "ConfigMap") => {
            (TRUST_BUNDLES.contains(&name) || TRUST_METADATA_KEYS.iter().any(is_marked))
                && data::has_only_keys(live, &TRUST_KEYS)
        }
        ("", "Secret") => {
            is_named_for_its_account(name, live) && data::has_only_keys(live, &CREDENTIAL_KEYS)
        }
        (_, "RoleBinding") => is_rbac(id) && name.starts_with("system:"),
        ("operators.coreos.com", "ClusterServiceVersion") => is_marked(&"olm.copiedFrom"),
        _ => is_record(id),
    }
}

/// Generated credentials are called `<account>-dockercfg-<random>` or `<account>-token-<random>`.
fn is_named_for_its_account(name: &str, live: &ObjectMeta) -> bool {
    let Some((account, _)) =
        name.rsplit_once("-dockercfg-").or_else(|| name.rsplit_once("-token-"))
    else {
        return false;
    };
    let mut owners = live.owner_references.iter().flatten();
    ACCOUNTS.contains(&account)
        || ACCOUNT_ANNOTATIONS.iter().any(|key| labels::annotation(live, key) == Some(account))
        || owners.any(|it| it.kind == kinds::SERVICE_ACCOUNT.name && it.name == account)
}

/// The kinds that policy engines and replicators copy. Equal claims or custom resources can stand for
/// different data, so they are not among them.
pub(super) fn may_be_replicated(id: &ObjectId) -> bool {
    is_rbac(id)
        || matches!(
            (id.group(), id.kind.as_str()),
            ("", "ConfigMap" | "LimitRange" | "ResourceQuota" | "Secret" | "ServiceAccount")
                | ("networking.k8s.io", "NetworkPolicy")
        )
}

/// Whether every other namespace has an object with this one's name and content, so that nothing is
/// lost with it. `namesakes` are the objects of its kind and name, itself included.
pub fn is_replicated(id: &ObjectId, namesakes: &[Value], namespaces: &BTreeSet<String>) -> bool {
    let content_in = |namespace: &str| {
        let body = namesakes.iter().find(|it| text(&it["metadata"]["namespace"]) == namespace)?;
        Some(content(body, namespace))
    };
    let Some(own) = id.namespace.as_deref().and_then(content_in) else { return false };
    let others: Vec<&String> = (namespaces.iter())
        .filter(|name| Some(*name) != id.namespace.as_ref())
        .filter(|name| !SYSTEM_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .collect();
    // One copy elsewhere is no pattern.
    others.len() > 1 && others.iter().all(|name| content_in(name).as_ref() == Some(&own))
}

/// Without what differs between the copies of one template.
fn content(body: &Value, namespace: &str) -> Value {
    let mut content = body.clone();
    if let Some(fields) = content.as_object_mut() {
        // An account's lists name the credentials that were generated for it.
        let ignored = ["metadata", "status", "secrets", "imagePullSecrets"];
        fields.retain(|key, _| !ignored.contains(&key.as_str()));
    }
    let subjects = content.get_mut("subjects").and_then(Value::as_array_mut).into_iter().flatten();
    for subject in subjects.filter(|subject| subject["namespace"] == namespace) {
        subject["namespace"] = Value::Null;
    }
    content
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::yaml;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_platforms_object_is_known_by_its_marks_unless_it_has_other_keys() {
        let for_operator = "annotations: {kubernetes.io/service-account.name: op}";
        let injected = "annotations: {service.beta.openshift.io/inject-cabundle: 'true'}";
        for (kind, name, labels, key, expected) in [
            (kinds::SERVICE_ACCOUNT, "builder", "", "", true),
            (kinds::SERVICE_ACCOUNT, "mine", "", "", false),
            (kinds::ROLE_BINDING, "system:image-pullers", "", "", true),
            (kinds::ROLE_BINDING, "admin", "", "", false),
            (kinds::SECRET, "builder-dockercfg-x7k2p", "", ".dockercfg", true),
            (kinds::SECRET, "op-token-x7k2p", for_operator, "token", true),
            (kinds::SECRET, "github-token-prod", "", "token", false),
            (kinds::SECRET, "default-token-x7k2p", "", "password", false),
            (kinds::CONFIG_MAP, "istio-ca-root-cert", "", "root-cert.pem", true),
            (kinds::CONFIG_MAP, "trust", injected, "service-ca.crt", true),
            (kinds::CONFIG_MAP, "trust", injected, "settings", false),
            (kinds::CONFIG_MAP, "my-ca", "", "ca.crt", false),
        ] {
            let live = yaml(&format!(
                "{{managedFields: [{{fieldsV1: {{'f:data': {{'f:{key}': {{}}}}}}}}], {labels}}}"
            ));
            let id = ObjectId::new(kind, Some("home"), name);
            assert_eq!(is_well_known(&id, &json::typed(live).unwrap()), expected, "{id} {key}");
        }
    }

    #[test]
    fn any_object_is_a_fixture_if_every_other_namespace_has_its_content() {
        let id = ObjectId::new(kinds::SECRET, Some("home"), "pull");
        let namespaces = ["home", "a", "b", "kube-system"].map(String::from).into();
        let with = |copies: &[(&str, u8)], namespaces: &BTreeSet<String>| {
            let copy = |(namespace, key): &(&str, u8)| json!({"metadata": {"namespace": namespace}, "data": {"key": key}});
            is_replicated(&id, &copies.iter().map(copy).collect::<Vec<_>>(), namespaces)
        };
        assert!(with(&[("home", 1), ("a", 1), ("b", 1)], &namespaces));
        assert!(!with(&[("home", 2), ("a", 1), ("b", 1)], &namespaces));
        assert!(!with(&[("home", 1), ("a", 1)], &namespaces));
        assert!(!with(&[("home", 1), ("a", 1)], &["home", "a"].map(String::from).into()));
    }
}
