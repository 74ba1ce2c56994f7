//! What a user has to know before an adoption begins, and what stands in its way.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Check, Class, Dependencies, Finding, ObjectId, Reason, Release, conditions::StatusMessage,
    kinds, labels, text::some_of,
};
use oplift_format::{
    object::{Live, Object},
    property::Property,
    requirements,
};
use serde_json::Value;

use super::{Adoption, Comparison};
use crate::{
    certificate,
    diff::FieldChange,
    installer::{Manager, PreviousManager},
    installer_labels::TARGET_NAMESPACES,
    managed_fields,
};

/// OLM's own manifests make these, so removing it deletes them.
const NAMESPACES_OF_OLM: [&str; 3] = ["olm", "olmv1-system", "operators"];

pub struct CheckInput<'a> {
    pub adoption: &'a Adoption,
    pub package: &'a str,
    pub release: &'a Release,
    pub contract: &'a Dependencies,
    pub desired: &'a [Object],
    /// Whether oplift issues the operator's certificates.
    pub issues_certificates: bool,
    /// Every ClusterServiceVersion that is not a copy.
    pub csvs: &'a Live,
}

pub fn check(survey: &CheckInput<'_>) -> Result<Vec<Finding>, StatusMessage> {
    let mut findings = Vec::new();
    for predecessor in &survey.adoption.previous_managers {
        findings.extend(survey.hold_of(predecessor)?);
    }
    for (id, old) in &survey.adoption.inherited {
        findings.extend(survey.changes(id, old));
    }
    findings.extend(survey.unrecorded().chain(survey.rivals()).chain(survey.dependents()));
    Ok(findings)
}

impl CheckInput<'_> {
    fn hold_of(&self, old: &PreviousManager) -> Result<Vec<Finding>, StatusMessage> {
        let (manager, mut findings) = (&old.manager, Vec::new());
        let is_going = |live: &ObjectMeta| {
            live.deletion_timestamp.is_some() && labels::label(live, labels::RETIRED_FOR).is_none()
        };
        if let Some((id, _)) = old.owners.iter().find(|(_, live)| is_going(live)) {
            return Err(Reason::Terminating
                .with_message(format!("waiting for {id}, which is being deleted, to be gone")));
        }
        if let Some(other) = self.other_csv_of(old) {
            return Err(Reason::Conflict.with_message(format!(
                "{manager} is in the middle of an upgrade, as there is {other} too; let it finish, or delete the one that does not run"
            )));
        }
        if let Some(shared) = self.held_apart(old) {
            if !manager.is_helm() {
                return Err(Reason::Conflict.with_message(format!(
                    "{shared} belongs to {manager}, which is another operator; if it is a CRD, leave it to that one with spec.dependencies.externalAPIGroups")));
            }
            findings.push(Check::Adoption.block(manager, format!(
                "it has {shared} but does not run the operator, and Helm would forget this release too; if it is another operator's, leave its CRDs to it with spec.dependencies.externalAPIGroups"
            )));
        }
        let extras: BTreeSet<_> = old
            .contents
            .iter()
            .filter(|id| self.desired.iter().all(|object| object.id() != *id))
            .collect();
        if !extras.is_empty() {
            let message = format!(
                "the bundle lacks {}; that stays as it is, managed by nobody",
                some_of(extras)
            );
            findings.push(Check::Kept.warn(manager, message));
        }
        let namespace = &self.release.namespace;
        if !old.owners.is_empty() && NAMESPACES_OF_OLM.contains(&namespace.as_str()) {
            findings.push(Check::Adoption.warn(
                &ObjectId::new(kinds::NAMESPACE, None, namespace),
                "it is in OLM's own manifests; when you remove OLM, keep this namespace, or the operator goes with it",
            ));
        }
        Ok(findings)
    }

    /// OLM labels all that is of one package in one namespace alike.
    fn other_csv_of(&self, old: &PreviousManager) -> Option<&ObjectId> {
        let mut keys =
            old.owners.values().flat_map(|live| live.labels.iter().flatten()).map(|(key, _)| key);
        let component = keys.find(|key| key.starts_with("operators.coreos.com/"))?;
        let mut others = self.csvs.iter().filter(|(id, _)| !old.owners.contains_key(id));
        others.find(|(_, live)| labels::label(live, component).is_some()).map(|(id, _)| id)
    }

    /// One of the bundle's objects that a manager has, if that manager does not run the operator.
    fn held_apart(&self, old: &PreviousManager) -> Option<&ObjectId> {
        let held: Vec<&ObjectId> = self.inherited_from(&old.manager).collect();
        let is_this_release =
            matches!(&old.manager, Manager::OlmV0 { csv, .. } if *csv == self.release.bundle);
        let runs_operator = is_this_release
            || held.iter().any(|id| id.class() == Class::Workload)
            || self.desired.iter().all(|object| object.class() != Class::Workload);
        held.first().copied().filter(|_| !runs_operator)
    }

    fn inherited_from(&self, manager: &Manager) -> impl Iterator<Item = &ObjectId> {
        let inherited = self.adoption.inherited.iter();
        inherited
            .filter(move |(_, old)| Manager::from_metadata(&old.metadata).as_ref() == Some(manager))
            .map(|(id, _)| id)
    }

    /// Names fields and never their values, which may be passwords.
    fn changes(&self, id: &ObjectId, old: &Comparison) -> Vec<Finding> {
        let Some((live, bundle)) = &old.forms else {
            return vec![Check::Adoption.unchecked(
                id,
                "the API server would not try it, so it cannot be compared with the bundle's",
            )];
        };
        if self.issues_certificates && certificate::is_secret(bundle) {
            return Vec::new();
        }
        let (differences, restarts) = (old.differences(), old.restarts());
        let names = |changes: &[FieldChange]| some_of(changes.iter().map(|change| &change.field));
        let mut findings = Vec::new();
        let is_overwritten =
            |(key, value): (&String, &Value)| value != "" && bundle.body()["data"][key] != *value;
        if id.is(kinds::SECRET)
            && live.body()["data"].as_object().into_iter().flatten().any(is_overwritten)
        {
            let message = format!(
                "the bundle's would overwrite {}; build the bundle from what is installed, as with `helm get manifest`",
                names(&differences)
            );
            findings.push(Check::Adoption.block(id, message).with_resources([id.clone()].into()));
        } else if differences.len() > restarts.len() {
            let others: Vec<_> =
                differences.into_iter().filter(|change| !restarts.contains(change)).collect();
            findings.push(Check::Adoption.warn(
                id,
                format!("it differs from the bundle, whose value it gets, in {}", names(&others)),
            ));
        }
        if id.class() == Class::Workload && !restarts.is_empty() {
            findings.push(Check::Restart.warn(
                id,
                format!("its pods restart, as it differs from the bundle in {}", names(&restarts)),
            ));
        }
        let scope = |form: &Object| {
            form.body()["spec"]["template"]["metadata"]["annotations"][TARGET_NAMESPACES]
                .as_str()
                .map(String::from)
        };
        if scope(live) != scope(bundle) {
            let watched = scope(live).unwrap_or_default();
            let message = format!(
                "it would serve other namespaces than it does now; set spec.watchNamespaces to [{watched}]"
            );
            findings.push(Check::Adoption.block(id, message).with_detail("scope"));
        }
        findings
    }

    /// Helm can keep its releases in a database.
    fn unrecorded(&self) -> impl Iterator<Item = Finding> {
        let is_unseen = |manager: &Manager| {
            manager.is_helm()
                && self.adoption.previous_managers.iter().all(|old| old.manager != *manager)
        };
        self.adoption.managers().into_iter().filter(is_unseen).map(|release| {
            Check::Adoption.unchecked(&release, "no record of it can be read; if Helm keeps one outside the cluster, delete that, or `helm uninstall` will delete the operator")
        })
    }

    /// What would put the old install back, or fight over it.
    fn rivals(&self) -> impl Iterator<Item = Finding> {
        let inherited = self.adoption.inherited.iter().map(|(id, old)| (id, &old.metadata));
        let retired = self
            .adoption
            .previous_managers
            .iter()
            .flat_map(|old| old.records.iter().chain(&old.owners));
        let uids: BTreeSet<&String> =
            inherited.clone().filter_map(|(_, live)| live.uid.as_ref()).collect();
        let mut seen = BTreeSet::new();
        inherited.chain(retired).filter_map(move |(id, live)| {
            let controller = live.owner_references.iter().flatten().find(|owner| {
                owner.controller == Some(true) && !managed_fields::is_retired_owner(&owner.api_version) && !uids.contains(&owner.uid)
            });
            let rival = controller.map(|owner| format!("{} {}", owner.kind, owner.name)).or_else(|| syncer(live).map(Into::into))?;
            seen.insert(rival.clone()).then(|| {
                Check::Adoption.block(&rival, format!("it manages {id}, and would put the old install back or delete the operator; have it let go without pruning"))
            })
        })
    }

    /// OLM installs a provider again when it misses its ClusterServiceVersion.
    fn dependents(&self) -> impl Iterator<Item = Finding> {
        let is_retired = |id: &ObjectId| {
            self.adoption.previous_managers.iter().any(|old| old.owners.contains_key(id))
        };
        let leaves_olm = self.csvs.keys().any(is_retired);
        let needs_it = |live: &ObjectMeta| {
            let stated =
                labels::annotation(live, "operatorframework.io/properties").unwrap_or_default();
            let mut stated: Value = serde_json::from_str(stated).unwrap_or_default();
            let properties: Vec<Property> = stated
                .get_mut("properties")
                .and_then(|list| serde_json::from_value(list.take()).ok())
                .unwrap_or_default();
            let needs = requirements::from_properties("", &self.release.version, &properties).needs;
            needs.iter().any(|need| {
                need.is_met_by(self.package, &self.release.version, &self.contract.provides)
            })
        };
        self.csvs.iter().filter(move |(id, live)| leaves_olm && !is_retired(id) && needs_it(live)).map(|(id, _)| {
            Check::Adoption.block(id, format!("it needs {}, which OLM would install again for it; adopt that operator first", self.package))
        })
    }
}

fn syncer(live: &ObjectMeta) -> Option<&'static str> {
    let is_of_flux = ["helm.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/name"]
        .iter()
        .any(|key| labels::label(live, key).is_some());
    let is_of_argo = labels::annotation(live, "argocd.argoproj.io/tracking-id").is_some()
        || managed_fields::writers(live).any(|(manager, _)| manager == "argocd-controller");
    is_of_flux.then_some("Flux").or(is_of_argo.then_some("Argo CD"))
}
