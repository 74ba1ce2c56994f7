//! Gathers the planners' input, and calls them.

use std::{collections::BTreeSet, rc::Rc};

use jiff::Timestamp;
use oplift_api::{Class, ObjectId, Release, SubscriptionStatus, UninstallPolicy, labels};
use oplift_core::{
    owner_label,
    plan::{
        Plan,
        install::{self, Mode, Observed, PlanError, PlanInput},
        uninstall::{self, UninstallState},
    },
    recovery, render,
};
use oplift_format::object::{Crd, Live, Object};
use testbed::model::{Cluster, Ending, Goal, HOME, Key, Kind, Manifest, Operation, Policy};

use super::{Api, Handicap, Refusal, Status};

pub struct Planner<'a> {
    pub api: &'a Api,
    pub cluster: &'a Cluster,
    pub operation: &'a Operation,
    pub status: &'a Status,
}

fn release(api: &Api, version: usize) -> Release {
    let version = format!("1.{version}.0");
    Release {
        version: version.parse().unwrap(),
        bundle: version,
        repository: String::new(),
        digest: oplift_api::digest::Digest::sha256(""),
        catalog: String::new(),
        mirrors: Vec::new(),
        chart: None,
        namespace: api.names.numbered(HOME),
    }
}

/// The labelled objects of the goal's release, if it has one.
pub fn desired(api: &Api, goal: &Goal) -> Vec<Object> {
    let Goal::Release { version, wanted, .. } = goal else { return Vec::new() };
    let (package, release) = (&api.names.package, release(api, *version));
    let object = |manifest: &Manifest| {
        let mut object = Object::new(api.names.shipped_body(*manifest)).unwrap();
        render::add_labels(&mut object, package, package, &release);
        if let Some(tenant) = manifest.tenant {
            object.set_label(labels::TENANT, &api.names.numbered(tenant));
        }
        object
    };
    wanted.iter().map(object).collect()
}

pub fn recovered_status(api: &Api, cluster: &Cluster, tenants: &[u16]) -> Status {
    let is_labelled = |it: &Rc<(_, _)>| labels::label(&it.1, labels::PACKAGE).is_some();
    let mut live: Live =
        api.list_all(cluster).filter(is_labelled).map(Rc::unwrap_or_clone).collect();
    let owned = owned(api, &live);
    live.retain(|id, _| owned.contains(id));
    let tenants: Vec<String> = tenants.iter().map(|it| api.names.numbered(*it)).collect();
    let live = recovery::for_tenants(live, &tenants).unwrap();
    let mut status = SubscriptionStatus::default();
    recovery::rebuild_status(&mut status, &live, Timestamp::UNIX_EPOCH);
    let is_installed = status.installed.is_some();
    Status { is_installed, inventory: status.inventory, ..Status::default() }
}

fn owned(api: &Api, live: &Live) -> BTreeSet<ObjectId> {
    owner_label::owned(live, &api.names.package, owner_label::was_applied_here)
}

impl Planner<'_> {
    /// The inventory of a removal's plan lists what leaves the Subscription's.
    pub fn plan(&self, desired: &[Object], mode: Mode) -> Result<Plan, Refusal> {
        let plan = match &self.operation.goal {
            Goal::Release { version, wanted, .. } => {
                self.install(*version, wanted, desired, mode)?
            }
            Goal::Removal { policy, tenant } => self.uninstall(*policy, *tenant)?,
        };
        let is_blocked = plan.blocks().next().is_some();
        if is_blocked { Err(Refusal::End(Ending::Blocked)) } else { Ok(plan) }
    }

    fn install(
        &self,
        version: usize,
        wanted: &[Manifest],
        desired: &[Object],
        mode: Mode,
    ) -> Result<Plan, Refusal> {
        let Self { api, cluster, status, .. } = self;
        let ids: BTreeSet<&ObjectId> =
            desired.iter().map(Object::id).chain(&status.inventory).collect();
        let live = api.get(cluster, ids.into_iter());
        let is_immutable = |new: &Manifest| {
            let old = cluster.get(new.key).and_then(|it| it.shipped);
            old.is_some_and(|old| old.variant != new.variant)
        };
        let immutable = wanted.iter().zip(desired).filter(|(it, _)| is_immutable(it));
        let mut observed = Observed {
            owned: owned(api, &live),
            immutable: immutable.map(|(_, it)| it.id().clone()).collect(),
            live,
            ..Observed::default()
        };
        let input = PlanInput {
            package: &api.names.package,
            release: &release(api, version),
            mode,
            is_installed: status.is_installed,
            awaits_ca_bundles: false,
            inventory: &status.inventory,
            detached: &status.detached,
        };
        let request = install::deletion_request(desired, &observed, input);
        observed.deletions = api.analyze(cluster, self.operation.outage, request);
        install::plan(desired.to_vec(), &observed, input).map_err(|error| match error {
            PlanError::Terminating(_) => Refusal::Wait,
            PlanError::Conflict(_) | PlanError::NamespaceMissing(_) => {
                Refusal::End(Ending::Blocked)
            }
        })
    }

    fn uninstall(&self, policy: Policy, tenant: Option<u16>) -> Result<Plan, Refusal> {
        let policy = match policy {
            Policy::DeleteIfUnused => UninstallPolicy::DeleteIfUnused,
            Policy::DeleteAll => UninstallPolicy::DeleteAll,
            Policy::KeepData => UninstallPolicy::KeepData,
            Policy::Orphan => UninstallPolicy::Orphan,
        };
        let mut state = self.uninstall_state();
        if let Some(tenant) = tenant.map(|it| self.api.names.numbered(it)) {
            state.narrow_to_tenant(&tenant);
            state.resources.retain(|id, _| id.namespace.as_ref() == Some(&tenant));
        }
        let request = state.deletion_request(policy);
        let analysis = self.api.analyze(self.cluster, self.operation.outage, request);
        if !analysis.in_use().is_empty() {
            return Err(Refusal::End(Ending::InUse));
        }
        let mut plan = uninstall::plan(&state, policy, &analysis);
        plan.findings.extend(uninstall::unlisted(&analysis));
        Ok(Plan { inventory: state.inventory, ..plan })
    }

    fn uninstall_state(&self) -> UninstallState {
        let Self { api, cluster, status, .. } = self;
        let live = api.get(cluster, status.inventory.iter());
        let ours = owned(api, &live);
        let (owned, disowned): (Live, Live) =
            live.into_iter().partition(|(id, _)| ours.contains(id));
        let crds = || owned.keys().filter(|id| id.class() == Class::Crd).map(|id| api.key(id));
        let kinds = crds().filter_map(Key::defined_kind);
        let kinds = kinds.filter(|_| !api.lacks(Handicap::CrdContents));
        let all_crds = cluster.of_kind(Kind::CustomResourceDefinition);
        UninstallState {
            disowned: disowned.into_keys().collect(),
            crds: crds().map(|crd| Crd::read(&api.names.body(crd))).collect(),
            resources: kinds
                .flat_map(|it| api.list(cluster, it))
                .map(Rc::unwrap_or_clone)
                .collect(),
            all_crds: all_crds.map(|it| api.names.name(it.key)).collect(),
            namespace: Some(api.names.numbered(HOME)),
            inventory: status.inventory.clone(),
            owned,
            ..UninstallState::default()
        }
    }
}
