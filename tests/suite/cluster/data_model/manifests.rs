//! Gives the model's objects the specs that a real API server asks for.

use serde_json::{Value, json};
use testbed::model::{Key, Kind, Manifest, Names};

use crate::support::yaml;

pub fn shipped(names: &Names, manifest: Manifest) -> Value {
    complete(names.shipped_body(manifest), manifest.key, manifest.variant, 1)
}

pub fn of_user(names: &Names, key: Key) -> Value {
    let mut body = complete(names.body(key), key, false, 0);
    // With no field at all it would have no `managedFields`.
    body["metadata"]["labels"] = json!({"made-by": "user"});
    body
}

fn complete(mut body: Value, key: Key, variant: bool, replicas: u8) -> Value {
    let name = body["metadata"]["name"].as_str().unwrap();
    let pod = "{containers: [{name: main, image: registry.example/main}]}";
    let labels = format!("{{app: {name}-{variant}}}");
    let storage = format!("accessModes: [ReadWriteOnce], storageClassName: {name}");
    let fields = match key.kind {
        Kind::CustomResourceDefinition => "spec: {versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
            schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}"
            .into(),
        Kind::ClusterRoleBinding => format!(
            "roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {}}}",
            if variant { "view" } else { "'system:discovery'" }
        ),
        Kind::PersistentVolume => format!(
            "spec: {{{storage}, capacity: {{storage: 1Mi}}, csi: {{driver: none.example, volumeHandle: {name}}}}}"
        ),
        Kind::PersistentVolumeClaim => {
            format!("spec: {{{storage}, resources: {{requests: {{storage: 1Mi}}}}}}")
        }
        Kind::Deployment | Kind::ReplicaSet => format!(
            "spec: {{replicas: {replicas}, selector: {{matchLabels: {labels}}}, template: {{metadata: {{labels: {labels}}}, spec: {pod}}}}}"
        ),
        Kind::Pod => format!("spec: {pod}"),
        Kind::Service => "spec: {clusterIP: None, ports: [{port: 80}]}".into(),
        Kind::Widget | Kind::Fleet | Kind::Gadget | Kind::Monitor => "spec: {size: 1}".into(),
        Kind::Namespace | Kind::ConfigMap | Kind::Secret | Kind::Project => String::new(),
    };
    json_patch::merge(&mut body, &yaml(&format!("{{{fields}}}")));
    body
}
