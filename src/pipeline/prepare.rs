//! From a release to a checked plan.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use oplift_api::{
    Check, Dependencies, Finding, Gvk, ObjectId, Reason, Release, Subscription, SubscriptionStatus,
    conditions::StatusMessage, kinds, text, version,
};
use oplift_core::{
    adopt::Adoption,
    certificate::{self, Certificate},
    checks::{self, rbac::OperatorIdentity},
    diff::FieldChange,
    plan::{
        self, Plan,
        install::{Mode, PlanInput},
    },
    render::{self, RenderInput},
    seen::SeenVersions,
};
use oplift_format::{
    bundle::{self, Bundle},
    object::{Crd, Object},
    reference::Reference,
};

use super::{Error, Pipeline};
use crate::cluster::Scrutiny;

#[derive(Debug, Clone, Default)]
pub struct Prepared {
    pub plan: Plan,
    /// Optional objects that are left out, as the cluster lacks their API.
    pub skipped: Vec<ObjectId>,
    pub contract: Dependencies,
    pub objects: Vec<Object>,
    /// In a preview, what the server would change in the live objects.
    pub changes: BTreeMap<ObjectId, Vec<FieldChange>>,
    /// What the plan takes over from another manager.
    pub adoption: Adoption,
    /// The live objects that the plan rests on.
    pub stamps: SeenVersions,
}

impl Prepared {
    /// Why the plan must not run, if it must not.
    pub fn block(&self, release: &Release) -> Option<StatusMessage> {
        let mut blocks = self.plan.blocks();
        let first = blocks.next()?;
        let more = match blocks.count() {
            0 => String::new(),
            more => format!(" (and {})", text::count(more, "more finding")),
        };
        Some(Reason::Blocked.with_message(format!("{} is blocked: {first}{more}", release.version)))
    }
}

impl Pipeline {
    /// What is left to do for the cluster to match a release, with every check that is due.
    /// `earlier` stands in for the live objects when a hop is foreseen after another.
    pub async fn prepare(
        &self,
        subscription: &Subscription,
        status: &SubscriptionStatus,
        release: &Release,
        mode: Mode,
        earlier: Option<&[Object]>,
    ) -> Result<Prepared, Error> {
        let (package, is_preview) = (subscription.package(), self.scrutiny != Scrutiny::Acting);
        let bundle = self.bundle(release).await?;
        if mode == Mode::Start {
            self.admit(&bundle).await?;
        }
        let sees_secrets =
            !is_preview || self.cluster.may("list", "", kinds::SECRET.plural, None).await?;
        let is_visible = |id: &ObjectId| sees_secrets || !id.is(kinds::SECRET);
        let tenants = subscription.spec.active_tenants(status);
        let homes =
            if tenants.is_empty() { [release.namespace.clone()].into() } else { tenants.clone() };
        let mut certificates = BTreeMap::new();
        for home in homes.iter().filter(|_| sees_secrets) {
            certificates.extend(self.certificates(&bundle, home).await?);
        }
        let (mut objects, skipped) =
            self.desired(subscription, &bundle, release, &tenants, &certificates).await?;
        let unseen = objects.extract_if(.., |object| !is_visible(object.id()));
        let mut findings: Vec<Finding> = unseen
            .map(|secret| {
                Check::DryRun.unchecked(secret.id(), "you lack the right to read Secrets")
            })
            .collect();
        let inventory = status.inventory.iter().filter(|id| is_visible(id)).cloned().collect();
        let input = PlanInput {
            package,
            release,
            mode,
            is_installed: status.installed.is_some(),
            inventory: &inventory,
        };
        let mut observed = self.cluster.observe(package, &objects, &inventory).await?;
        if subscription.spec.is_adopting(status) && earlier.is_none() {
            findings.extend(self.survey(&bundle, &objects, &mut observed, input).await?);
        } else if subscription.spec.is_adopting(status) {
            // The hop before this one has taken everything over.
            observed.adoption = Some(Adoption::default());
        }
        if mode == Mode::Start || is_preview {
            let inherited = observed.adoption.iter().flat_map(Adoption::objects);
            let held: BTreeSet<ObjectId> = inherited.chain(&status.inventory).cloned().collect();
            let before = match earlier {
                Some(objects) => Cow::Borrowed(objects),
                None => self.live_rbac(&held).await?.into(),
            };
            let crds = bundle.crds();
            let is_upgrade = mode == Mode::Start
                && status.installed.as_ref().is_some_and(|from| from.version < release.version);
            let holder =
                OperatorIdentity::new(package, homes.iter().map(String::as_str), &crds, is_upgrade);
            findings.extend(self.examine_rights(&before, &objects, &holder).await?);
        }

        let mut plan = plan::install::plan(objects.clone(), &observed, input)?;
        let mut checked =
            self.cluster.check(&plan, &observed, &self.namespace, self.scrutiny).await?;
        if !checked.immutable.is_empty() {
            observed.immutable = checked.immutable;
            plan = plan::install::plan(objects.clone(), &observed, input)?;
        }
        if plan.writes_crd_now() || is_preview {
            findings.extend(self.examine_crds(&plan, &observed.crds).await?);
        }
        findings.extend(checked.findings.into_iter().chain(plan.findings));
        findings.extend(omissions(&bundle, &skipped));
        plan.findings =
            checks::finalize(findings, &release.version, &subscription.spec.upgrade().accept);
        let adoption = observed.adoption.unwrap_or_default();
        // A dry run cannot show what goes once the old manager's fields are oplift's.
        checked
            .changes
            .extend(adoption.inherited.iter().map(|(id, old)| (id.clone(), old.differences())));
        Ok(Prepared {
            adoption,
            plan,
            skipped,
            contract: bundle.dependencies(),
            objects,
            changes: checked.changes,
            stamps: SeenVersions::from_live(&observed.live),
        })
    }

    /// The release's objects as this cluster can have them, and the optional ones that it cannot.
    async fn desired(
        &self,
        subscription: &Subscription,
        bundle: &Bundle,
        release: &Release,
        tenants: &BTreeSet<String>,
        certificates: &BTreeMap<ObjectId, Certificate>,
    ) -> Result<(Vec<Object>, Vec<ObjectId>), Error> {
        let setting =
            RenderInput { spec: &subscription.spec, namespace: &release.namespace, certificates };
        let objects = if tenants.is_empty() {
            render::render(bundle, setting)
        } else {
            render::render_for_each(bundle, setting, tenants)
        };
        let objects = objects.map_err(|error| Reason::InvalidSpec.with_message(error))?;
        let (mut objects, skipped) = self.fit_to_cluster(objects, release).await?;
        render::images::redirect(bundle, &release.mirrors, &mut objects);
        for object in &mut objects {
            render::add_labels(object, subscription.name(), subscription.package(), release);
        }
        Ok((objects, skipped))
    }

    pub(super) async fn bundle(&self, release: &Release) -> Result<Arc<Bundle>, Error> {
        let repository: Reference = release
            .repository
            .parse()
            .map_err(|error| Reason::InvalidContent.with_message(error))?;
        self.library
            .bundle(self.library.catalog(&release.catalog), &repository, &release.digest)
            .await
    }

    /// Refuses a bundle that cannot run anywhere, or not on this cluster.
    async fn admit(&self, bundle: &Bundle) -> Result<(), Error> {
        let name = &bundle.name;
        if let Some(obstacle) = bundle::obstacles(bundle).first() {
            return Err(Reason::InvalidContent
                .with_message(format!("bundle {name}: {obstacle}"))
                .into());
        }
        if let Some(csv) = &bundle.csv {
            let platform =
                self.cluster.platform(csv.spec.native_apis.iter().cloned().collect()).await?;
            let minimum = version::parse_tolerant(&csv.spec.min_kube_version).ok();
            if let Some(incompatibility) =
                platform.incompatibility(minimum.as_ref(), &csv.spec.native_apis)
            {
                return Err(Reason::Blocked
                    .with_message(format!("{name} {incompatibility}"))
                    .into());
            }
        }
        Ok(())
    }

    async fn certificates(
        &self,
        bundle: &Bundle,
        namespace: &str,
    ) -> Result<BTreeMap<ObjectId, Certificate>, Error> {
        let mut certificates = BTreeMap::new();
        for endpoint in
            bundle.csv.as_ref().map(|csv| render::endpoints(csv, namespace)).unwrap_or_default()
        {
            let live = self.cluster.body(&endpoint.secret).await?.unwrap_or_default();
            let current = certificate::current(
                &live,
                &endpoint.dns_names(),
                self.certificate_lifetime,
                Timestamp::now(),
            );
            certificates.insert(
                endpoint.secret.clone(),
                current.map_err(|error| Reason::InvalidContent.with_message(error))?,
            );
        }
        Ok(certificates)
    }

    /// Gives each object the scope that its API has here, and sets aside those that have none.
    async fn fit_to_cluster(
        &self,
        objects: Vec<Object>,
        release: &Release,
    ) -> Result<(Vec<Object>, Vec<ObjectId>), Error> {
        let crds = Crd::among(&objects);
        let (mut fitted, mut skipped, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for mut object in objects {
            let id = object.id().clone();
            if crds.iter().any(|crd| crd.defines(&id)) {
                fitted.push(object);
            } else if let Some(collection) =
                self.cluster.collection(&id.api_version, &id.kind).await?
            {
                render::set_scope(&mut object, collection.namespaced, &release.namespace);
                fitted.push(object);
            } else if kinds::is_optional(id.group()) || id.is(kinds::OPERATOR_CONDITION) {
                skipped.push(id);
            } else {
                missing.push(Gvk::from_id(&id));
            }
        }
        missing.dedup();
        if missing.is_empty() {
            return Ok((fitted, skipped));
        }
        let message = format!(
            "{} has objects of {}, which this cluster does not serve; install that API first",
            release.bundle,
            text::some_of(missing)
        );
        Err(Reason::Blocked.with_message(message).into())
    }
}

/// What the bundle has and the plan leaves out.
fn omissions(bundle: &Bundle, skipped: &[ObjectId]) -> Vec<Finding> {
    let absent = skipped.iter().map(|id| {
        Check::Skipped.warn(id, "the cluster lacks its API; it is applied once that appears")
    });
    let ignored =
        bundle.ignored.iter().map(|problem| Check::Ignored.warn(&problem.place, &problem.message));
    let samples =
        bundle.objects().map(Object::id).filter(|id| bundle.is_stray_sample(id)).map(|id| {
            Check::Ignored.warn(
                id,
                format!("it is a sample of {}, which OLM does not create either", id.api_version),
            )
        });
    absent.chain(ignored).chain(samples).collect()
}
