//! Runs the checks of any plan on the steps that another tool would take.

use std::collections::BTreeSet;

use oplift_api::{Check, Finding, ObjectId, Severity, kinds};
use oplift_core::{
    chart::checks::replaced_secret,
    checks::rbac::OperatorIdentity,
    external::{self, ClusterState, ExternalUpgrade, PreviousObjects},
    plan::{Plan, Step},
    preview::Preview,
    render,
};
use oplift_format::object::{Crd, Object, rbac::is_rbac};

use super::state;
use crate::{
    client::{Client, Error},
    engine::{
        self, CheckMode,
        check::{self, Checker, DryRunResult},
        read::{concurrently, dependents, objects},
    },
};

/// Every cluster has it.
const FALLBACK_NAMESPACE: &str = "default";

#[derive(Clone, Copy)]
pub struct CheckOptions {
    pub mode: CheckMode,
    /// Whether the changed fields are wanted.
    pub diff: bool,
}

impl CheckOptions {
    /// Without the last manifests, only a diff tells which objects change at all.
    pub(super) fn checker<'a>(
        self,
        client: &'a Client,
        upgrade: &'a ExternalUpgrade,
    ) -> Checker<'a> {
        Checker {
            client,
            mode: self.mode,
            fallback_namespace: FALLBACK_NAMESPACE,
            finds_changes: self.diff || !matches!(upgrade.before, PreviousObjects::Manifests(_)),
            external: Some(upgrade),
        }
    }
}

pub async fn check(
    client: &Client,
    mut upgrade: ExternalUpgrade,
    options: CheckOptions,
) -> Result<Preview, engine::Error> {
    if upgrade.is_refused() {
        return Ok(upgrade.report(Vec::new()));
    }
    let checked = async {
        let state = state::read(client, &mut upgrade).await?;
        Box::pin(check_in(&state, options.checker(client, &upgrade), &upgrade)).await
    };
    checked.await.map_err(|error| engine::Error::from(error).redacted(&upgrade.redactor))
}

async fn check_in(
    state: &ClusterState,
    checker: Checker<'_>,
    upgrade: &ExternalUpgrade,
) -> Result<Preview, Error> {
    let client = checker.client;
    let mut plan = upgrade.plan(state);
    let mut findings = std::mem::take(&mut plan.findings);
    let tried = ExternalUpgrade::for_dry_run(&plan, state);
    let hook_checks = external::schema_checks_for_hook(upgrade, state);
    let (dry_run, resources, by_hook, losses, secrets, rbac) = futures::try_join!(
        try_writes(checker, upgrade, &tried, state),
        check::crds(checker, &tried, &state.observed.crds),
        check::schemas(checker, &hook_checks),
        dependents::losses(client, upgrade.deletion_request(state)),
        replaced_secrets(client, upgrade, state),
        check_rbac(client, upgrade, state),
    )?;
    findings
        .extend(resources.into_iter().filter_map(|it| upgrade.without_own_resources(it, state)));
    findings.extend(by_hook.into_iter().filter_map(external::if_hook_applies));
    findings.extend(upgrade.deletion_findings(&losses, state));
    findings.extend([dry_run.findings, secrets, rbac].concat());
    let steps = upgrade.steps(&plan, &losses, dry_run.changes);
    let mut preview = Preview { steps, ..upgrade.report(findings) };
    preview.redact(&upgrade.redactor);
    Ok(preview)
}

/// What the server is not asked about is still compared in the fields that commonly cannot change.
pub(super) async fn try_writes(
    checker: Checker<'_>,
    upgrade: &ExternalUpgrade,
    plan: &Plan,
    state: &ClusterState,
) -> Result<DryRunResult, Error> {
    let mut result = DryRunResult::default();
    let written = plan.final_forms();
    if checker.mode != CheckMode::ReadOnly {
        result = check::dry_run(checker, plan, &state.observed, true).await?;
    } else if !written.is_empty() {
        let ids = written.iter().map(|it| it.id());
        result.findings.push(upgrade.untried(ids, "--read-only rules out a dry run"));
    }
    for finding in result.findings.iter_mut().filter(|it| it.resources.is_empty()) {
        finding.message = upgrade.redactor.text(&finding.message);
    }

    let untried = result.findings.iter().filter(|it| it.severity == Severity::Unchecked);
    let untried: BTreeSet<&ObjectId> = untried.flat_map(|it| &it.resources).collect();
    let updated = plan.steps.iter().filter_map(|step| match step {
        Step::Update(object) if untried.contains(object.id()) => Some(object),
        _ => None,
    });
    let compare = async |object: &Object| {
        let live = objects::body(checker.client, object.id()).await?.unwrap_or_default();
        let mut object = object.clone();
        render::encode_string_data(object.body_mut());
        let changes =
            checker.finds_changes.then(|| upgrade.changes_without_dry_run(&live, &object));
        Ok((upgrade.immutable_change(&live, &object), changes.map(|it| (object.id().clone(), it))))
    };
    for (finding, changes) in concurrently(updated.map(compare)).await? {
        result.findings.extend(finding);
        result.changes.extend(changes);
    }
    Ok(result)
}

async fn replaced_secrets(
    client: &Client,
    upgrade: &ExternalUpgrade,
    state: &ClusterState,
) -> Result<Vec<Finding>, Error> {
    // Nothing can rely on a Secret that the chart deletes after use.
    let hooks = upgrade.hooks.iter().filter(|it| !it.is_deleted_on_success()).map(|it| &it.0);
    let exists =
        |it: &&Object| it.id().is(kinds::SECRET) && state.observed.live.contains_key(it.id());
    let compare = async |secret: &Object| {
        let live = objects::body(client, secret.id()).await?.unwrap_or_default();
        let mut secret = secret.clone();
        render::encode_string_data(secret.body_mut());
        let advice = |_: &ObjectId, _: &[&str]| upgrade.secret_advice().into();
        let replaced = replaced_secret(&secret, &live, &upgrade.generated, None, advice);
        Ok(replaced.into_iter().chain(upgrade.reverted_secret(&secret, &live)))
    };
    let secrets = upgrade.objects.iter().chain(hooks).filter(exists);
    Ok(concurrently(secrets.map(compare)).await?.into_iter().flatten().collect())
}

/// A new right is a warning, since the upgrade neither fails for it nor loses anything.
async fn check_rbac(
    client: &Client,
    upgrade: &ExternalUpgrade,
    state: &ClusterState,
) -> Result<Vec<Finding>, Error> {
    let compare = async {
        let live;
        let before = if let PreviousObjects::Manifests(recorded) = &upgrade.before {
            recorded
        } else {
            let ids = state.observed.live.keys().filter(|id| is_rbac(id)).cloned().collect();
            live = objects::restorable(client, &ids).await?;
            &live
        };
        let crds = Crd::among(upgrade.shipped());
        let operator =
            OperatorIdentity::new(&upgrade.name, [upgrade.namespace.as_str()], &crds, false);
        check::permissions(client, before, &upgrade.objects, &operator).await
    };
    let is_known = matches!(upgrade.before, PreviousObjects::Manifests(_))
        || !state.unreadable.iter().any(is_rbac);
    match compare.await {
        Ok(findings) if is_known => Ok(findings),
        Err(error) if !error.is_forbidden() => Err(error),
        _ => {
            let message = "you are not allowed to read the roles, so its new rights are not known";
            Ok(vec![Check::Rights.unchecked(&upgrade.subject(), message)])
        }
    }
}
