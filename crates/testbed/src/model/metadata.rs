//! What the API server shows of an object. This is all that oplift has to go by.

use serde_json::{Value, json};

use super::{Fact, Names, Object};

impl Object {
    /// Its `metadata`, with the `managedFields` that its history would leave.
    pub fn metadata(&self, names: &Names) -> Value {
        let written = &self.written["metadata"];
        let mut metadata = json!({
            "name": names.name(self.key),
            "uid": self.uid.to_string(),
            "resourceVersion": self.version.to_string(),
        });
        for map in ["labels", "annotations"] {
            metadata[map] = written[map].clone();
        }
        let mut managers = vec![match self.shipped {
            Some(_) => entry("oplift", "Apply", fields(&self.written)),
            None => update("kubectl-create", &["spec"]),
        }];
        for fact in &self.facts {
            match fact {
                Fact::Edited => managers.push(update("kubectl-edit", &["spec", "edited"])),
                Fact::HasForeignKey => managers.push(update("filler", &["data", "foreign"])),
                Fact::HasStatus => managers.push(update("operator", &["status", "phase"])),
                // As an admission webhook adds it, with no manager.
                Fact::HasFinalizer => metadata["finalizers"] = json!(["model.example/hold"]),
                Fact::Kept => {
                    let key = "helm.sh/resource-policy";
                    metadata["annotations"][key] = "keep".into();
                    managers.push(update("kubectl-annotate", &["metadata", "annotations", key]));
                }
            }
        }
        if !self.owners.is_empty() {
            managers.push(update("adopter", &["metadata", "ownerReferences"]));
            let references = self.owners.iter().map(|owner| {
                json!({
                    "apiVersion": names.api_version(owner.key.kind),
                    "kind": owner.key.kind.name(),
                    "name": names.name(owner.key),
                    "uid": owner.uid.to_string(),
                })
            });
            metadata["ownerReferences"] = references.collect();
        }
        if self.is_terminating {
            metadata["deletionTimestamp"] = "2000-01-01T00:00:00Z".into();
        }
        metadata["managedFields"] = managers.into();
        metadata
    }
}

fn entry(manager: &str, operation: &str, fields: Value) -> Value {
    Value::from_iter([
        ("manager", manager.into()),
        ("operation", operation.into()),
        ("fieldsV1", fields),
    ])
}

fn update(manager: &str, path: &[&str]) -> Value {
    let nest = |below, key| Value::from_iter([(format!("f:{key}"), below)]);
    entry(manager, "Update", path.iter().rev().fold(json!({}), nest))
}

fn fields(value: &Value) -> Value {
    let children = value.as_object().into_iter().flatten();
    children.map(|(key, below)| (format!("f:{key}"), fields(below))).collect()
}
