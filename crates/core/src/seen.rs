//! The object versions that a plan has read or written, so that their watch events can be skipped.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, ObjectId, digest::Digest, kinds};
use oplift_format::object::Live;

use crate::drift;

/// One version of an object.
#[derive(Debug, Clone)]
pub struct SeenVersion {
    pub uid: String,
    version: Option<u128>,
    /// Hash of generation, deletionTimestamp, our managedFields and the applied hash.
    drift_hash: Digest,
}

#[derive(Debug, Clone, Default)]
pub struct SeenVersions {
    by_uid: HashMap<String, (SeenVersion, Interest)>,
    /// The resource version of the last object under each name.
    latest: BTreeMap<ObjectId, Option<u128>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Interest {
    Drift,
    AnyChange,
}

impl SeenVersion {
    pub fn from_metadata(live: &ObjectMeta) -> Self {
        let drift_hash = serde_json::json!([
            live.generation,
            live.deletion_timestamp,
            drift::owned_fields(live),
            drift::applied_hash(live)
        ]);
        Self {
            uid: live.uid.clone().unwrap_or_default(),
            version: resource_version(live),
            drift_hash: Digest::sha256(drift_hash.to_string()),
        }
    }
}

impl SeenVersions {
    pub fn from_live(live: &Live) -> Self {
        let mut seen = Self::default();
        for (id, live) in live {
            seen.note(id, live);
        }
        seen
    }

    /// For an object that a plan has read or written.
    pub fn note(&mut self, id: &ObjectId, live: &ObjectMeta) {
        let has_relevant_status = id.is(kinds::OPERATOR_CONDITION)
            || id.is(oplift_api::SUBSCRIPTION)
            || matches!(id.class(), Class::Workload | Class::Task | Class::ApiService);
        let interest = if has_relevant_status { Interest::AnyChange } else { Interest::Drift };
        let version = SeenVersion::from_metadata(live);
        self.latest.insert(id.clone(), version.version);
        self.by_uid.insert(version.uid.clone(), (version, interest));
    }

    /// For an object with fields that others own. A change to one of those leaves no trace in the
    /// drift hash.
    pub fn note_shared(&mut self, live: &ObjectMeta) {
        let version = SeenVersion::from_metadata(live);
        self.by_uid.insert(version.uid.clone(), (version, Interest::AnyChange));
    }

    /// For an object of which only the status was read. An edit that came with it stays unseen.
    pub fn note_status(&mut self, live: &ObjectMeta) {
        let later = SeenVersion::from_metadata(live);
        if let Some((known, _)) = self.by_uid.get_mut(&later.uid)
            && known.drift_hash == later.drift_hash
        {
            known.version = later.version;
        }
    }

    /// True for what a cache may still have: an earlier version, or an object that was replaced.
    pub fn is_outdated(&self, id: &ObjectId, live: &ObjectMeta) -> bool {
        self.latest.get(id).is_some_and(|latest| resource_version(live) < *latest)
    }

    pub fn covers(&self, seen: &SeenVersion) -> bool {
        self.by_uid.get(&seen.uid).is_some_and(|(known, interest)| {
            seen.version.is_some_and(|version| Some(version) <= known.version)
                || (*interest == Interest::Drift && seen.drift_hash == known.drift_hash)
        })
    }
}

/// Orders the versions of one object. An aggregated API's need not be a number.
pub fn resource_version(live: &ObjectMeta) -> Option<u128> {
    live.resource_version.as_ref()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::yaml;

    use super::*;

    fn live(version: u32, more: &str) -> ObjectMeta {
        json::metadata(&yaml(&format!(
            "metadata: {{uid: a, resourceVersion: '{version}', {more}}}"
        )))
    }

    fn noted(kind: kinds::Kind, live: &ObjectMeta) -> SeenVersions {
        SeenVersions::from_live(&[(ObjectId::new(kind, None, "a"), live.clone())].into())
    }

    #[test]
    fn only_a_later_change_that_could_be_drift_is_unseen() {
        let owning = |field| {
            format!(
                "managedFields: [{{manager: oplift, operation: Apply, fieldsV1: {{'f:{field}': {{}}}}}}]"
            )
        };
        let seen = noted(kinds::CLUSTER_ROLE, &live(10, &owning("rules")));
        let covers =
            |version, more: &str| seen.covers(&SeenVersion::from_metadata(&live(version, more)));
        assert!(covers(9, ""));
        assert!(covers(11, &format!("{}, labels: {{team: a}}", owning("rules"))));
        assert!(!covers(11, &owning("metadata")));
        assert!(!covers(11, &format!("{}, generation: 2", owning("rules"))));
        let deleted = format!("{}, deletionTimestamp: '2020-01-01T00:00:00Z'", owning("rules"));
        assert!(!covers(11, &deleted));
        assert!(!seen.covers(&SeenVersion::from_metadata(&ObjectMeta {
            uid: Some("b".into()),
            ..live(9, "")
        })));
    }

    #[test]
    fn an_earlier_version_or_a_replaced_object_is_outdated() {
        let id = ObjectId::new(kinds::DEPLOYMENT, None, "a");
        let mut seen = noted(kinds::DEPLOYMENT, &live(10, ""));
        assert_eq!(
            [9, 10, 11].map(|it| seen.is_outdated(&id, &live(it, ""))),
            [true, false, false]
        );
        seen.note(&id, &ObjectMeta { uid: Some("b".into()), ..live(12, "") });
        assert!(seen.is_outdated(&id, &live(11, "")));
    }

    #[test]
    fn a_workloads_status_is_unseen_until_it_is_read() {
        let mut seen = noted(kinds::DEPLOYMENT, &live(10, "generation: 1"));
        let (ready, edited) = (live(11, "generation: 1"), live(12, "generation: 2"));
        assert!(!seen.covers(&SeenVersion::from_metadata(&ready)));
        seen.note_status(&ready);
        seen.note_status(&edited);
        assert!(seen.covers(&SeenVersion::from_metadata(&ready)));
        assert!(!seen.covers(&SeenVersion::from_metadata(&edited)));
    }
}
