//! The steps that take all of a release's CRDs from their live form to the release's.

use oplift_api::{Finding, UninstallPolicy, labels};
use oplift_format::object::{Crd, Object};

use super::{
    Step,
    crds::{self, CrdChange, Migration},
    input::{Mode, Observed, PlanInput},
    newer_crd::{CrdRollback, NewerCrd},
};
use crate::{
    checks::resources::{self, SchemaCheck},
    conversion,
};

#[derive(Default)]
pub struct CrdSteps {
    pub before_rollout: Vec<Step>,
    pub after_rollout: Vec<Step>,
    /// The CRDs that the cluster is to have as the release has them.
    pub applied: Vec<Crd>,
    /// Those that are left in an interim form until the end.
    pub unfinished: Vec<Object>,
    pub narrowings: Vec<SchemaCheck>,
    pub findings: Vec<Finding>,
}

impl CrdSteps {
    pub fn plan(
        mut crds: Vec<Object>,
        observed: &Observed,
        input: PlanInput<'_>,
        write_steps: impl Fn(Object) -> Vec<Step>,
    ) -> Self {
        if input.mode == Mode::KeepAliveForUninstall(UninstallPolicy::KeepData) {
            // KeepData removes the CRDs' conversion, so it must not be restored.
            crds.retain(|crd| !observed.live.contains_key(crd.id()));
        }
        let mut steps = Self::default();
        steps
            .before_rollout
            .extend(observed.lifted_schemas.iter().cloned().map(Step::RestoreSchema));
        crds.retain(|crd| !steps.keeps_newer(crd, observed, input));
        steps.add(crds, observed, write_steps);
        steps
    }

    /// Adds the steps for CRDs that the cluster is to have as they are given.
    pub fn add(
        &mut self,
        crds: Vec<Object>,
        observed: &Observed,
        write_steps: impl Fn(Object) -> Vec<Step>,
    ) {
        self.applied.extend(Crd::among(&crds));
        let (mut early_migrations, mut writes, mut late_migrations) = (vec![], vec![], vec![]);
        for crd in crds {
            let Some(live) = observed.crds.get(crd.id()) else {
                writes.extend(write_steps(crd));
                continue;
            };
            for check in resources::schema_checks(live, crd.body()).0 {
                if check.changes_a_default() {
                    self.before_rollout.push(Step::StoreDefaults(check.clone().into()));
                }
                self.narrowings.extend(check.narrows().then_some(check));
            }
            let CrdChange { early, interim, late } = crds::change(live, &crd);
            // This release read the resources without that webhook, and can do so again.
            let is_dead = observed.dead_conversions.contains(crd.id());
            let is_needed = |it: &Migration| !(is_dead && it.retired.is_empty());
            early_migrations.extend(early.filter(is_needed));
            late_migrations.extend(late);
            let next = conversion::successor(live, crd.body());
            let ends_conversion = conversion::ends(&Crd::read(live), &next);
            if interim.is_some() {
                self.unfinished.push(crd.clone());
                self.after_rollout
                    .extend(next.converts_by_webhook.then_some(Step::AwaitConversion(next)));
            }
            let form = interim.unwrap_or(crd);
            writes.extend(ends_conversion.then(|| Step::ReplaceSpec(form.clone())));
            writes.extend(write_steps(form));
        }
        let migrate =
            |migrations: Vec<_>| (!migrations.is_empty()).then_some(Step::Migrate(migrations));
        self.before_rollout.extend(migrate(early_migrations).into_iter().chain(writes));
        self.after_rollout.extend(migrate(late_migrations));
    }

    /// Whether a newer release wrote this CRD, and going back to ours could harm its resources.
    fn keeps_newer(&mut self, crd: &Object, observed: &Observed, input: PlanInput<'_>) -> bool {
        let (id, ours) = (crd.id(), &input.release.version);
        let newer = observed.live.get(id).and_then(labels::release).filter(|it| it.version > *ours);
        let rollback = observed.restorable_crds.get(id).copied();
        if rollback == Some(CrdRollback::Restore) {
            return false;
        }
        let Some((newer, live)) = newer.zip(observed.crds.get(id)) else {
            return false;
        };
        let reverts_storage = rollback == Some(CrdRollback::RevertStorage);
        if reverts_storage {
            let checks = resources::schema_checks(live, crd.body()).0;
            self.narrowings.extend(checks.into_iter().filter(SchemaCheck::narrows));
        }
        let (finding, changed) =
            NewerCrd { live, newer: &newer.version, ours: crd, version: ours, reverts_storage }
                .go_back();
        self.findings.push(finding);
        self.before_rollout.extend(changed.map(Step::ReplaceSpec));
        true
    }
}
