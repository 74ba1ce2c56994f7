//! Renders the webhooks and aggregated APIs of a registry+v1 bundle. Each Deployment that serves
//! any gets one Service and one certificate.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    Class, ObjectId,
    json::{Edit, text},
    kinds,
};
use oplift_format::{
    bundle::csv::{ApiDescription, Csv, Deployment, WebhookDefinition, WebhookKind},
    object::Object,
};
use serde_json::{Value, json};

use super::{
    config::replace_or_add,
    instance::Instance,
    names::{Names, ServingNames},
    narrow, rbac,
};
use crate::certificate::{self, Certificate};

/// Where OLM mounts the certificate: the volume, the directory, and the files' stem.
const MOUNTS: [(&str, &str, &str); 2] = [
    ("webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"),
    ("apiservice-cert", "/apiserver.local.config/certificates", "apiserver"),
];

const WEBHOOK_SETTINGS: [&str; 7] = [
    "admissionReviewVersions",
    "failurePolicy",
    "matchPolicy",
    "objectSelector",
    "rules",
    "sideEffects",
    "timeoutSeconds",
];

/// A Deployment that the API server calls.
pub struct Endpoint<'a> {
    pub deployment: &'a Deployment,
    pub secret: ObjectId,
    service: String,
    namespace: &'a str,
    webhooks: Vec<&'a WebhookDefinition>,
    apis: Vec<&'a ApiDescription>,
}

pub fn endpoints<'a>(csv: &'a Csv, namespace: &'a str, names: Names<'_>) -> Vec<Endpoint<'a>> {
    let webhooks = |name| csv.spec.webhooks.iter().filter(move |it| it.deployment_name == name);
    let apis =
        |name| csv.spec.api_services.owned.iter().filter(move |it| it.deployment_name == name);
    let serves = |it: &&'a Deployment| {
        webhooks(it.name.as_str()).next().is_some() || apis(it.name.as_str()).next().is_some()
    };
    let serving: Vec<&Deployment> = csv.deployments().iter().filter(serves).collect();
    let endpoint = |(position, &deployment): (usize, &&'a Deployment)| {
        let name = deployment.name.as_str();
        let later = serving.iter().skip(position + 1).map(|it| it.name.as_str());
        let ServingNames { service, secret } = names.for_serving(namespace, name, later);
        Endpoint {
            deployment,
            secret,
            service: service.name,
            namespace,
            webhooks: webhooks(name).collect(),
            apis: apis(name).collect(),
        }
    };
    serving.iter().enumerate().map(endpoint).collect()
}

/// Adds the objects that serving needs, and wires the Deployments and CRDs among `objects` to them.
pub fn add(
    instance: &Instance<'_>,
    certificates: &BTreeMap<ObjectId, Certificate>,
    names: Names<'_>,
    objects: &mut Vec<Object>,
) {
    let blank = Certificate::default();
    for endpoint in endpoints(instance.csv, instance.namespace, names) {
        let certificate = certificates.get(&endpoint.secret).unwrap_or(&blank);
        let ca_bundle = BASE64_STANDARD.encode(&certificate.authorities);
        let deployment = instance.id(kinds::DEPLOYMENT, &endpoint.deployment.name);
        for object in objects.iter_mut() {
            if *object.id() == deployment {
                endpoint.mount(object.body_mut().entry(&["spec", "template"]), certificate);
            } else if object.class() == Class::Crd {
                endpoint.convert(object, &ca_bundle);
            }
        }
        objects.extend([
            endpoint.service(),
            certificate::secret(endpoint.secret.clone(), certificate),
        ]);
        objects.extend(endpoint.delegation(instance));
        objects.extend(endpoint.apis.iter().map(|api| endpoint.api_service(api, &ca_bundle)));
        objects.extend(
            endpoint
                .webhooks
                .iter()
                .filter_map(|w| endpoint.admission(w, &instance.watched, &ca_bundle)),
        );
    }
}

impl Endpoint<'_> {
    pub fn dns_names(&self) -> Vec<String> {
        let host = format!("{}.{}", self.service, self.namespace);
        vec![format!("{host}.svc"), format!("{host}.svc.cluster.local"), host]
    }

    fn service(&self) -> Object {
        let for_apis = self.apis.iter().map(|api| (api.port(), None));
        let for_webhooks =
            self.webhooks.iter().map(|webhook| (webhook.port(), webhook.target_port.clone()));
        let targets: BTreeMap<u16, Option<Value>> = for_apis.chain(for_webhooks).collect();
        let port = |(port, target): (u16, Option<Value>)| {
            let target =
                target.filter(|target| *target != 0 && *target != "").unwrap_or(port.into());
            json!({"name": port.to_string(), "port": port, "targetPort": target, "protocol": "TCP"})
        };
        let spec = json!({
            "selector": self.deployment.spec["selector"]["matchLabels"],
            "ports": targets.into_iter().map(port).collect::<Value>(),
        });
        Object::generated(
            ObjectId::new(kinds::SERVICE, Some(self.namespace), &self.service),
            json!({"spec": spec}),
        )
    }

    fn mount(&self, template: &mut Value, certificate: &Certificate) {
        template.set(
            &["metadata", "annotations", certificate::RESTART_ANNOTATION],
            certificate.restart_token.as_str(),
        );
        let mut replaced = BTreeSet::new();
        for container in template.each(&["spec", "containers", "*"]) {
            let mounts = container.list(&["volumeMounts"]);
            for (name, directory, _) in MOUNTS {
                let is_there = |mount: &mut Value| {
                    text(&mount["mountPath"]).trim_end_matches('/') == directory
                };
                replaced.extend(
                    mounts.extract_if(.., is_there).map(|mount| text(&mount["name"]).to_owned()),
                );
                mounts.push(json!({"name": name, "mountPath": directory, "readOnly": true}));
            }
        }
        // A displaced volume usually names a Secret that nothing creates, and would keep the pod from starting.
        for kind in ["containers", "initContainers"] {
            for name in template.each(&["spec", kind, "*", "volumeMounts", "*", "name"]) {
                replaced.remove(text(name));
            }
        }
        let volumes = template.list(&["spec", "volumes"]);
        volumes.retain(|volume| !replaced.contains(text(&volume["name"])));
        for (name, _, stem) in MOUNTS {
            let item = |extension| json!({"key": format!("tls.{extension}"), "path": format!("{stem}.{extension}")});
            let secret =
                json!({"secretName": self.secret.name, "items": [item("crt"), item("key")]});
            replace_or_add(volumes, json!({"name": name, "secret": secret}));
        }
    }

    fn client_config(&self, webhook: &WebhookDefinition, ca_bundle: &str) -> Value {
        let path = webhook.path.as_deref().filter(|path| !path.is_empty()).unwrap_or("/");
        let service = json!({"name": self.service, "namespace": self.namespace, "port": webhook.port(), "path": path});
        json!({"service": service, "caBundle": ca_bundle})
    }

    fn convert(&self, crd: &mut Object, ca_bundle: &str) {
        let converts = |w: &&&WebhookDefinition| {
            w.kind == WebhookKind::Conversion && w.conversion_crds.contains(&crd.id().name)
        };
        if let Some(webhook) = self.webhooks.iter().find(converts) {
            let conversion = json!({"strategy": "Webhook", "webhook": {
                "clientConfig": self.client_config(webhook, ca_bundle),
                "conversionReviewVersions": webhook.settings.get("admissionReviewVersions").unwrap_or(&json!(["v1"])),
            }});
            crd.body_mut().set(&["spec", "conversion"], conversion);
        }
    }

    fn admission(
        &self,
        webhook: &WebhookDefinition,
        watched: &BTreeSet<&str>,
        ca_bundle: &str,
    ) -> Option<Object> {
        let (kind, extra) = match webhook.kind {
            WebhookKind::Validating => (kinds::VALIDATING_WEBHOOKS, None),
            WebhookKind::Mutating => (kinds::MUTATING_WEBHOOKS, Some("reinvocationPolicy")),
            WebhookKind::Conversion => return None,
        };
        let name = webhook.generate_name.trim_end_matches('-');
        let mut entry =
            json!({"name": name, "clientConfig": self.client_config(webhook, ca_bundle)});
        for key in WEBHOOK_SETTINGS.into_iter().chain(extra) {
            entry.set(&[key], webhook.settings.get(key).cloned());
        }
        if !watched.is_empty() {
            let among = narrow::among_namespaces(watched);
            entry.set(&["namespaceSelector"], json!({"matchExpressions": [among]}));
        }
        Some(Object::generated(ObjectId::new(kind, None, name), json!({"webhooks": [entry]})))
    }

    fn api_service(&self, api: &ApiDescription, ca_bundle: &str) -> Object {
        let spec = json!({
            "group": api.group,
            "version": api.version,
            "groupPriorityMinimum": 2000,
            "versionPriority": 15,
            "caBundle": ca_bundle,
            "service": {"name": self.service, "namespace": self.namespace, "port": api.port()},
        });
        let id = ObjectId::new(kinds::API_SERVICE, None, &format!("{}.{}", api.version, api.group));
        Object::generated(id, json!({"spec": spec}))
    }

    /// What a server needs to authenticate its callers. OLM gives it to webhook servers too, and
    /// those built on Kubernetes' API server library depend on that.
    fn delegation(&self, instance: &Instance<'_>) -> [Object; 2] {
        let account = self.deployment.account();
        let bind = |namespace, purpose: &str, kind, role| {
            let role = ObjectId::new(kind, namespace, role);
            rbac::binding(
                instance,
                namespace,
                &format!("{account}:{purpose}"),
                &role,
                &[account].into(),
            )
        };
        [
            bind(None, "auth-delegator", kinds::CLUSTER_ROLE, "system:auth-delegator"),
            bind(
                Some("kube-system"),
                "auth-reader",
                kinds::ROLE,
                "extension-apiserver-authentication-reader",
            ),
        ]
    }
}
