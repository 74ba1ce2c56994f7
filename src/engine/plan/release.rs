//! The checked plan that makes the cluster match a release: an install, an upgrade or a repair.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use jiff::Timestamp;
use oplift_api::{
    Check, Finding, HookPolicy, ObjectId, Reason, Release, Subscription, SubscriptionStatus, kinds,
    text,
};
use oplift_core::{
    adopt::Adoption,
    checks::{self, rbac::OperatorIdentity},
    dependency::{dependents, needs},
    handover::Handover,
    other_writers::{History, ignored},
    ownership,
    plan::{
        Plan, Step, hooks,
        install::{self, Mode, Observed, PlanInput},
        namespaces,
        repairs::Drift,
        tasks,
    },
    render::{self, Names},
    rollout,
    seen::SeenVersions,
};
use oplift_format::{
    bundle::Bundle,
    chart::hook::{Hook, Operation},
    object::{Crd, Object, rbac::is_rbac},
};

use super::{
    Block, CheckedPlan, ReleaseDetails, adoption,
    chart::ChartPlanInput,
    deletions,
    desired::{self, Desired},
    live,
    namespaces::leave_out_missing,
    newer_crds, owned, rollouts,
};
use crate::engine::{
    Engine,
    check::{self, Checker},
    error::Error,
    read::{objects, rbac},
};

#[derive(Clone, Copy)]
pub struct ReleaseRequest<'a> {
    pub subscription: &'a Subscription,
    pub status: &'a SubscriptionStatus,
    pub release: &'a Release,
    pub mode: Mode,
    /// In a preview of several hops, the objects of the hop before this one.
    pub earlier: Option<&'a [Object]>,
    pub postponed_repairs: &'a BTreeSet<ObjectId>,
    pub now: Timestamp,
}

/// The part of a release that the current user may read.
struct Visible {
    desired: Desired,
    inventory: BTreeSet<ObjectId>,
    findings: Vec<Finding>,
}

impl ReleaseRequest<'_> {
    pub async fn plan(self, engine: &Engine) -> Result<CheckedPlan, Error> {
        let bundle = engine.bundle(self.release).await?;
        let planned = Box::pin(self.plan_bundle(engine, &bundle)).await;
        planned.map_err(|error| error.redacted(&bundle.redactor()))
    }

    async fn plan_bundle(self, engine: &Engine, bundle: &Bundle) -> Result<CheckedPlan, Error> {
        let Self { subscription, status, release, mode, .. } = self;
        let (client, package) = (&engine.client, subscription.package());
        let runs_all_checks = self.runs_all_checks(engine);

        if mode == Mode::Start {
            desired::check_installable(client, bundle).await?;
        }
        let others = engine.subscriptions.other_than(subscription.name()).await?;
        let handover = Handover { package, status, others: &others };
        let (Visible { mut desired, inventory, mut findings }, mut observed) =
            self.render_and_read(engine, bundle, &others).await?;
        self.leave_to_others(&mut desired, &observed, handover);
        let Desired { mut objects, skipped } = desired;
        let adopts = subscription.spec.is_adopting(status);
        findings.extend(handover.resolve_ownership(&objects, &mut observed, adopts));
        let input = self.input(&inventory);

        let missing_namespaces =
            leave_out_missing(client, &subscription.spec, &mut objects, &mut observed, input)
                .await?;
        findings.extend(namespaces::findings(&missing_namespaces));
        if adopts {
            if self.earlier.is_some() {
                // The hop before this one has taken everything over.
                observed.adoption = Some(Adoption::default());
            } else {
                let adopt = adoption::add_to(
                    client,
                    subscription,
                    status,
                    &mut observed,
                    bundle,
                    &objects,
                    input,
                );
                findings.extend(adopt.await?);
            }
        }
        findings.extend(self.add_chart(engine, bundle, &objects, &mut observed).await?);
        if runs_all_checks {
            findings.extend(self.check_permissions(engine, bundle, &objects, &observed).await?);
        }
        // A repair looks again only when asked, since the checks are costly.
        let is_asked = runs_all_checks || !subscription.has_refreshed();
        if is_asked || mode == Mode::Resume {
            newer_crds::add_to(engine, &mut observed, &objects, release).await?;
        }

        let mut dry_run = self.try_writes(engine, &objects, &mut observed, input).await?;
        let mut plan = install::plan(objects.clone(), &observed, input)?;
        desired::check_patches(subscription, &objects, &plan)?;
        findings.extend(self.check_plan(engine, &plan, &observed, &others).await?);
        findings.extend(self.check_dependents(&objects, &observed, &others));
        let redactor = bundle.redactor();
        for finding in &mut dry_run.findings {
            finding.message = redactor.text(&finding.message);
        }
        findings.append(&mut dry_run.findings);
        findings.append(&mut plan.findings);
        findings.extend(desired::omissions(bundle, &skipped));
        findings.extend(desired::ignored_settings(subscription, &objects));
        findings.extend(self.unused_ignore_rules(bundle, &objects));
        plan.findings =
            checks::finalize(findings, &release.version, &subscription.spec.upgrade().accept);

        let drift = Drift::new(&plan, &observed, mode);
        let adoption = observed.adoption.unwrap_or_default();
        // A dry run cannot show what is removed once the previous manager's fields are oplift's.
        let mut changes = dry_run.changes;
        changes.extend(adoption.inherited.iter().map(|(id, old)| (id.clone(), old.differences())));
        let (dependencies, mut seen) =
            (bundle.dependencies(), SeenVersions::from_live(&observed.live));
        observed
            .field_decisions
            .values()
            .for_each(|decisions| seen.note_shared(decisions.metadata()));
        let relinquished = handover.relinquished(&objects, &plan.inventory);
        Ok(CheckedPlan {
            block: block(&plan, release),
            missing_namespaces,
            plan,
            release: ReleaseDetails {
                objects,
                skipped,
                dependencies,
                relinquished,
                changes,
                adoption,
                drift,
                seen,
                redactor,
            },
            ..CheckedPlan::default()
        })
    }

    fn runs_all_checks(&self, engine: &Engine) -> bool {
        self.mode == Mode::Start || engine.check_mode.is_preview()
    }

    /// Adds a chart's hooks to `observed`, and runs its checks.
    async fn add_chart(
        &self,
        engine: &Engine,
        bundle: &Bundle,
        objects: &[Object],
        observed: &mut Observed,
    ) -> Result<Vec<Finding>, Error> {
        let Self { subscription, status, release, mode, .. } = *self;
        observed.is_chart = bundle.chart.is_some();
        if !observed.is_chart {
            return Ok(Vec::new());
        }
        let (chart, starts) =
            (ChartPlanInput { subscription, status, release, bundle }, mode == Mode::Start);
        let adopts = observed.adoption.as_ref().is_some_and(Adoption::has_operator);
        let operation = match self.earlier {
            Some(_) => Some(Operation::Upgrade),
            None => hooks::operation(status, release, adopts),
        };
        if mode.is_transition()
            && let Some(operation) = operation
        {
            observed.hooks = chart.hooks(&engine.client, operation, starts).await?;
        }
        if !starts {
            return Ok(Vec::new());
        }
        Ok([chart.warnings(), chart.check_secrets(engine, objects, observed).await?].concat())
    }

    /// The checks that need the final plan.
    async fn check_plan(
        &self,
        engine: &Engine,
        plan: &Plan,
        observed: &Observed,
        others: &[Arc<Subscription>],
    ) -> Result<Vec<Finding>, Error> {
        let (checker, mut findings) = (Checker::new(engine), Vec::new());
        if plan.writes_crd_now() || engine.check_mode.is_preview() {
            findings.extend(check::crds(checker, plan, &observed.crds).await?);
        }
        if self.runs_all_checks(engine) {
            findings.extend(check::migration::check(checker, plan, observed).await?);
            if let Some(conflict) =
                ownership::subscription_conflict(self.subscription, &plan.inventory, others)
            {
                return Err(conflict.into());
            }
        }
        Ok(findings)
    }

    /// The dry run tells what has to be recreated, and so what the plan deletes. Both go into `observed`.
    async fn try_writes(
        &self,
        engine: &Engine,
        objects: &[Object],
        observed: &mut Observed,
        input: PlanInput<'_>,
    ) -> Result<check::DryRunResult, Error> {
        let Self { subscription, release, mode, now, .. } = *self;
        let mut writes = install::plan(objects.to_vec(), observed, input)?;
        if self.runs_all_checks(engine) {
            // An apply could not show whether a hook that exists would be accepted as a new one.
            let new =
                observed.hooks.unfinished().filter(|hook| !observed.hooks.exists(hook.0.id()));
            writes.steps.splice(..0, new.map(|hook| Step::Create(hook.0.clone())));
        }
        let mut dry_run =
            check::dry_run(Checker::new(engine), &writes, observed, self.runs_all_checks(engine))
                .await?;
        observed.conflicts = mem::take(&mut dry_run.conflicts);
        observed.immutable = &dry_run.immutable | &tasks::to_run_again(objects, observed, mode);
        rollouts::add_blockers(&engine.client, observed, objects, mode, now).await?;

        let request = install::deletion_request(objects, observed, input);
        let is_first = !input.is_installed && observed.adoption.is_none();
        let expendable = if is_first { input.inventory } else { &BTreeSet::new() };
        let (analysis, unlisted) =
            deletions::analyze(engine, subscription, &release.version, request, expendable).await?;
        let refused = observed.immutable.iter().filter(|id| analysis.stays(id));
        let refused: Vec<String> = refused.map(ToString::to_string).collect();
        dry_run.findings.retain(|it| !(it.is(Check::Recreate) && refused.contains(&it.object)));
        dry_run.findings.splice(..0, unlisted);
        observed.claim_owners.retain(|id| !analysis.stays(id));
        observed.deletions = analysis;
        Ok(dry_run)
    }

    fn input<'a>(&'a self, inventory: &'a BTreeSet<ObjectId>) -> PlanInput<'a> {
        PlanInput {
            package: self.subscription.package(),
            release: self.release,
            mode: self.mode,
            is_installed: self.status.installed.is_some(),
            awaits_ca_bundles: self.subscription.spec.requires_ca_bundles()
                && !self.subscription.is_deleting(),
            inventory,
            detached: &self.status.detached,
        }
    }

    /// The namespaces that an instance of the operator runs in.
    fn namespaces(&self) -> BTreeSet<String> {
        let tenants = self.subscription.spec.active_tenants(self.status);
        if tenants.is_empty() { [self.release.namespace.clone()].into() } else { tenants }
    }

    /// If someone else's object turns out to have a generated name, this renders again without that.
    async fn render_and_read(
        &self,
        engine: &Engine,
        bundle: &Bundle,
        others: &[Arc<Subscription>],
    ) -> Result<(Visible, Observed), Error> {
        let Self { subscription, status, .. } = *self;
        let (client, package) = (&engine.client, subscription.package());
        let has_jobs = bundle.chart.iter().flat_map(|it| &it.hooks).any(Hook::is_awaited);
        let follows_hook = self.mode == Mode::Resume
            && has_jobs
            && subscription.spec.hooks != Some(HookPolicy::Skip);
        let history = if subscription.spec.is_adopting(status) {
            None
        } else {
            Some(History { contested: &status.contested, follows_hook })
        };
        let mut foreign = BTreeSet::new();
        loop {
            let names = Names { package, own: &status.inventory, others, foreign: &foreign };
            let visible = self.render(engine, bundle, names).await?;
            let Visible { desired: Desired { objects, .. }, inventory, .. } = &visible;
            let mut observed = live::read(client, package, objects, inventory, history).await?;
            observed.postponed.clone_from(self.postponed_repairs);

            rollout::accept_idle_workloads(&mut observed.rollouts);
            observed.owned = owned::among(engine, subscription, &observed.live, objects).await?;

            let unowned = observed.live.keys().filter(|id| !observed.owned.contains(id));
            let clashes = names.clashes(bundle, unowned);
            if clashes.is_empty() || subscription.spec.is_adopting(status) {
                return Ok((visible, observed));
            }
            foreign.extend(clashes);
        }
    }

    /// Leaves out what has passed to another package, and what would only hinder another's uninstall.
    fn leave_to_others(&self, desired: &mut Desired, observed: &Observed, handover: Handover<'_>) {
        // A new release that wants a CRD back is in conflict with its present owner.
        if self.mode != Mode::Start || self.status.installed.as_ref() == Some(self.release) {
            desired.objects.retain(|object| !handover.has_passed(object.id()));
        }
        let withdrawn = desired.objects.extract_if(.., |object| {
            let is_withdrawn =
                |it: &Arc<_>| needs::is_withdrawn(object.id(), self.subscription, it);
            !observed.live.contains_key(object.id()) && handover.others.iter().any(is_withdrawn)
        });
        desired.skipped.extend(withdrawn.map(|object| object.id().clone()));
    }

    async fn render(
        &self,
        engine: &Engine,
        bundle: &Bundle,
        names: Names<'_>,
    ) -> Result<Visible, Error> {
        let Self { subscription, status, release, now, .. } = *self;
        let client = &engine.client;
        let reads_secrets = !engine.check_mode.is_preview()
            || rbac::is_allowed(client, "list", "", kinds::SECRET.plural, None).await?;
        let certificates = if reads_secrets {
            desired::certificates(engine, bundle, &self.namespaces(), names, now).await?
        } else {
            BTreeMap::new()
        };
        let tenants = subscription.spec.active_tenants(status);
        let mut desired =
            desired::render(engine, subscription, bundle, release, &tenants, &certificates, names)
                .await?;

        let is_visible = |id: &ObjectId| reads_secrets || !id.is(kinds::SECRET);
        let hidden = desired.objects.extract_if(.., |object| !is_visible(object.id()));
        let unchecked = |secret: Object| {
            Check::DryRun.unchecked(secret.id(), "you are not allowed to read Secrets")
        };
        let findings = hidden.map(unchecked).collect();
        let inventory = status.inventory.iter().filter(|id| is_visible(id)).cloned().collect();
        Ok(Visible { desired, inventory, findings })
    }

    fn unused_ignore_rules(&self, bundle: &Bundle, objects: &[Object]) -> Vec<Finding> {
        let rules = &self.subscription.spec.ignore_differences;
        if rules.is_empty() {
            return Vec::new();
        }
        let hooks = [Operation::Install, Operation::Upgrade]
            .map(|operation| render::hooks(bundle, operation, &self.release.namespace));
        let all: Vec<&Object> = objects.iter().chain(hooks.iter().flatten()).collect();
        ignored::unused(&all, rules)
    }

    fn check_dependents(
        &self,
        objects: &[Object],
        observed: &Observed,
        others: &[Arc<Subscription>],
    ) -> Vec<Finding> {
        if self.mode != Mode::Start {
            return Vec::new();
        }
        let check = |new: &Crd| {
            let live = Crd::read(observed.crds.get(&new.id())?);
            dependents::check_served(self.subscription, others, &live, new)
        };
        Crd::among(objects).iter().filter_map(check).collect()
    }

    async fn check_permissions(
        &self,
        engine: &Engine,
        bundle: &Bundle,
        after: &[Object],
        observed: &Observed,
    ) -> Result<Vec<Finding>, Error> {
        let live_roles;
        let before = if let Some(earlier) = self.earlier {
            earlier
        } else {
            let adopted = observed.adoption.iter().flat_map(Adoption::objects);
            let ids = adopted.chain(&self.status.inventory).filter(|id| is_rbac(id));
            live_roles = objects::restorable(&engine.client, &ids.cloned().collect()).await?;
            &live_roles
        };
        let installed = self.status.installed.as_ref();
        let is_upgrade = self.mode == Mode::Start
            && installed.is_some_and(|from| from.version < self.release.version);
        let (namespaces, crds) = (self.namespaces(), bundle.crds());
        let namespaces = namespaces.iter().map(String::as_str);
        let operator =
            OperatorIdentity::new(self.subscription.package(), namespaces, &crds, is_upgrade);
        Ok(check::permissions(&engine.client, before, after, &operator).await?)
    }
}

fn block(plan: &Plan, release: &Release) -> Option<Block> {
    let first = plan.blocks().next()?;
    let more = match plan.blocks().count() - 1 {
        0 => String::new(),
        more => format!(" (and {})", text::count(more, "more finding")),
    };
    Some(Block {
        cause: Reason::Blocked
            .with_message(format!("{} is blocked: {first}{more}", release.version)),
        resource: plan.blocks().flat_map(|finding| &finding.resources).next().cloned(),
        api_error: None,
    })
}
