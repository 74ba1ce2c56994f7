//! An InstallPlan for each version that a subscriber moves to.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use oplift_api::{
    ObjectId, Phase,
    json::{Edit, items},
    kinds, labels,
    olm::{InstallPlanSpec, InstallPlanStatus, PlanApproval, PlanPhase, Step, StepResource},
};
use oplift_format::object::Object;
use serde_json::json;

use super::{
    observed::namespace_of,
    operator::Operator,
    progress::{self, VersionProgress},
    subscriber::Subscriber,
    write::{Write, condition},
};

/// As many as OLM keeps.
const EARLIER_PLANS_KEPT: usize = 5;

pub fn writes(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    progress: &[VersionProgress<'_>],
    now: Timestamp,
) -> Vec<Write> {
    if !operator.is_observed() || subscriber.settings.is_none() {
        return Vec::new();
    }
    let plans = operator.observed.live(kinds::OLM_INSTALL_PLAN);
    let mut plans: Vec<&Object> =
        plans.filter(|it| namespace_of(it) == subscriber.namespace).collect();
    plans.sort_by_key(|plan| std::cmp::Reverse(generation(plan)));
    let mut last_generation = plans.first().and_then(|plan| generation(plan)).unwrap_or(0);
    let mut writes = Vec::new();
    for version in progress {
        let Some(live) = operator.plan(subscriber, version.bundle) else {
            last_generation = last_generation.saturating_add(1);
            writes.push(Write::Create(new_plan(operator, subscriber, version, last_generation)));
            continue;
        };
        plans.retain(|plan| plan.id() != live.id());
        let status = || Write::status(live, &status(operator, subscriber, version, now));
        writes.extend(follow_spec(live, subscriber, version).or_else(status));
    }

    // Those that OLM has left are among them.
    let is_own = |plan: &&Object| {
        let mut owners = items(&plan.body()["metadata"]["ownerReferences"]).iter();
        owners.any(|owner| owner["uid"] == subscriber.uid())
    };
    // While no version is known, the one that was approved may still come next.
    let earlier =
        if progress.is_empty() { Vec::new() } else { plans.into_iter().filter(is_own).collect() };
    for (age, plan) in earlier.into_iter().enumerate() {
        if age >= EARLIER_PLANS_KEPT {
            writes.push(Write::delete(plan));
        } else if plan.body()["status"]["phase"] != json!(PlanPhase::Complete) {
            writes.extend(close(operator, subscriber, plan, now));
        }
    }
    writes
}

pub fn generation(plan: &Object) -> Option<i64> {
    plan.body()["spec"]["generation"].as_i64()
}

fn approval(subscriber: &Subscriber<'_>) -> PlanApproval {
    if subscriber.is_manual() { PlanApproval::Manual } else { PlanApproval::Automatic }
}

fn new_plan(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    version: &VersionProgress<'_>,
    generation: i64,
) -> Object {
    let spec = InstallPlanSpec {
        cluster_service_version_names: vec![version.bundle.into()],
        approval: approval(subscriber),
        approved: version.has_started || !subscriber.is_manual(),
        generation: Some(generation),
        source: None,
        source_namespace: None,
    };
    let ObjectId { api_version, kind, name, .. } = subscriber.object.id();
    let owner =
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": subscriber.uid()});
    let name = operator.plan_name(subscriber, version.bundle);
    let id = ObjectId::new(kinds::OLM_INSTALL_PLAN, Some(subscriber.namespace), &name);
    let mut plan =
        Object::generated(id, json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}));
    plan.set_label(labels::OLM_API, operator.package);
    plan.set_annotation(labels::VERSION, &version.version.to_string());
    plan
}

/// Until it starts, a plan has its Subscription's kind of approval. An approval of other names is void.
/// Once it has started it is approved, even if that was done on the native Subscription.
fn follow_spec(
    live: &Object,
    subscriber: &Subscriber<'_>,
    version: &VersionProgress<'_>,
) -> Option<Write> {
    let stated = [
        ("approval", json!(approval(subscriber))),
        ("clusterServiceVersionNames", json!([version.bundle])),
    ];
    let differs = stated.iter().any(|(field, value)| live.body()["spec"][field] != *value);
    Write::edit(live, |plan| {
        if version.has_started {
            plan.body_mut().set(&["spec", "approved"], true);
        } else if differs {
            for (field, value) in stated {
                plan.body_mut().set(&["spec", field], value);
            }
            plan.body_mut().set(&["spec", "approved"], !subscriber.is_manual());
        }
    })
}

/// Ends a plan whose version is neither installed nor to come. One that never completed is deleted,
/// so that nobody approves it.
fn close(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    plan: &Object,
    now: Timestamp,
) -> Option<Write> {
    let version = plan.annotation(labels::VERSION).and_then(|text| text.parse().ok());
    let has_completed = |version: &_| {
        let status = progress::record(operator, version).and_then(|record| record.status.as_ref());
        status.is_some_and(|status| status.phase == Phase::Complete)
    };
    let took_part =
        operator.runs_in(subscriber.namespace) && plan.body()["spec"]["approved"] == true;
    let bundle = plan.body()["spec"]["clusterServiceVersionNames"][0].as_str();
    let (true, Some(version), Some(bundle)) = (took_part, version.filter(has_completed), bundle)
    else {
        return Some(Write::delete(plan));
    };
    let phase = PlanPhase::Complete;
    let done = VersionProgress {
        bundle,
        version: &version,
        phase,
        has_started: true,
        is_delayed: false,
        message: None,
    };
    Write::status(plan, &status(operator, subscriber, &done, now))
}

fn status(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    progress: &VersionProgress<'_>,
    now: Timestamp,
) -> InstallPlanStatus {
    let VersionProgress { bundle, version, phase, message, .. } = progress;
    let installed = match phase {
        PlanPhase::Complete => Some(condition("Installed", "", "", now)),
        PlanPhase::Failed => {
            let cause = message.as_deref().unwrap_or_default();
            let failed = condition("Installed", "InstallComponentFailed", cause, now);
            Some(Condition { status: "False".into(), ..failed })
        }
        PlanPhase::RequiresApproval | PlanPhase::Installing => None,
    };
    let findings = progress::findings(operator, subscriber, version)
        .map(|(reason, message)| condition("Findings", &reason, &message, now));
    let conditions: Vec<Condition> = installed.into_iter().chain(findings).collect();
    let (source_namespace, source) = subscriber.source_name();
    let (group, api_version) = kinds::CSV.api_version.split_once('/').unwrap_or_default();
    let resource = StepResource {
        group: group.into(),
        version: api_version.into(),
        kind: kinds::CSV.name.into(),
        name: (*bundle).into(),
        source_name: source.into(),
        source_namespace: source_namespace.into(),
    };
    let step = if progress.has_started { "Created" } else { "Unknown" };
    InstallPlanStatus {
        phase: *phase,
        message: message.clone(),
        catalog_sources: vec![source.into()],
        plan: vec![Step { resolving: (*bundle).into(), resource, status: step.into() }],
        conditions: Some(conditions).filter(|it| !it.is_empty()),
    }
}
