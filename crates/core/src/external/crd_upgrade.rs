//! The plan that applies only a release's CRDs, and leaves the rest to its tool.
//!
//! It is derived from the live CRDs alone, so it resumes after an interruption.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Check, Class, Finding, ObjectId, Severity, json::Edit};
use oplift_format::{
    chart::ReleaseOwnership,
    object::{Crd, Live, Object},
};
use serde_json::Value;

use super::{
    crds, findings,
    rules::Method,
    upgrade::{ClusterState, ExternalUpgrade},
    write::is_unedited,
};
use crate::{
    checks::resources::{self, SchemaCheck},
    conversion, managed_fields,
    owner_label::OwnerLabel,
    plan::{Plan, Step, crd_steps::CrdSteps, crds::Migration},
};

pub struct CrdUpgrade {
    pub plan: Plan,
    /// For the migrations out of versions that the new CRDs keep, which no change of a CRD asks for.
    pub migration_checks: Vec<SchemaCheck>,
}

impl ExternalUpgrade {
    /// Drops all but the CRDs.
    pub fn crds_only(mut self) -> Self {
        let hooks = std::mem::take(&mut self.hooks).into_iter().map(|hook| hook.0);
        self.untemplated.extend(hooks);
        for objects in [&mut self.objects, &mut self.untemplated] {
            objects.retain(|object| object.class() == Class::Crd);
        }
        // Helm deletes a CRD that has moved from the templates to `crds/`, unless it is marked.
        let (key, value) = self.tool().keep_annotation();
        for crd in &mut self.untemplated {
            if self.before.manifest(crd.id()).is_some() {
                crd.set_annotation(key, value);
            }
        }
        let others = self.before.ids().into_iter().filter(|id| id.class() != Class::Crd);
        self.left_to_tool = others.cloned().collect();
        self.before = self.before.only(|id| id.class() == Class::Crd);
        self.rules.method = Method::ByOplift;
        self
    }

    pub fn crd_upgrade(&self, state: &ClusterState) -> CrdUpgrade {
        let observed = &state.observed;
        let mut plan = Plan::default();
        plan.steps.extend(observed.lifted_schemas.iter().cloned().map(Step::RestoreSchema));
        plan.findings.extend(findings::unreadable(self, &state.unreadable));
        let write = |crd: Object| match observed.crds.get(crd.id()) {
            Some(_) => vec![Step::Update(crd)],
            None => vec![Step::Create(crd)],
        };
        let is_foreign = |id: &&ObjectId| {
            let live = observed.live.get(id);
            live.is_some_and(|it| {
                ReleaseOwnership::read(it).is_some()
                    || OwnerLabel::read(id, it) != OwnerLabel::Absent
            })
        };
        let ids = self.shipped().map(Object::id).filter(is_foreign);
        plan.findings.extend(ids.filter_map(|id| self.foreign(id, state)));

        // A migration that needs a webhook may have to wait for the new operator, and holds up no other.
        let live = |crd: &Object| observed.crds.get(crd.id());
        let needs_webhook = |crd: &Object| {
            live(crd)
                .is_some_and(|live| conversion::successor(live, crd.body()).converts_by_webhook)
        };
        let (by_webhook, plain): (Vec<_>, Vec<_>) =
            self.shipped().cloned().partition(needs_webhook);
        let (mut late, mut migration_checks) = (Vec::new(), Vec::new());
        for crds in [plain, by_webhook] {
            let stale = crds.iter().filter_map(|crd| stale_storage(live(crd)?, crd));
            let (migrations, checks): (Vec<Migration>, Vec<_>) = stale.unzip();
            let changed =
                crds.iter().filter(|crd| !live(crd).is_some_and(|live| is_current(live, crd)));
            let mut steps = CrdSteps::default();
            steps.add(changed.cloned().collect(), observed, write);
            plan.steps.append(&mut steps.before_rollout);
            plan.narrowings.append(&mut steps.narrowings);
            late.extend((!steps.applied.is_empty()).then_some(Step::AwaitServed(steps.applied)));
            late.append(&mut steps.after_rollout);
            late.extend(steps.unfinished.into_iter().map(Step::Update));
            let converted = migrations.iter().filter(|it| it.crd.converts_by_webhook);
            late.extend(converted.map(|it| Step::AwaitConversion(it.crd.clone())));
            late.extend((!migrations.is_empty()).then_some(Step::Migrate(migrations)));
            migration_checks.extend(checks.into_iter().flatten());
        }
        plan.steps.append(&mut late);
        plan.narrowings.extend(migration_checks.iter().filter(|it| it.narrows()).cloned());
        CrdUpgrade { plan, migration_checks }
    }
}

/// Accepts the loss of values that the release itself has set, so that they are saved and do not block.
/// `own` are its resources. Nobody could remove such a value before the upgrade that removes it.
pub fn accept_own_values(findings: &mut [Finding], own: &Live) {
    let is_own = |id: &ObjectId| own.get(id).is_some_and(is_unedited);
    for finding in findings.iter_mut().filter(|it| it.is(Check::ErasedField)) {
        if !finding.resources.is_empty() && finding.resources.iter().all(is_own) {
            (finding.severity, finding.accepted) = (Severity::Warn, true);
        }
    }
}

/// The last steps. A migration's patches make oplift an owner of the versions, and the tool's next
/// change of those would conflict with it.
pub fn release_fields(crds: &Live) -> Plan {
    let step = |(id, live): (&ObjectId, &ObjectMeta)| {
        let others: Vec<_> =
            managed_fields::without_own_updates(live).into_iter().cloned().collect();
        (Some(&others) != live.managed_fields.as_ref() && !others.is_empty()).then(|| {
            let released = ObjectMeta { managed_fields: Some(others), ..live.clone() };
            Step::ClaimFields(id.clone(), released.into())
        })
    };
    Plan { steps: crds.iter().filter_map(step).collect(), ..Plan::default() }
}

/// The migration of a CRD that keeps all its versions, if not every resource is in its new storage
/// version. That erases as much as dropping the other versions would.
fn stale_storage(live: &Value, new: &Object) -> Option<(Migration, Vec<SchemaCheck>)> {
    let (old, next) = (Crd::read(live), conversion::successor(live, new.body()));
    let to = next.storage.clone()?;
    let is_stale = |name: &str| name != to && old.stored.iter().any(|it| it == name);
    let is_migrated_anyway = crate::plan::crds::change(live, new).late.is_some();
    if is_migrated_anyway || !old.stored.iter().any(|it| is_stale(it)) {
        return None;
    }
    let mut without_stale = new.body().clone();
    without_stale
        .list(&["spec", "versions"])
        .retain(|it| !it["name"].as_str().is_some_and(is_stale));
    let usual = resources::schema_checks(live, new.body()).0;
    let mut checks = resources::schema_checks(live, &without_stale).0;
    checks.retain(|check| !usual.contains(check));
    Some((Migration { crd: next, to, retired: Vec::new() }, checks))
}

fn is_current(live: &Value, new: &Object) -> bool {
    let has_all = |map: &str| {
        let mut wanted = new.body()["metadata"][map].as_object().into_iter().flatten();
        wanted.all(|(key, value)| live["metadata"][map][key] == *value)
    };
    crds::has_same_spec(live, new.body()) && has_all("labels") && has_all("annotations")
}
