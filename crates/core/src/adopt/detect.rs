//! Recognising which version of an operator runs, and where, from its workloads.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use oplift_api::{
    ObjectId, Reason, Release, SubscriptionSpec,
    conditions::StatusMessage,
    json::{self, items, strings, text},
    text::some_of,
    version::{self, Version},
};
use oplift_format::{catalog::BundleEntry, object::Object};
use serde_json::Value;

use crate::{
    installer::Manager,
    installer_labels::{CONDITION_VARIABLE, TARGET_NAMESPACES},
};

/// The little of a workload that tells what it runs.
#[derive(Debug, Clone)]
pub struct Workload {
    pub id: ObjectId,
    pub manager: Option<Manager>,
    /// The bundle that OLM says it is from.
    pub bundle: Option<String>,
    /// The namespaces that OLM has told it to serve; none for all.
    pub watched: Vec<String>,
    labelled: Option<Version>,
    images: BTreeSet<Image>,
    /// Its containers' commands, arguments and variables.
    settings: BTreeSet<String>,
}

/// An image without its registry and path, which a mirror changes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Image {
    name: String,
    /// The tag, the digest or both, with their separators.
    edition: String,
}

/// The grounds for taking a workload to be of a release, from the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// It is the same operator, and something says that it is another version.
    Contradicted,
    /// Nothing says which version it is.
    Unstated,
    Version,
    Images,
    Declared,
}

/// How well a release fits what runs. Several may have the same images, and then the rest decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Match {
    pub confidence: Confidence,
    pub is_named: bool,
    /// How many settings only one of the two has.
    distance: Reverse<usize>,
}

/// An operator that was found running.
#[derive(Debug, Clone)]
pub struct DetectedInstall {
    pub release: Release,
    /// One workload from each namespace that it runs in.
    pub instances: BTreeMap<String, Workload>,
}

impl Workload {
    pub fn from_object(object: &Object) -> Self {
        let (metadata, template) = (&object.body()["metadata"], &object.body()["spec"]["template"]);
        let manager = Manager::from_metadata(&json::metadata(object.body()));
        let watched = text(&template["metadata"]["annotations"][TARGET_NAMESPACES]).split(',');
        let containers = items(&template["spec"]["containers"]);
        Self {
            id: object.id().clone(),
            bundle: match &manager {
                Some(Manager::OlmV0 { csv, .. }) => Some(csv.clone()),
                _ => None,
            },
            manager,
            watched: watched.filter(|name| !name.is_empty()).map(Into::into).collect(),
            labelled: version::parse_tolerant(text(
                &metadata["labels"]["app.kubernetes.io/version"],
            ))
            .ok(),
            images: containers.iter().map(Image::parse).collect(),
            settings: containers.iter().flat_map(settings).collect(),
        }
    }

    /// Whether anything about it names this bundle, which can be told without pulling that.
    pub fn hints_at(&self, listing: &BundleEntry) -> bool {
        self.bundle.as_ref() == Some(&listing.name)
            || self.is_tagged(&listing.version)
            || self.labelled.as_ref() == Some(&listing.version)
    }

    /// Whether it runs the operator's own image, and not merely the same sidecar.
    pub fn runs_image_of(&self, shipped: &Self, version: &Version) -> bool {
        let mut own = shipped
            .images
            .iter()
            .filter(|image| shipped.images.len() == 1 || image.version().as_ref() == Some(version));
        own.any(|own| self.images.iter().any(|image| image.name == own.name))
    }

    /// `None` if it is only a namesake: many operators are called `controller-manager`.
    fn confidence(&self, shipped: &Self, listing: &BundleEntry, home: &str) -> Option<Confidence> {
        let counterpart = |image: &&Image| shipped.images.iter().any(|own| own.name == image.name);
        let shared: Vec<&Image> = self.images.iter().filter(counterpart).collect();
        let is_other_tag =
            |image: &&Image| image.version().is_some() && !shipped.images.contains(image);
        Some(if self.bundle.as_ref() == Some(&listing.name) {
            Confidence::Declared
        } else if shared.len() < shipped.images.len() && self.id.namespace.as_deref() != Some(home)
        {
            return None;
        } else if shipped.images.is_subset(&self.images) {
            Confidence::Images
        } else if self.is_tagged(&listing.version) {
            Confidence::Version
        } else if self.bundle.is_some() || shared.iter().any(is_other_tag) {
            Confidence::Contradicted
        } else {
            match &self.labelled {
                Some(version) if *version == listing.version => Confidence::Version,
                Some(_) => Confidence::Contradicted,
                None => Confidence::Unstated,
            }
        })
    }

    fn is_tagged(&self, version: &Version) -> bool {
        self.images.iter().any(|image| image.version().as_ref() == Some(version))
    }
}

fn settings(container: &Value) -> impl Iterator<Item = String> {
    let words = strings(&container["command"]).chain(strings(&container["args"])).map(String::from);
    let variables =
        items(&container["env"]).iter().filter(|variable| variable["name"] != CONDITION_VARIABLE);
    words.chain(
        variables.map(|variable| format!("{}={}", variable["name"], text(&variable["value"]))),
    )
}

impl Image {
    fn parse(container: &Value) -> Self {
        let last = text(&container["image"]).rsplit('/').next().unwrap_or_default();
        let (name, edition) = last.split_at(last.find([':', '@']).unwrap_or(last.len()));
        Self { name: name.into(), edition: edition.into() }
    }

    fn version(&self) -> Option<Version> {
        let tag = self.edition.strip_prefix(':')?.split('@').next()?;
        version::parse_tolerant(tag).ok().filter(|_| tag.contains('.'))
    }
}

/// Holds a bundle's workloads against the cluster's. The worst fit counts, since all
/// instances of an operator must be at one version.
pub fn recognise(
    shipped: &[Workload],
    listing: &BundleEntry,
    release: Release,
    live: &[Workload],
) -> Option<(Match, DetectedInstall)> {
    let (mut fits, mut instances) = (Vec::new(), BTreeMap::new());
    for own in shipped {
        for workload in live
            .iter()
            .filter(|live| (&live.id.kind, &live.id.name) == (&own.id.kind, &own.id.name))
        {
            if let Some(confidence) = workload.confidence(own, listing, &release.namespace) {
                let distance =
                    Reverse(workload.settings.symmetric_difference(&own.settings).count());
                fits.push(Match { confidence, is_named: workload.hints_at(listing), distance });
                instances
                    .entry(workload.id.namespace.clone().unwrap_or_default())
                    .or_insert_with(|| workload.clone());
            }
        }
    }
    let namespace = instances.keys().next()?.clone();
    Some((
        fits.into_iter().min()?,
        DetectedInstall { release: Release { namespace, ..release }, instances },
    ))
}

impl DetectedInstall {
    /// Whether it is certain that this release runs, and not one whose bundle cannot be read.
    /// Releases may share their images, so the workloads or a pin must also name this one.
    pub fn rules_out(&self, unread: &BundleEntry, fit: Match, is_pinned: bool) -> bool {
        let is_other_named = self.instances.values().any(|workload| workload.hints_at(unread));
        match fit.confidence {
            Confidence::Declared => true,
            Confidence::Images => (fit.is_named || is_pinned) && !is_other_named,
            Confidence::Version | Confidence::Unstated | Confidence::Contradicted => false,
        }
    }

    /// Refuses a spec that would leave an instance behind, and start another elsewhere.
    pub fn check_place(&self, spec: &SubscriptionSpec) -> Result<(), StatusMessage> {
        let found = some_of(self.instances.keys());
        let way_out = match (&spec.namespace, &spec.tenants[..]) {
            (_, []) if self.instances.len() > 1 => {
                format!("create the Subscription with spec.tenants: [{found}]")
            }
            (Some(wanted), []) if !self.instances.contains_key(wanted) => {
                "create the Subscription with that namespace".into()
            }
            (_, tenants @ [_, ..]) if self.instances.keys().any(|name| !tenants.contains(name)) => {
                "list each in spec.tenants".into()
            }
            _ => return Ok(()),
        };
        Err(Reason::Conflict.with_message(format!(
            "{} runs in {found}; to adopt it, {way_out}",
            self.release.bundle
        )))
    }

    pub fn unknown_version(&self, package: &str) -> StatusMessage {
        let describe = |workload: &Workload| {
            let images =
                workload.images.iter().map(|image| format!("{}{}", image.name, image.edition));
            format!(
                "{} ({})",
                workload.id,
                workload.bundle.clone().unwrap_or_else(|| some_of(images))
            )
        };
        Reason::UnknownVersion.with_message(format!(
            "no one version of {package} in Catalog {} is that of {}. Publish that version's bundle, or have the old manager upgrade to one that is there; if the image names no version, state it as an exact spec.version",
            self.release.catalog,
            some_of(self.instances.values().map(describe))
        ))
    }
}
