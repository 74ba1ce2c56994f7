//! The stages from a live CRD to a release's, during which every resource stays readable and correct.
//!
//! ```text
//! before the rollout   early:   migrate out of the versions that the new webhook lacks, with the old one
//!                      interim: the new CRD, with the old storage version and every stored version
//! after the rollout    late:    test conversion, switch storage, rewrite, trim; then the CRD as shipped
//! ```
//!
//! Each stage is derived from the live CRD alone, so a crash anywhere resumes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::json::Edit;
use oplift_format::object::{Crd, Object, schema};
use serde_json::{Value, json};

use crate::conversion::{self, StoragePath};

/// Moves all resources of a CRD into one version, and stops serving the retired ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Migration {
    pub crd: Crd,
    pub to: String,
    pub retired: Vec<String>,
}

impl Migration {
    /// Whether a resource has to be written, given the versions that its CRD has stored.
    pub fn rewrites(&self, stored: &[String], resource: &ObjectMeta) -> bool {
        stored != [self.to.as_str()] || self.managed_fields_patch(resource).is_some()
    }

    /// A patch for the `managedFields` entries that name a retired version. If they stayed, every
    /// later apply would fail.
    pub fn managed_fields_patch(&self, live: &ObjectMeta) -> Option<Value> {
        let api_version = |version: &String| Some(format!("{}/{version}", self.crd.group));
        let mut entries = live.managed_fields.clone()?;
        for entry in &mut entries {
            if self.retired.iter().any(|version| entry.api_version == api_version(version)) {
                entry.api_version = api_version(&self.to);
            }
        }
        if live.managed_fields.as_ref() == Some(&entries) {
            return None;
        }
        Some(
            json!({"metadata": {"resourceVersion": live.resource_version, "managedFields": entries}}),
        )
    }
}

#[derive(Debug, Default)]
pub struct CrdChange {
    pub early: Option<Migration>,
    /// The form that it has until the new operator runs, if that is not its final one.
    pub interim: Option<Object>,
    pub late: Option<Migration>,
}

pub fn change(live: &Value, new: &Object) -> CrdChange {
    let (old, next) = (Crd::read(live), conversion::successor(live, new.body()));
    let Some(StoragePath { interim_storage, destination, dropped, migrates_early }) =
        StoragePath::between(&old, &next)
    else {
        return CrdChange::default();
    };
    let (kept_versions, retired): (Vec<_>, Vec<_>) =
        dropped.into_iter().partition(|name| !migrates_early || *name == interim_storage);
    let has_early_work =
        migrates_early && (!retired.is_empty() || old.stored != [interim_storage.as_str()]);
    CrdChange {
        interim: (interim_storage != destination || !kept_versions.is_empty())
            .then(|| with_old_versions(new, live, &kept_versions, &interim_storage)),
        early: has_early_work.then_some(Migration { crd: old, to: interim_storage, retired }),
        late: (!kept_versions.is_empty()).then_some(Migration {
            crd: next,
            to: destination,
            retired: kept_versions,
        }),
    }
}

/// The new CRD in a form that the server can accept before any resource has been moved.
pub fn for_dry_run(live: &Value, new: &Object) -> Object {
    let (old, next) = (Crd::read(live), Crd::read(new.body()));
    let kept_versions: Vec<String> =
        old.stored.into_iter().filter(|name| !next.versions.contains(name)).collect();
    with_old_versions(new, live, &kept_versions, &next.storage.unwrap_or_default())
}

fn with_old_versions(
    new: &Object,
    live: &Value,
    kept_versions: &[String],
    storage: &str,
) -> Object {
    let mut crd = new.clone();
    let versions = crd.body_mut().list(&["spec", "versions"]);
    for name in kept_versions {
        let mut entry = Crd::version_entry(live, name).clone();
        // Two large schemas side by side could be more than etcd takes.
        entry.each(&["schema", "openAPIV3Schema"]).into_iter().for_each(schema::drop_descriptions);
        versions.push(entry);
    }
    for version in versions {
        version.set(&["storage"], version["name"] == storage);
    }
    crd
}

#[cfg(test)]
mod tests {
    use oplift_api::{ObjectId, kinds};

    use super::*;

    /// Like `a b* hook`: the versions, with a star on that of storage and a plus on others that hold data.
    fn crd(shape: &str) -> Object {
        let words = shape.split(' ').filter(|word| *word != "hook");
        let name = |word: &str| word.trim_end_matches(['*', '+']).to_owned();
        let versions: Value = words
            .clone()
            .map(|word| json!({"name": name(word), "served": true, "storage": word.ends_with('*')}))
            .collect();
        let stored: Value = words.filter(|word| word.ends_with(['*', '+'])).map(name).collect();
        let conversion =
            json!({"strategy": if shape.ends_with("hook") { "Webhook" } else { "None" }});
        let fields = json!({"f:spec": {"f:conversion": {"f:strategy": {}}}});
        let metadata = json!({"managedFields": [{"manager": "oplift", "fieldsV1": fields}]});
        let body = json!({"metadata": metadata, "spec": {"versions": versions, "conversion": conversion}, "status": {"storedVersions": stored}});
        Object::generated(ObjectId::new(kinds::CRD, None, "a.b"), body)
    }

    #[test]
    fn resources_are_moved_while_something_can_still_convert_them() {
        for (live, new, expected) in [
            ("a*", "a* b", "- | - | -"),
            ("a*", "a b* hook", "- | a* b | -"),
            ("a* b", "b*", "- | b a* | b from a"),
            ("a*", "b*", "- | b a* | b from a"),
            ("b* a+", "b*", "- | b* a | b from a"),
            ("a+ b* hook", "b c* hook", "b from a | b* c | -"),
            ("a* b hook", "b* hook", "b from a | - | -"),
            ("a* b hook", "a b*", "b from  | - | -"),
            ("a b* hook", "b c*", "b from a | b* c | -"),
            ("a* hook", "b* hook", "- | b a* | b from a"),
        ] {
            let CrdChange { early, interim, late } = change(crd(live).body(), &crd(new));
            let migration = |m: Option<Migration>| {
                m.map_or("-".into(), |m| format!("{} from {}", m.to, m.retired.join(" ")))
            };
            let interim = interim.map_or("-".into(), |interim| {
                let Crd { versions, storage, .. } = Crd::read(interim.body());
                let starred = |name: &String| {
                    format!("{name}{}", if storage.as_ref() == Some(name) { "*" } else { "" })
                };
                versions.iter().map(starred).collect::<Vec<_>>().join(" ")
            });
            assert_eq!(
                format!("{} | {interim} | {}", migration(early), migration(late)),
                expected,
                "{live} to {new}"
            );
        }
    }
}
