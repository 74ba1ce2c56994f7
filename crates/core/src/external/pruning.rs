//! What a tool deletes because the new release lacks it, and what is lost with that.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Check, Class, Finding, ObjectId, UninstallPolicy, json, kinds,
    labels::FIELD_MANAGER,
    text::{count, some_of},
};
use oplift_format::object::Live;

use super::upgrade::{ClusterState, ExternalUpgrade};
use crate::{
    deletion::{DeletionRequest, Loss, Losses, Purpose},
    managed_fields,
    plan::install::may_hold_data,
};

impl ExternalUpgrade {
    /// The search for all that goes with what the tool deletes.
    pub fn deletion_request(&self, state: &ClusterState) -> DeletionRequest {
        let is_pruned = |live: &ObjectMeta| self.rules.prunes && !self.tool().keeps(live);
        let pruned = self.former(state).filter(|(_, live)| is_pruned(live));
        // A hook is deleted before it is created again, unless it is a CRD.
        let hooks = self.hooks.iter().filter(|hook| {
            hook.replaces_earlier() && may_hold_data(hook.0.id()) && hook.0.class() != Class::Crd
        });
        let hooks = hooks.filter_map(|hook| state.observed.live.get_key_value(hook.0.id()));
        let targets: Live =
            pruned.chain(hooks).map(|(id, live)| (id.clone(), self.as_shipped(id, live))).collect();
        let mut request = DeletionRequest::for_uninstall(
            UninstallPolicy::DeleteAll,
            targets.keys().cloned().collect(),
        );
        request.add(Purpose::Prune, &targets);
        request
    }

    pub fn deletion_findings(&self, losses: &Losses, state: &ClusterState) -> Vec<Finding> {
        let mut findings: Vec<Finding> =
            losses.by_target.iter().filter_map(|loss| self.lost(loss, &losses.unlisted)).collect();
        if !losses.unlisted.is_empty() {
            let message =
                "this cannot be listed, so more may go with the deleted objects than is shown";
            let mut finding = Check::Unlisted.unchecked(&self.subject(), message);
            finding.object = some_of(&losses.unlisted);
            findings.push(finding);
        }
        let is_left = |id: &&ObjectId| losses.by_target.iter().all(|loss| loss.target != **id);
        findings.extend(self.former(state).map(|(id, _)| id).filter(is_left).map(|id| {
            let fate = match (self.rules.prunes, may_hold_data(id)) {
                (false, true) => {
                    "it stays, but a sync that prunes would delete it with all that it holds"
                }
                _ => "it stays",
            };
            let has_moved = self.untemplated.iter().any(|it| it.id() == id);
            let cause =
                if has_moved { "it has moved to crds/" } else { "this version no longer has it" };
            Check::Prune.warn(id, format!("{cause}; {fate}"))
        }));
        findings
    }

    /// The live objects that only the installed release has.
    fn former<'a>(
        &'a self,
        state: &'a ClusterState,
    ) -> impl Iterator<Item = (&'a ObjectId, &'a ObjectMeta)> {
        let former = self.before.ids().into_iter().filter(|id| !self.ships(id));
        former.filter_map(|id| state.observed.live.get_key_value(id))
    }

    /// The rules for data tell what a release has supplied by oplift's entry in `managedFields`.
    fn as_shipped(&self, id: &ObjectId, live: &ObjectMeta) -> ObjectMeta {
        let managers = [self.tool().field_manager().into()].into();
        let merged = managed_fields::merged(live, &id.api_version, &managers, FIELD_MANAGER);
        // Whether `keep` counts has been decided by the tool's own rule.
        ObjectMeta { managed_fields: json::typed(merged).ok(), annotations: None, ..live.clone() }
    }

    fn lost(&self, loss: &Loss, unlisted: &BTreeSet<String>) -> Option<Finding> {
        let Loss { target, holds_data, dependents } = loss;
        let (tool, (key, value)) = (self.tool(), self.tool().keep_annotation());
        let advice = format!("to keep it, first run `{} {key}={value}`", annotate_command(target));
        let cause = if self.untemplated.iter().any(|it| it.id() == target) {
            format!("it has moved to crds/, so {tool} deletes it")
        } else {
            format!("{tool} deletes it")
        };
        let with =
            format!("{} with it: {}", count(dependents.len(), "object"), some_of(dependents));
        let mut finding = match (target.is(kinds::CRD), dependents.is_empty()) {
            (true, false) => {
                Check::DeletedCrd.block(target, format!("{cause}, and {with}; {advice}"))
            }
            (true, true) if unlisted.contains(&target.name) => Check::DeletedCrd.unchecked(
                target,
                format!("{cause} with all its resources, which cannot be listed; {advice}"),
            ),
            (true, true) => {
                Check::DeletedCrd.warn(target, format!("{cause}; it has no resources now"))
            }
            (false, false) => Check::DeletedData
                .block(target, format!("{cause}, and Kubernetes deletes {with}; {advice}")),
            (false, true) if *holds_data => Check::DeletedData.block(
                target,
                format!("{cause}, and it may hold data that no release can give back; {advice}"),
            ),
            (false, true) if target.is(kinds::SECRET) => Check::DeletedData.warn(
                target,
                format!("{cause}, with any value that the chart has generated; {advice}"),
            ),
            (false, true) => return None,
        };
        finding.resources = dependents.iter().cloned().collect();
        Some(finding)
    }
}

fn annotate_command(id: &ObjectId) -> String {
    let resource = format!("{}.{}", id.kind.to_lowercase(), id.group());
    let namespace = id.namespace.as_ref().map(|name| format!(" -n {name}")).unwrap_or_default();
    format!("kubectl annotate {} {}{namespace}", resource.trim_end_matches('.'), id.name)
}
