//! Checks and applies only the CRDs of an upgrade, with the executor of any plan.

use std::collections::BTreeSet;

use oplift_api::{Finding, ObjectId, json};
use oplift_core::{
    deletion::Losses,
    external::{
        ExternalUpgrade,
        crd_upgrade::{CrdUpgrade, accept_own_values, release_fields},
    },
    plan::{Plan, Step},
    preview::Preview,
};
use oplift_format::object::Crd;

use super::{
    check::{CheckOptions, try_writes},
    state,
};
use crate::{
    client::{Client, Error},
    engine::{
        CheckMode, Engine,
        backup::Saved,
        check,
        execute::{Execution, Executor},
        read::{objects, resources},
    },
};

/// What is left to do now, as checked by the API server.
pub struct CheckedCrds {
    plan: Plan,
    pub preview: Preview,
}

impl CheckedCrds {
    /// `upgrade` has nothing but CRDs.
    pub async fn new(
        client: &Client,
        upgrade: &mut ExternalUpgrade,
        options: CheckOptions,
    ) -> Result<Self, Error> {
        let client = &client.applying_as(upgrade.tool().field_manager());
        let state = state::read(client, upgrade).await?;
        let CrdUpgrade { mut plan, migration_checks } = upgrade.crd_upgrade(&state);
        let checker = options.checker(client, upgrade);
        let tried = ExternalUpgrade::for_dry_run(&plan, &state);
        let (dry_run, changed, migrated) = futures::try_join!(
            try_writes(checker, upgrade, &tried, &state),
            check::crds(checker, &tried, &state.observed.crds),
            check::schemas(checker, &migration_checks),
        )?;
        let mut findings =
            [std::mem::take(&mut plan.findings), dry_run.findings, changed, migrated].concat();
        if options.mode != CheckMode::ReadOnly {
            findings.extend(check::migration::check(checker, &plan, &state.observed).await?);
        }
        let named = findings.iter().flat_map(|it| &it.resources);
        let own = named.filter(|id| upgrade.left_to_tool.contains(id)).cloned().collect();
        let own = objects::bodies(client, &own).await?;
        let own = own.iter().map(|it| (ObjectId::from_body(it), json::metadata(it))).collect();
        accept_own_values(&mut findings, &own);
        let steps = upgrade.steps(&plan, &Losses::default(), dry_run.changes);
        Ok(Self { plan, preview: Preview { steps, ..upgrade.report(findings) } })
    }

    /// The resources of accepted findings, and those that a migration stores again.
    pub async fn at_risk(&self, client: &Client) -> Result<BTreeSet<ObjectId>, Error> {
        let accepted = self.preview.findings.iter().filter(|it| it.accepted);
        let mut ids: BTreeSet<ObjectId> = accepted.flat_map(|it| it.resources.clone()).collect();
        for step in &self.plan.steps {
            let Step::Migrate(migrations) = step else { continue };
            for migration in migrations {
                let live = objects::body(client, &migration.crd.id()).await?;
                ids.extend(
                    resources::custom(client, &Crd::read(&live.unwrap_or_default()))
                        .await?
                        .into_keys(),
                );
            }
        }
        Ok(ids)
    }

    /// Runs until a step has to wait. A resource that is affected meanwhile is saved in the engine's namespace.
    pub async fn run(
        self,
        engine: &Engine,
        upgrade: &mut ExternalUpgrade,
    ) -> (Result<Execution, Error>, Vec<Saved>) {
        let (name, before) = (
            upgrade.name.clone(),
            upgrade.to.as_ref().map_or("upgrade-crds".into(), ToString::to_string),
        );
        let findings: Vec<Finding> = self.preview.findings;
        let mut executor = Executor::new(engine, &name, &before);
        let run = async {
            let execution = executor.run(&Plan { findings, ..self.plan }).await?;
            if matches!(execution, Execution::Waiting(_)) {
                return Ok(execution);
            }
            let live = state::read(&engine.client, upgrade).await?.observed.live;
            executor.run(&release_fields(&live)).await.map(|_| execution)
        };
        (run.await, executor.take_backups())
    }
}
