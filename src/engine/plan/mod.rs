//! From an intent to a checked plan. This reads what the pure planners need, and runs the checks.

mod adoption;
mod chart;
mod deletions;
mod desired;
mod live;
mod namespaces;
mod newer_crds;
pub mod owned;
mod release;
mod removal;
mod rollouts;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use oplift_api::{Dependencies, ObjectId, conditions::StatusMessage};
use oplift_core::{
    adopt::Adoption,
    backoff::ErrorClass,
    decide::{Intent, Observation},
    diff::FieldChange,
    plan::{
        Plan, Step, install::Mode, namespaces::MissingNamespaces, repairs::Drift,
        uninstall::UninstallState,
    },
    seen::SeenVersions,
};
use oplift_format::{chart::Redactor, object::Object};

pub use self::release::ReleaseRequest;
use super::{Engine, error::Error};

#[derive(Debug, Clone, Default)]
pub struct CheckedPlan {
    pub plan: Plan,
    /// Why the plan must not run, if it must not.
    pub block: Option<Block>,
    /// Empty unless the plan applies a release.
    pub release: ReleaseDetails,
    /// The watched and tenant namespaces that the plan leaves out.
    pub missing_namespaces: MissingNamespaces,
    /// Empty unless the plan uninstalls.
    pub removed: UninstallState,
}

#[derive(Debug, Clone)]
pub struct Block {
    pub cause: StatusMessage,
    /// A user's resource whose change or deletion may end the block.
    pub resource: Option<ObjectId>,
    /// Set if the cause is a failed request to the API server.
    pub api_error: Option<ErrorClass>,
}

impl From<StatusMessage> for Block {
    fn from(cause: StatusMessage) -> Self {
        Self { cause, resource: None, api_error: None }
    }
}

#[derive(Debug, Clone, Default)]
pub struct ReleaseDetails {
    pub objects: Vec<Object>,
    /// Optional objects that are left out, because the cluster lacks their API.
    pub skipped: Vec<ObjectId>,
    pub dependencies: Dependencies,
    /// The CRDs that the plan leaves to other packages.
    pub relinquished: BTreeSet<ObjectId>,
    /// In a preview, what would change in the live objects.
    pub changes: BTreeMap<ObjectId, Vec<FieldChange>>,
    /// What the plan takes over from another manager.
    pub adoption: Adoption,
    pub drift: Drift,
    /// The versions of the live objects that the plan rests on.
    pub seen: SeenVersions,
    /// Hides a chart's values in whatever quotes its objects.
    pub redactor: Redactor,
}

/// The plan for an intent. An intent that only waits has an empty one.
pub async fn for_intent(
    engine: &Engine,
    observed: &Observation,
    intent: &Intent,
    now: Timestamp,
) -> Result<CheckedPlan, Error> {
    let Observation { subscription, status, postponed_repairs, .. } = observed;
    let apply = |release, mode| {
        ReleaseRequest {
            subscription,
            status,
            release,
            mode,
            earlier: None,
            postponed_repairs,
            now,
        }
        .plan(engine)
    };
    match intent {
        Intent::Start(release) | Intent::Defer(release, _) => apply(release, Mode::Start).await,
        Intent::Resume(release) => apply(release, Mode::Resume).await,
        Intent::Repair(release) => apply(release, Mode::Repair).await,
        Intent::KeepRunning(release) => {
            apply(release, Mode::KeepAliveForUninstall(observed.uninstall_policy())).await
        }
        Intent::Uninstall(policy) => removal::uninstall(engine, observed, *policy).await,
        Intent::RemoveTenant(tenant) => removal::tenant(engine, observed, tenant).await,
        Intent::AbandonAdoption => {
            let plan = adoption::abandon(&engine.client, subscription.package(), status).await?;
            Ok(CheckedPlan { plan, ..CheckedPlan::default() })
        }
        Intent::SubscribeToProviders { missing, .. } => {
            let steps = missing.iter().map(|provider| Step::Subscribe(provider.clone().into()));
            let plan = Plan { steps: steps.collect(), ..Plan::default() };
            Ok(CheckedPlan { plan, ..CheckedPlan::default() })
        }
        Intent::Suspended | Intent::AwaitProviders(..) | Intent::Refuse(_) => {
            Ok(CheckedPlan::default())
        }
    }
}
