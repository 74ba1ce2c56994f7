//! The Catalog kind.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube_derive::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GoDuration, Mirror};

/// Where the packages come from. Set one of image, repositories and helmRepository.
#[derive(Debug, Clone, Default, PartialEq, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "oplift.dev",
    version = "v1alpha1",
    kind = "Catalog",
    doc = "A source of operator packages: an OCI registry or a Helm chart repository.",
    status = "CatalogStatus",
    shortname = "opcat",
    category = "oplift",
    printcolumn = r#"{"name": "Packages", "type": "integer", "jsonPath": ".status.packages"}"#,
    printcolumn = r#"{"name": "Bundles", "type": "integer", "jsonPath": ".status.bundles"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Digest", "type": "string", "priority": 1, "jsonPath": ".status.digest"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[x_kube(
    crates(kube_core = "::kube_core"),
    validation = Rule::new("[has(self.image), has(self.repositories) && size(self.repositories) > 0, has(self.helmRepository)].exists_one(isSet, isSet)")
    .message("set exactly one of spec.image, spec.repositories and spec.helmRepository"),
    validation = Rule::new("has(self.helmRepository) || !has(self.charts) || size(self.charts) == 0")
    .message("spec.charts selects from spec.helmRepository; set that, or remove spec.charts"))]
#[serde(rename_all = "camelCase")]
pub struct CatalogSpec {
    /// A file-based catalog image, by tag or by digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,

    /// Repositories whose semver tags are bundles or Helm charts, with or without oci://. Other tags are ignored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<String>,

    /// The http:// or https:// URL of a Helm chart repository, as for `helm repo add`. Each chart is a package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub helm_repository: Option<String>,

    /// Only these charts of helmRepository. The default is all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<String>,

    /// Uses the archives of helmRepository even if they do not have the digests that its index states.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_index_digests: bool,

    /// How often to ask the registry for changes. Defaults to 10m. The minimum is 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub poll_interval: Option<GoDuration>,

    /// Decides between catalogs that offer the same package; the highest wins.
    #[serde(default)]
    pub priority: i32,

    /// Connects to the registry without TLS, for the catalog and its bundles.
    #[serde(default, rename = "plainHTTP")]
    pub plain_http: bool,

    /// A Secret in the controller's namespace, with the key .dockerconfigjson or .dockercfg. For helmRepository and
    /// repositories it may instead have username and password, or tls.crt and tls.key. It is used for
    /// this catalog and its content only, and is read again for every pull.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret_ref: Option<SecretRef>,

    /// Further Secrets like pullSecretRef, in any namespace. For one registry, the first login wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub pull_secrets: Vec<NamespacedSecretRef>,

    /// Logs in to this cloud's registries with the controller's workload identity. Other hosts still get pullSecretRef.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,

    /// PEM certificates to trust in addition to the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<String>,

    /// Registry mirrors for bundles, charts and the operators' own images.
    /// The longest match wins. A change that would restart an operator waits for its upgrade window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["from"]))]
    pub mirrors: Vec<Mirror>,

    /// Requires cosign signatures: of the catalog image, of each bundle that it does not pin by digest, and of each chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Aws,
    Azure,
    Gcp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.publicKeys) || has(self.identities)",
    "message": "set publicKeys or identities, or remove spec.verify",
}]))]
pub struct Verify {
    /// PEM public keys, as in cosign.pub. A signature by any one key or identity is enough.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1))]
    pub public_keys: Vec<String>,

    /// Signers that use cosign without a key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 100))]
    pub identities: Vec<Identity>,

    /// The content of a Sigstore trusted_root.json, for identities. The default is that of Sigstore's public instance, as built into oplift.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trusted_root: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    /// The OIDC issuer, exactly, such as `https://token.actions.githubusercontent.com`.
    #[schemars(length(min = 1))]
    pub issuer: String,

    /// A regular expression for the signer's URI or email address. As in cosign, it matches any part, so anchor it with ^ and $.
    #[schemars(length(min = 1, max = 1024))]
    pub subject: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespacedSecretRef {
    /// The Secret's namespace.
    #[schemars(regex(pattern = crate::DNS_LABEL))]
    pub namespace: String,
    /// The Secret's name.
    #[schemars(regex(pattern = crate::DNS_SUBDOMAIN))]
    pub name: String,
}

/// The content in use, and the result of the last poll.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogStatus {
    /// Identifies the content in use: the image's digest, or a digest over all tags' digests or over the index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,

    /// The number of packages in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packages: Option<i64>,

    /// The number of bundles in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundles: Option<i64>,

    /// Ready says whether the last poll succeeded, and Serving whether any content is in use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,

    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl CatalogSpec {
    pub fn poll_interval(&self) -> Duration {
        let chosen = self.poll_interval.unwrap_or_else(|| GoDuration::minutes(10));
        chosen.duration().max(Duration::from_secs(1))
    }
}
