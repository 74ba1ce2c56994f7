//! The ClusterServiceVersion (CSV) of a registry+v1 bundle, as far as installing needs it.

use std::collections::BTreeMap;

use oplift_api::{
    Gvk,
    json::{self, Edit},
    text,
    version::{self, Version},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{BundleManifest, Edges, metadata};
use crate::{
    diagnostic::{Diagnostic, Location},
    object::{Crd, Object},
};

#[derive(Debug, Clone)]
pub struct Csv {
    pub location: Location,
    /// The whole document, for the descriptive fields that are copied into catalogs.
    pub body: Value,
    pub name: String,
    pub version: Version,
    pub annotations: BTreeMap<String, String>,
    pub spec: Spec,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub replaces: String,
    pub skips: Vec<String>,
    pub min_kube_version: String,
    pub install: InstallStrategy,
    pub install_modes: Vec<InstallMode>,
    #[serde(rename = "customresourcedefinitions")]
    pub crds: Apis,
    #[serde(rename = "apiservicedefinitions")]
    pub api_services: Apis,
    #[serde(rename = "webhookdefinitions")]
    pub webhooks: Vec<WebhookDefinition>,
    #[serde(rename = "nativeAPIs")]
    pub native_apis: Vec<Gvk>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct InstallStrategy {
    pub spec: Strategy,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    pub deployments: Vec<Deployment>,
    pub permissions: Vec<StrategyPermissions>,
    pub cluster_permissions: Vec<StrategyPermissions>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Deployment {
    pub name: String,
    #[serde(default)]
    pub label: Map<String, Value>,
    pub spec: Value,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StrategyPermissions {
    service_account_name: String,
    pub rules: Vec<Value>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct InstallMode {
    #[serde(rename = "type")]
    pub name: String,
    pub supported: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Apis {
    pub owned: Vec<ApiDescription>,
    pub required: Vec<ApiDescription>,
}

/// A CRD, whose name ends in its group, or an aggregated API, whose name is its plural.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiDescription {
    pub name: String,
    pub group: String,
    pub version: String,
    pub kind: String,
    pub deployment_name: String,
    container_port: u16,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WebhookDefinition {
    #[serde(rename = "type")]
    pub kind: WebhookKind,
    #[serde(default)]
    pub generate_name: String,
    #[serde(default)]
    pub deployment_name: String,
    #[serde(default)]
    container_port: u16,
    pub target_port: Option<Value>,
    #[serde(rename = "webhookPath")]
    pub path: Option<String>,
    #[serde(default, rename = "conversionCRDs")]
    pub conversion_crds: Vec<String>,
    /// Rules, policies and the other fields that are copied into the configuration.
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum WebhookKind {
    #[serde(rename = "ValidatingAdmissionWebhook")]
    Validating,
    #[serde(rename = "MutatingAdmissionWebhook")]
    Mutating,
    #[serde(rename = "ConversionWebhook")]
    Conversion,
}

/// Published CSVs carry all sorts of API versions, so the kind alone decides.
pub fn is_csv(object: &Object) -> bool {
    object.id().kind == "ClusterServiceVersion"
}

impl Csv {
    pub fn parse(BundleManifest { location, object }: BundleManifest) -> Result<Self, Diagnostic> {
        let mut body = object.body().clone();
        let mut spec = body["spec"].clone();
        json::respell_keys(
            &mut spec,
            &[
                "apiservicedefinitions",
                "customresourcedefinitions",
                "installModes",
                "minKubeVersion",
                "nativeAPIs",
                "webhookdefinitions",
            ],
        );
        body.set(&["spec"], spec.clone());
        let written = json::text(&spec["version"]);
        let version = version::parse_tolerant(written).map_err(|_| {
            location.diagnostic(format!(
                "spec.version is {}; set it to a version such as \"1.2.3\"",
                spec["version"]
            ))
        })?;
        Ok(Self {
            name: object.id().name.clone(),
            annotations: metadata::annotations(&body["metadata"]["annotations"]),
            spec: json::typed(spec)
                .map_err(|cause| location.diagnostic(format!("spec.{cause}")))?,
            version,
            location,
            body,
        })
    }

    pub fn edges(&self) -> Edges {
        Edges {
            replaces: self.spec.replaces.clone(),
            skips: self.spec.skips.clone(),
            skip_range: self.annotations.get("olm.skipRange").cloned().unwrap_or_default(),
        }
    }

    pub fn deployments(&self) -> &[Deployment] {
        &self.spec.install.spec.deployments
    }

    pub fn supports(&self, mode: &str) -> bool {
        self.spec.install_modes.iter().any(|m| m.supported && m.name == mode)
    }

    /// The Namespace, with its labels, that the author suggests.
    pub fn namespace_template(&self) -> Value {
        let template = self.annotations.get("operatorframework.io/suggested-namespace-template");
        template.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn suggested_namespace(&self) -> Option<String> {
        let from_template =
            self.namespace_template()["metadata"]["name"].as_str().map(String::from);
        let named = self.annotations.get("operatorframework.io/suggested-namespace").cloned();
        from_template.into_iter().chain(named).find(|name| text::is_dns_label(name))
    }
}

impl StrategyPermissions {
    pub fn account(&self) -> &str {
        or_default_account(&self.service_account_name)
    }
}

impl Deployment {
    pub fn account(&self) -> &str {
        let pod = &self.spec["template"]["spec"];
        let named = pod["serviceAccountName"].as_str().or(pod["serviceAccount"].as_str());
        or_default_account(named.unwrap_or_default())
    }
}

impl ApiDescription {
    pub fn port(&self) -> u16 {
        or_https(self.container_port)
    }

    pub fn as_crd(&self) -> Gvk {
        Gvk { group: Crd::group_in(&self.name).into(), ..self.as_aggregated() }
    }

    pub fn as_aggregated(&self) -> Gvk {
        Gvk { group: self.group.clone(), kind: self.kind.clone(), version: self.version.clone() }
    }
}

impl WebhookDefinition {
    /// The port of the Service, despite the field's name.
    pub fn port(&self) -> u16 {
        or_https(self.container_port)
    }
}

fn or_default_account(name: &str) -> &str {
    if name.is_empty() { "default" } else { name }
}

fn or_https(port: u16) -> u16 {
    if port == 0 { 443 } else { port }
}
