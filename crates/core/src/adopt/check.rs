//! Preflight checks for an adoption.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Check, Class, Dependencies, Finding, ObjectId, Release, kinds, labels, text::some_of,
};
use oplift_format::{
    object::{Live, Object},
    property::Property,
    requirements,
};
use serde_json::Value;

use super::{Adoption, comparison::Comparison, error::AdoptionError, gitops::Deployer};
use crate::{
    certificate,
    diff::FieldChange,
    installer::{Manager, PreviousManager},
    installer_labels::TARGET_NAMESPACES,
    managed_fields,
};

/// OLM's own manifests create these namespaces, so uninstalling OLM deletes them.
const OLM_NAMESPACES: [&str; 3] = ["olm", "olmv1-system", "operators"];

pub struct CheckInput<'a> {
    pub adoption: &'a Adoption,
    pub package: &'a str,
    pub release: &'a Release,
    pub dependencies: &'a Dependencies,
    pub desired: &'a [Object],
    /// Whether oplift issues the operator's certificates.
    pub issues_certificates: bool,
    /// Every ClusterServiceVersion that is not a copy.
    pub csvs: &'a Live,
    /// Whether it is known that OLM installs nothing any more.
    pub olm_has_stopped: bool,
}

pub fn check(input: &CheckInput<'_>) -> Result<Vec<Finding>, AdoptionError> {
    let mut findings = Vec::new();
    for previous in &input.adoption.previous_managers {
        findings.extend(input.check_manager(previous)?);
    }
    for (id, old) in &input.adoption.inherited {
        findings.extend(input.changes(id, old));
    }
    findings.extend(
        input
            .releases_without_records()
            .chain(input.unknown_values())
            .chain(input.competing_controllers())
            .chain(input.dependents()),
    );
    Ok(findings)
}

impl CheckInput<'_> {
    fn check_manager(&self, old: &PreviousManager) -> Result<Vec<Finding>, AdoptionError> {
        let manager = &old.manager;
        let mut findings = Vec::new();
        let is_terminating = |live: &ObjectMeta| {
            live.deletion_timestamp.is_some() && labels::label(live, labels::RETIRED_FOR).is_none()
        };
        if let Some((id, _)) = old.owners.iter().find(|(_, live)| is_terminating(live)) {
            return Err(AdoptionError::OwnerTerminating { owner: Box::new(id.clone()) });
        }
        if let Some(other) = self.find_other_csv(old) {
            return Err(AdoptionError::UpgradeInProgress {
                manager: manager.clone(),
                other_csv: Box::new(other.clone()),
            });
        }
        if let Some(shared) = self.object_of_other_operator(old) {
            if !manager.is_helm() {
                return Err(AdoptionError::OwnedByOtherOperator {
                    object: Box::new(shared.clone()),
                    manager: manager.clone(),
                });
            }
            findings.push(Check::Adoption.block(manager, format!(
                "it owns {shared} but does not run the operator, and adoption would delete this Helm release's records too; if it belongs to another operator, leave its CRDs to that operator with spec.dependencies.externalAPIGroups"
            )));
        }
        let extras: BTreeSet<_> = old
            .contents
            .iter()
            .filter(|id| self.desired.iter().all(|object| object.id() != *id))
            .collect();
        if !extras.is_empty() && Some(manager) != self.adoption.helm_release.as_ref() {
            let message = format!(
                "the {} lacks {}; these objects are left in place, unmanaged",
                self.adoption.source(),
                some_of(extras)
            );
            findings.push(Check::Kept.warn(manager, message));
        }
        let namespace = &self.release.namespace;
        if !old.owners.is_empty() && OLM_NAMESPACES.contains(&namespace.as_str()) {
            findings.push(Check::Adoption.warn(
                &ObjectId::new(kinds::NAMESPACE, None, namespace),
                "it is in OLM's own manifests; when you remove OLM, keep this namespace, or the operator is deleted with it",
            ));
        }
        Ok(findings)
    }

    /// Finds a second CSV of the same install. OLM gives all objects of one package in one
    /// namespace the same label.
    fn find_other_csv(&self, old: &PreviousManager) -> Option<&ObjectId> {
        let mut keys =
            old.owners.values().flat_map(|live| live.labels.iter().flatten()).map(|(key, _)| key);
        let component = keys.find(|key| key.starts_with("operators.coreos.com/"))?;
        let mut others = self.csvs.iter().filter(|(id, _)| !old.owners.contains_key(id));
        others.find(|(_, live)| labels::label(live, component).is_some()).map(|(id, _)| id)
    }

    /// A bundle object that this manager owns although it does not run the operator.
    fn object_of_other_operator(&self, old: &PreviousManager) -> Option<&ObjectId> {
        let held: Vec<&ObjectId> = self.inherited_from(&old.manager).collect();
        if old.manager.is_helm()
            && let Some(own) = &self.adoption.helm_release
        {
            return if *own == old.manager { None } else { held.first().copied() };
        }
        let is_this_release =
            matches!(&old.manager, Manager::OlmV0 { csv, .. } if *csv == self.release.bundle);
        let runs_operator = is_this_release
            || held.iter().any(|id| id.class() == Class::Workload)
            || self.desired.iter().all(|object| object.class() != Class::Workload);
        if runs_operator { None } else { held.first().copied() }
    }

    fn inherited_from(&self, manager: &Manager) -> impl Iterator<Item = &ObjectId> {
        let inherited = self.adoption.inherited.iter();
        inherited
            .filter(move |(_, old)| Manager::from_metadata(&old.metadata).as_ref() == Some(manager))
            .map(|(id, _)| id)
    }

    /// The findings name fields but never their values, which may be passwords.
    fn changes(&self, id: &ObjectId, old: &Comparison) -> Vec<Finding> {
        let source = self.adoption.source();
        let Some((live, bundle)) = &old.forms else {
            return vec![Check::Adoption.unchecked(
                id,
                format!("the API server rejected the dry run, so it cannot be compared with the {source}'s"),
            )];
        };
        if self.issues_certificates && certificate::is_secret(bundle) {
            return Vec::new();
        }
        let differences = old.differences();
        let restarts = old.restarts();
        let names = |changes: &[FieldChange]| some_of(changes.iter().map(|change| &change.field));
        let mut findings = Vec::new();
        let is_overwritten =
            |(key, value): (&String, &Value)| value != "" && bundle.body()["data"][key] != *value;
        if id.is(kinds::SECRET)
            && live.body()["data"].as_object().into_iter().flatten().any(is_overwritten)
        {
            let advice = match self.adoption.helm_release {
                Some(_) => format!(
                    "to keep that, add {{kind: Secret, name: {}, jsonPointers: [{}]}} to spec.ignoreDifferences",
                    id.name,
                    old.replaced_credentials().join(", ")
                ),
                None => {
                    "build the bundle from what is installed, as with `helm get manifest`".into()
                }
            };
            let message =
                format!("the {source}'s Secret would overwrite {}; {advice}", names(&differences));
            findings.push(Check::Adoption.block(id, message).with_resources([id.clone()].into()));
        } else if differences.len() > restarts.len() {
            let others: Vec<_> =
                differences.into_iter().filter(|change| !restarts.contains(change)).collect();
            findings.push(Check::Adoption.warn(
                id,
                format!("these fields will be reset to the {source}'s values: {}", names(&others)),
            ));
        }
        if id.class() == Class::Workload && !restarts.is_empty() {
            findings.push(Check::Restart.warn(
                id,
                format!(
                    "its pods restart, as it differs from the {source} in {}",
                    names(&restarts)
                ),
            ));
        }
        let scope = |form: &Object| {
            form.body()["spec"]["template"]["metadata"]["annotations"][TARGET_NAMESPACES]
                .as_str()
                .map(String::from)
        };
        if scope(live) != scope(bundle) {
            // Only a bundle with a ClusterServiceVersion turns spec.watchNamespaces into the annotation.
            let is_settable = self.desired.iter().any(|it| it.id() == id && scope(it).is_some());
            let message = if is_settable {
                let watched = scope(live).unwrap_or_default();
                format!(
                    "it would serve other namespaces than it does now; set spec.watchNamespaces to [{watched}]"
                )
            } else {
                format!(
                    "it may serve other namespaces than it does now, as the bundle lacks its annotation {TARGET_NAMESPACES}; use a bundle that is built from what is installed"
                )
            };
            findings.push(Check::Adoption.block(id, message).with_detail("scope"));
        }
        findings
    }

    /// Without Helm's record, only the live objects can show that the spec lacks some values.
    fn unknown_values(&self) -> Option<Finding> {
        let adoption = self.adoption;
        let release = adoption.helm_release.as_ref()?;
        let differs = |(id, old): &(&ObjectId, &Comparison)| {
            id.class() != Class::Crd
                && old.differences().iter().any(|it| !it.field.starts_with(&["metadata"]))
        };
        let objects: Vec<_> = adoption.inherited.iter().filter(differs).map(|(id, _)| id).collect();
        (adoption.has_operator() && !adoption.has_helm_record() && !objects.is_empty()).then(|| {
            let message = format!(
                "Helm has no record of its values, and with the ones given the chart differs from what runs in {}; give the version and the values that it was installed with",
                some_of(objects)
            );
            Check::Adoption.block(release, message).with_detail("values")
        })
    }

    /// Reports Helm releases with no record in the cluster. Helm can store them in a database.
    fn releases_without_records(&self) -> impl Iterator<Item = Finding> {
        let is_unseen = |manager: &Manager| {
            manager.is_helm()
                && self.adoption.previous_managers.iter().all(|old| old.manager != *manager)
        };
        self.adoption.managers().into_iter().filter(is_unseen).map(|release| {
            Check::Adoption.unchecked(&release, "no record of it can be read; if Helm keeps one outside the cluster, delete that, or `helm uninstall` will delete the operator")
        })
    }

    /// Reports controllers that would restore the old install or compete for its objects.
    fn competing_controllers(&self) -> impl Iterator<Item = Finding> {
        let inherited = self.adoption.inherited.values();
        let uids: BTreeSet<&String> =
            inherited.filter_map(|old| old.metadata.uid.as_ref()).collect();
        let mut seen = BTreeSet::new();
        self.adoption.metadata().filter_map(move |(id, live)| {
            let controller = live.owner_references.iter().flatten().find(|owner| {
                owner.controller == Some(true) && !managed_fields::is_retired_owner(&owner.api_version) && !uids.contains(&owner.uid)
            });
            let (competitor, steps) = if let Some(owner) = controller {
                (format!("{} {}", owner.kind, owner.name), String::new())
            } else {
                let deployer = Deployer::from_metadata(live)?;
                let steps = deployer.steps(id, live, &self.adoption.deployers)?;
                (deployer.tool().into(), format!(": {steps}"))
            };
            seen.insert(competitor.clone()).then(|| {
                Check::Adoption.block(&competitor, format!("it manages {id}, and would restore the old install or delete the operator; make it stop managing the operator, without pruning{steps}"))
            })
        })
    }

    /// Reports OLM operators that depend on this one. OLM would reinstall it once its CSV is gone.
    fn dependents(&self) -> impl Iterator<Item = Finding> {
        let is_retired = |id: &ObjectId| {
            self.adoption.previous_managers.iter().any(|old| old.owners.contains_key(id))
        };
        let leaves_olm = !self.olm_has_stopped && self.csvs.keys().any(is_retired);
        let needs_it = |live: &ObjectMeta| {
            let stated =
                labels::annotation(live, "operatorframework.io/properties").unwrap_or_default();
            let mut stated: Value = serde_json::from_str(stated).unwrap_or_default();
            let properties: Vec<Property> = stated
                .get_mut("properties")
                .and_then(|list| serde_json::from_value(list.take()).ok())
                .unwrap_or_default();
            let needs = requirements::from_properties("", &self.release.version, &properties).needs;
            needs.iter().any(|requirement| {
                requirement.is_met_by(
                    self.package,
                    &self.release.version,
                    &self.dependencies.provides,
                )
            })
        };
        self.csvs.iter().filter(move |(id, live)| leaves_olm && !is_retired(id) && needs_it(live)).map(|(id, _)| {
            Check::Adoption.block(id, format!("it needs {}, which OLM would install again for it; adopt that operator first", self.package))
        })
    }
}
