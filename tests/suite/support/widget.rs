//! A small operator for tests to vary: one CRD, one Deployment, one role and one webhook.

use serde_json::{Value, json};

use super::yaml;

/// `-----BEGIN CERTIFICATE-----`. With it, no install waits for the simulator's injector.
const CA_BUNDLE: &str = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t";

#[derive(Debug, Clone)]
pub struct Widget {
    pub package: String,
    pub version: String,
    pub build_options: String,
    pub crd: Value,
    pub deployment: Value,
    pub role: Value,
    pub others: Vec<Value>,
}

impl Widget {
    pub fn new(version: &str) -> Self {
        Self::for_package("widget", version)
    }

    /// Its kind is `Widget`, in the group `<package>.example`; it runs in `<package>-system`.
    pub fn for_package(package: &str, version: &str) -> Self {
        let named = format!("metadata: {{name: {package}, namespace: {package}-system}}");
        let labels = format!("{{app: {package}}}");
        let rbac = "apiVersion: rbac.authorization.k8s.io/v1";
        let others = [
            format!("{{apiVersion: v1, kind: ServiceAccount, {named}}}"),
            format!("{{apiVersion: v1, kind: Service, {named}, spec: {{selector: {labels}, ports: [{{port: 443}}]}}}}"),
            format!(
                "{{{rbac}, kind: ClusterRoleBinding, metadata: {{name: {package}}},
                  roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {package}}},
                  subjects: [{{kind: ServiceAccount, name: {package}, namespace: {package}-system}}]}}"
            ),
            format!(
                "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: {package}}},
                  webhooks: [{{name: check.{package}.example, sideEffects: None, admissionReviewVersions: [v1],
                    clientConfig: {{service: {{name: {package}, namespace: {package}-system}}, caBundle: {CA_BUNDLE}}},
                    rules: [{{apiGroups: [{package}.example], apiVersions: ['*'], resources: [widgets], operations: [CREATE]}}]}}]}}"
            ),
        ];
        Self {
            package: package.into(),
            version: version.into(),
            build_options: String::new(),
            crd: json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("widgets.{package}.example")},
                "spec": {
                    "group": format!("{package}.example"),
                    "scope": "Namespaced",
                    "names": {"kind": "Widget", "plural": "widgets"},
                    "versions": [Self::api_version("v1", true, "{size: {type: integer}, colour: {type: string}}")],
                },
            }),
            deployment: yaml(&format!(
                "{{apiVersion: apps/v1, kind: Deployment, {named}, spec: {{selector: {{matchLabels: {labels}}}, template: {{
                  metadata: {{labels: {labels}}},
                  spec: {{serviceAccountName: {package}, containers: [{{name: operator, image: 'registry.example/{package}:{version}'}}]}}}}}}}}"
            )),
            role: yaml(&format!(
                "{{{rbac}, kind: ClusterRole, metadata: {{name: {package}}}, rules: [{{apiGroups: [{package}.example], resources: [widgets], verbs: [get]}}]}}"
            )),
            others: others.iter().map(|text| yaml(text)).collect(),
        }
    }

    /// An entry of a CRD's `versions`, whose `spec` has these properties.
    pub fn api_version(name: &str, storage: bool, properties: &str) -> Value {
        json!({
            "name": name,
            "served": true,
            "storage": storage,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {
                "spec": {"type": "object", "properties": yaml(properties)},
                "status": {"type": "object", "properties": {"phase": {"type": "string"}}},
            }}},
        })
    }

    pub fn versions(mut self, versions: impl IntoIterator<Item = Value>) -> Self {
        self.crd["spec"]["versions"] = versions.into_iter().collect();
        self
    }

    pub fn fields(self, properties: &str) -> Self {
        self.versions([Self::api_version("v1", true, properties)])
    }

    pub fn with(mut self, manifest: &str) -> Self {
        self.others.push(yaml(manifest));
        self
    }

    pub fn options(mut self, build_options: &str) -> Self {
        self.build_options = build_options.into();
        self
    }

    /// The simulator leaves its pod in ImagePullBackOff.
    pub fn never_ready(self) -> Self {
        self.running("registry.example/never-ready")
    }

    pub fn running(mut self, image: &str) -> Self {
        self.deployment["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        self
    }

    pub fn manifests(&self) -> String {
        let all = [&self.crd, &self.deployment, &self.role].into_iter().chain(&self.others);
        all.map(oplift_format::document::to_flow_yaml).collect::<Vec<_>>().join("\n---\n")
    }

    /// A resource of the package `widget`, in the namespace `default`.
    pub fn resource(name: &str, spec: &str) -> String {
        format!(
            "{{apiVersion: widget.example/v1, kind: Widget, metadata: {{name: {name}, namespace: default}}, spec: {spec}}}"
        )
    }
}
