//! What must be true after each operation without faults. Runs with faults are compared with that.

use serde_json::json;

use super::{scenario::Operation, state::ComparableState};

pub fn assert_outcome(operation: Operation, end: &ComparableState) {
    let objects = &end.objects;
    let mentions = |word: &str| objects.keys().any(|key| key.contains(word));
    match operation {
        Operation::Install => assert!(mentions("Deployment *-system/*")),
        Operation::Upgrade => {
            let crd = &objects["CustomResourceDefinition /widgets.*.example"];
            assert_eq!(crd["status"], json!(["v2"]));
            assert_eq!(objects["Widget default/*-1"]["spec"], json!({"size": 1}));
        }
        Operation::Uninstall | Operation::UninstallWithProvider => {
            assert!(objects.is_empty(), "{objects:?}");
        }
        Operation::Adoption => {
            assert_eq!(objects["Widget default/*-1"]["spec"], json!({"size": 1}));
            assert!(!mentions("sh.helm.release") && !end.saved.is_empty());
        }
        Operation::Recreate => {
            let selector = &objects["Deployment *-system/*"]["spec"]["selector"];
            assert_eq!(selector["matchLabels"]["tier"], "new");
            assert!(!mentions("Secret *-system/login"));
        }
        Operation::UninstallKeepingData => {
            assert!(mentions("Widget default/*-1") && !mentions("Deployment"));
        }
        Operation::AddTenant => {
            assert!(mentions("Deployment *-red/") && mentions("Deployment *-blue/"));
        }
        Operation::RemoveTenant => {
            assert!(mentions("Widget *-red/") && mentions("Deployment *-red/"));
            assert!(!mentions("blue"), "{:?}", objects.keys());
        }
        Operation::InstallWithProvider => {
            let provider = &objects["Subscription /*-base"];
            assert_eq!(provider["metadata"]["labels"]["oplift.dev/installed-for"], "*");
        }
    }
}

pub fn assert_each_hook_ran_once(
    operation: Operation,
    before: &ComparableState,
    end: &ComparableState,
) {
    assert_eq!(end.jobs_run[before.jobs_run.len()..], ["before", "after"]);
    let is_installed = operation.goal().is_some();
    assert_eq!(end.objects.contains_key("Job *-system/before"), is_installed);
    assert_eq!(end.chart_secrets > 0, is_installed);
    for deleted in ["Job *-system/after", "ServiceAccount *-system/account"] {
        assert!(!end.objects.contains_key(deleted), "{deleted} is left over");
    }
}

/// Whatever may hold data still exists, with the right owner, or else is in a backup.
pub fn assert_no_data_is_lost(
    operation: Operation,
    before: &ComparableState,
    end: &ComparableState,
) {
    let objects = &end.objects;
    for key in before.objects.keys().filter(|key| !objects.contains_key(*key)) {
        let may_hold_data = key.starts_with("Widget ") || key.starts_with("Secret ");
        assert!(!may_hold_data || end.saved.contains(key), "{key} is not in {:?}", end.saved);
    }
    let assert_owners = |key: &str, expected: &[&str]| {
        let object = objects.get(key).unwrap_or_else(|| panic!("{key} is gone"));
        assert_eq!(object["metadata"]["ownerReferences"], json!(expected), "{key}");
    };
    let deployment_owners: &[&str] = match operation {
        Operation::Recreate => {
            let worker = &objects["Deployment *-system/worker"];
            assert_eq!(worker["spec"]["strategy"], json!({"type": "Recreate"}));
            &["Deployment *-system/*"]
        }
        Operation::UninstallKeepingData => {
            assert_owners("PersistentVolumeClaim *-system/cache", &[]);
            &[]
        }
        _ => return,
    };
    assert_owners("Secret *-system/key", deployment_owners);
    assert_owners("StatefulSet *-system/db", deployment_owners);
    assert_owners("PersistentVolumeClaim *-system/data", &["StatefulSet *-system/db"]);
    assert_eq!(objects["Secret *-system/key"]["data"], json!({"key": "Yg=="}));
    assert_eq!(objects["Widget default/*-1"]["spec"], json!({"size": 1, "colour": "red"}));
}
