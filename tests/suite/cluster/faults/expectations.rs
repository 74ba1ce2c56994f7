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
