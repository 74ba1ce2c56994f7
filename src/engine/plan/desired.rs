//! A release's objects, rendered for one Subscription and fitted to what the cluster serves.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use oplift_api::{
    Check, Finding, Gvk, ObjectId, Reason, Release, Subscription, kinds, text, version,
};
use oplift_core::{
    certificate::{self, Certificate},
    dependency::implied,
    other_writers::ignored,
    plan::Plan,
    render::{self, Names, RenderInput},
};
use oplift_format::{
    bundle::{self, Bundle},
    object::{Crd, Object},
};

use crate::{
    client::Client,
    engine::{Engine, error::Error, read::objects},
};

pub struct Desired {
    pub objects: Vec<Object>,
    /// Optional objects whose API the cluster lacks.
    pub skipped: Vec<ObjectId>,
}

/// Refuses a bundle that cannot run anywhere, or not on this cluster.
pub async fn check_installable(client: &Client, bundle: &Bundle) -> Result<(), Error> {
    let name = &bundle.name;
    if let Some(problem) = bundle::install_errors(bundle).first() {
        let message = format!("bundle {name}: {problem}");
        return Err(Reason::InvalidContent.with_message(message).into());
    }
    let Some(csv) = &bundle.csv else { return Ok(()) };
    let apis = &csv.spec.native_apis;
    let platform = client.discovery().platform(apis.iter().cloned().collect()).await?;
    let minimum = version::parse_tolerant(&csv.spec.min_kube_version).ok();
    match platform.incompatibility(minimum.as_ref(), apis) {
        Some(cause) => Err(Reason::Blocked.with_message(format!("{name} {cause}")).into()),
        None => Ok(()),
    }
}

/// The serving certificates of the instances in these namespaces, issued or renewed where due.
pub async fn certificates(
    engine: &Engine,
    bundle: &Bundle,
    namespaces: &BTreeSet<String>,
    names: Names<'_>,
    now: Timestamp,
) -> Result<BTreeMap<ObjectId, Certificate>, Error> {
    let mut certificates = BTreeMap::new();
    let Some(csv) = &bundle.csv else { return Ok(certificates) };
    for namespace in namespaces {
        for endpoint in render::endpoints(csv, namespace, names) {
            let live = objects::body(&engine.client, &endpoint.secret).await?.unwrap_or_default();
            let current = certificate::current(
                &live,
                &endpoint.dns_names(),
                engine.certificate_lifetime,
                now,
            )
            .map_err(|error| Reason::InvalidContent.with_message(error))?;
            certificates.insert(endpoint.secret.clone(), current);
        }
    }
    Ok(certificates)
}

pub async fn render(
    engine: &Engine,
    subscription: &Subscription,
    bundle: &Bundle,
    release: &Release,
    tenants: &BTreeSet<String>,
    certificates: &BTreeMap<ObjectId, Certificate>,
    names: Names<'_>,
) -> Result<Desired, Error> {
    let input = RenderInput {
        spec: &subscription.spec,
        namespace: &release.namespace,
        certificates,
        names,
    };
    let objects = if tenants.is_empty() {
        render::render(bundle, input)
    } else {
        render::render_for_each(bundle, input, tenants)
    };
    let mut objects = objects.map_err(|error| Reason::InvalidSpec.with_message(error))?;
    names.assign(bundle, &mut objects);
    let mut catalogs = Vec::new();
    if names.others.iter().any(|it| implied::is_awaited_externally(subscription, it)) {
        catalogs = engine.catalogs.views(&engine.catalogs.list_for(subscription).await?);
    }
    let is_deferred = |id: &ObjectId| {
        names.others.iter().any(|it| implied::is_deferred(id, subscription, it, &catalogs))
    };
    let mut desired = fit_to_cluster(&engine.client, objects, release, is_deferred).await?;
    finish(&mut desired.objects, subscription, bundle, release)?;
    Ok(desired)
}

/// Points objects at the release's mirrors, and gives them oplift's labels and annotations.
pub fn finish(
    objects: &mut [Object],
    subscription: &Subscription,
    bundle: &Bundle,
    release: &Release,
) -> Result<(), Error> {
    render::images::redirect(bundle, &release.mirrors, objects);
    ignored::annotate(objects, &subscription.spec.ignore_differences)
        .map_err(|error| Reason::InvalidSpec.with_message(error))?;
    for object in objects {
        render::add_labels(object, subscription.name(), subscription.package(), release);
        oplift_core::plan::tasks::note_generation(object, subscription.metadata.generation);
    }
    Ok(())
}

/// Warnings for what the bundle has and the plan leaves out.
pub fn omissions(bundle: &Bundle, skipped: &[ObjectId]) -> Vec<Finding> {
    let absent = skipped.iter().map(|id| {
        Check::Skipped.warn(id, "the cluster lacks its API; it is applied once that appears")
    });
    let ignored =
        bundle.ignored.iter().map(|file| Check::Ignored.warn(&file.location, &file.message));
    let samples = bundle.objects().map(Object::id).filter(|id| bundle.is_stray_sample(id));
    let samples = samples.map(|id| {
        let api = &id.api_version;
        Check::Ignored
            .warn(id, format!("it is a sample of {api}, which OLM does not create either"))
    });
    absent.chain(ignored).chain(samples).collect()
}

pub fn ignored_settings(subscription: &Subscription, objects: &[Object]) -> Vec<Finding> {
    let config = subscription.spec.config.iter();
    config.flat_map(|config| render::settings_without_effect(config, objects)).collect()
}

/// An uninstall goes on whatever the spec says.
pub fn check_patches(
    subscription: &Subscription,
    objects: &[Object],
    plan: &Plan,
) -> Result<(), Error> {
    let config = match &subscription.spec.config {
        Some(config) if !subscription.is_deleting() => config,
        _ => return Ok(()),
    };
    render::check_patches_applied(config, objects, &plan.inventory)
        .map_err(|error| Reason::InvalidSpec.with_message(error).into())
}

/// Gives each object the scope that its API has here, and sets aside those that have no API.
async fn fit_to_cluster(
    client: &Client,
    objects: Vec<Object>,
    release: &Release,
    is_deferred: impl Fn(&ObjectId) -> bool,
) -> Result<Desired, Error> {
    let crds = Crd::among(&objects);
    let mut desired = Desired { objects: Vec::new(), skipped: Vec::new() };
    let mut missing = Vec::new();
    for mut object in objects {
        let id = object.id().clone();
        if crds.iter().any(|crd| crd.defines(&id)) {
            desired.objects.push(object);
        } else if let Some(kind) = client.discovery().kind_of(&id).await? {
            render::set_scope(&mut object, kind.namespaced, &release.namespace);
            desired.objects.push(object);
        } else if kinds::is_optional(id.group())
            || id.is(kinds::OPERATOR_CONDITION)
            || is_deferred(&id)
        {
            desired.skipped.push(id);
        } else {
            missing.push(Gvk::from_id(&id));
        }
    }
    missing.dedup();
    if missing.is_empty() {
        return Ok(desired);
    }
    let message = format!(
        "{} has objects of {}, which this cluster does not serve; install that API first. If the Subscription that would serve it waits for this one, add its package to spec.dependencies.externalPackages",
        release.bundle,
        text::some_of(missing)
    );
    Err(Reason::Blocked.with_message(message).into())
}
