//! What becomes of a CRD that a newer release wrote, if the older release's cannot replace it.
//!
//! Its schemas stay, since the older ones could harm resources. Its conversion and its served
//! versions follow the operator that is to run.

use oplift_api::{
    Check, Finding,
    json::{Edit, items, text},
    labels,
    text::some_of,
    version::Version,
};
use oplift_format::object::{Crd, Object};
use serde_json::{Value, json};

use crate::{checks::apis, conversion};

/// How an older release's CRD can follow a newer one without harm to a resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CrdRollback {
    /// It replaces the newer one.
    Restore,
    /// The newer one stays, with the storage version that an unfinished migration was leaving.
    RevertStorage,
}

/// Whether a migration has switched storage, and has not moved all resources out of the older CRD's
/// storage version. With a conversion webhook, the older operator could not read those that it has moved.
pub fn can_revert_storage(live: &Value, older: &Crd) -> bool {
    let now = Crd::read(live);
    let is_being_left = |it: &String| now.stored.contains(it) && now.storage.as_ref() != Some(it);
    older.storage.as_ref().is_some_and(is_being_left)
        && !now.converts_by_webhook
        && !older.converts_by_webhook
        && is_migrating(live)
}

/// A migration patches `spec.versions`, and keeps a share in that field until the apply that ends
/// it removes the retired versions.
fn is_migrating(live: &Value) -> bool {
    let entries = items(&live["metadata"]["managedFields"]).iter();
    let mut owners = entries.filter(|it| !it["fieldsV1"]["f:spec"]["f:versions"].is_null());
    owners.any(|it| it["manager"] == labels::FIELD_MANAGER && it["operation"] == "Update")
}

pub(super) struct NewerCrd<'a> {
    pub live: &'a Value,
    /// The version of the release that wrote it.
    pub newer: &'a Version,
    pub ours: &'a Object,
    pub version: &'a Version,
    pub reverts_storage: bool,
}

impl NewerCrd<'_> {
    /// Also returns the CRD, if going back changes it.
    pub fn go_back(&self) -> (Finding, Option<Object>) {
        let Self { live, newer, ours, version, reverts_storage } = *self;
        let (kept, wanted) = (Crd::read(live), conversion::successor(live, ours.body()));
        let id = ours.id();
        if let Some(scope) =
            apis::changes(&kept, &wanted).into_iter().find(|it| it.is(Check::Scope))
        {
            return (scope, None);
        }
        if kept.storage != wanted.storage && !reverts_storage {
            let message = format!(
                "{newer} has moved its storage to {}, so going back to {version} is not possible; choose {newer} or later",
                kept.storage.unwrap_or_default()
            );
            return (Check::Downgrade.block(id, message), None);
        }
        let spec = self.spec(&kept, &wanted);
        let is_changed = spec["conversion"] != live["spec"]["conversion"]
            || items(&spec["versions"]) != items(&live["spec"]["versions"]);
        let changed = is_changed.then(|| Object::generated(id.clone(), json!({"spec": spec})));
        (Check::Downgrade.warn(id, self.why_it_stays(&kept, &wanted)), changed)
    }

    fn spec(&self, kept: &Crd, wanted: &Crd) -> Value {
        let (mut spec, ours) = (self.live["spec"].clone(), self.ours.body());
        if Crd::read(ours).converts_by_webhook {
            json_patch::merge(spec.entry(&["conversion"]), &ours["spec"]["conversion"]);
        } else if conversion::ends(kept, wanted) {
            spec.set(&["conversion"], json!({"strategy": "None"}));
        }
        for entry in spec.list(&["versions"]) {
            // Our webhook, or our lack of one, is right only for the versions that we know.
            let is_known = wanted.served.iter().any(|name| entry["name"] == *name);
            if is_known || kept.converts_by_webhook || self.reverts_storage {
                entry.set(&["served"], is_known);
            }
            if self.reverts_storage {
                entry.set(&["storage"], entry["name"].as_str() == wanted.storage.as_deref());
            }
        }
        spec
    }

    fn why_it_stays(&self, kept: &Crd, wanted: &Crd) -> String {
        let Self { newer, ours, version, .. } = self;
        let unknown: Vec<&String> =
            kept.stored.iter().filter(|name| !wanted.versions.contains(name)).collect();
        if !unknown.is_empty() {
            return format!(
                "it keeps {} from {newer}, since resources may be stored in that; new writes are stored in {}",
                some_of(unknown),
                wanted.storage.as_deref().unwrap_or_default()
            );
        }
        let subscription = text(&ours.body()["metadata"]["labels"][labels::SUBSCRIPTION]);
        format!(
            "it stays as {newer} left it, since the CRD of {version} would harm its resources; to restore that CRD, remove from them what {version} does not accept, and run `oplift rollback {subscription} --to {version}`"
        )
    }
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn only_the_switch_of_an_unfinished_migration_is_reverted() {
        let older = Crd::read(&yaml("spec: {versions: [{name: v1, served: true, storage: true}]}"));
        for (operation, stored, strategy, expected) in [
            ("Update", "[v1, v2]", "None", true),
            ("Apply", "[v1, v2]", "None", false),
            ("Update", "[v2]", "None", false),
            ("Update", "[v1, v2]", "Webhook", false),
        ] {
            let live = yaml(&format!(
                "{{metadata: {{managedFields: [{{manager: oplift, operation: {operation}, fieldsV1: {{'f:spec': {{'f:versions': {{}}}}}}}}]}},
                  spec: {{conversion: {{strategy: {strategy}}}, versions: [{{name: v1}}, {{name: v2, storage: true}}]}},
                  status: {{storedVersions: {stored}}}}}"
            ));
            assert_eq!(can_revert_storage(&live, &older), expected, "{live}");
        }
    }
}
