//! Detects from the workloads which version of an operator runs, and in which namespaces.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use oplift_api::{
    ObjectId, Release, SubscriptionSpec,
    json::{self, items, strings, text},
    text::some_of,
    version::{self, Version},
};
use oplift_format::{catalog::BundleEntry, object::Object};
use serde_json::Value;

use super::error::AdoptionError;
use crate::{
    installer::Manager,
    installer_labels::{CONDITION_VARIABLE, TARGET_NAMESPACES},
};

/// The parts of a workload that identify what it runs.
#[derive(Debug, Clone)]
pub struct Workload {
    pub id: ObjectId,
    pub manager: Option<Manager>,
    /// The bundle that OLM says it is from.
    pub bundle: Option<String>,
    /// The namespaces that OLM has told it to serve; none for all.
    pub watched: Vec<String>,
    /// The Helm release that its pods' labels name.
    pub release_name: Option<String>,
    chart_label: String,
    version_label: Option<Version>,
    images: BTreeSet<ImageName>,
    /// Its containers' commands, arguments and variables.
    settings: BTreeSet<String>,
}

/// An image without its registry and path, which a mirror changes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ImageName {
    name: String,
    /// The tag, the digest or both, with their separators.
    tag_and_digest: String,
}

/// The evidence that a workload belongs to a release, from weakest to strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// The same operator, but its image tag or labels name another version.
    Contradicted,
    /// Nothing names a version.
    Unstated,
    Version,
    Images,
    Declared,
}

/// How well a release matches a workload. If several releases have the same images, the later
/// fields break the tie.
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
        let metadata = &object.body()["metadata"];
        let template = &object.body()["spec"]["template"];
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
            release_name: ["app.kubernetes.io/instance", "release"]
                .iter()
                .find_map(|key| template["metadata"]["labels"][key].as_str().map(Into::into)),
            chart_label: ["helm.sh/chart", "chart"]
                .iter()
                .find_map(|key| metadata["labels"][key].as_str().map(Into::into))
                .unwrap_or_default(),
            version_label: version::parse_tolerant(text(
                &metadata["labels"]["app.kubernetes.io/version"],
            ))
            .ok(),
            images: containers.iter().map(ImageName::parse).collect(),
            settings: containers.iter().flat_map(settings).collect(),
        }
    }

    /// The version of this chart that its labels name, as most charts write them.
    pub fn chart_version(&self, chart: &str) -> Option<Version> {
        let version = self.chart_label.strip_prefix(chart)?.strip_prefix('-')?;
        version::parse_tolerant(&version.replace('_', "+")).ok()
    }

    /// Whether the workload's labels or image tags name this bundle. This needs no pull of the
    /// bundle.
    pub fn hints_at(&self, entry: &BundleEntry) -> bool {
        self.bundle.as_ref() == Some(&entry.name)
            || self.is_tagged(&entry.version)
            || self.version_label.as_ref() == Some(&entry.version)
    }

    /// Whether it runs the operator's own image, and not merely the same sidecar.
    pub fn runs_image_of(&self, shipped: &Self, version: &Version) -> bool {
        let mut own = shipped
            .images
            .iter()
            .filter(|image| shipped.images.len() == 1 || image.version().as_ref() == Some(version));
        own.any(|own| self.images.iter().any(|image| image.name == own.name))
    }

    /// `None` if only the name matches: many operators are called `controller-manager`.
    fn confidence(&self, shipped: &Self, entry: &BundleEntry, home: &str) -> Option<Confidence> {
        let counterpart =
            |image: &&ImageName| shipped.images.iter().any(|own| own.name == image.name);
        let shared: Vec<&ImageName> = self.images.iter().filter(counterpart).collect();
        let is_other_tag =
            |image: &&ImageName| image.version().is_some() && !shipped.images.contains(image);
        Some(if self.bundle.as_ref() == Some(&entry.name) {
            Confidence::Declared
        } else if shared.len() < shipped.images.len() && self.id.namespace.as_deref() != Some(home)
        {
            return None;
        } else if shipped.images.is_subset(&self.images) {
            Confidence::Images
        } else if self.is_tagged(&entry.version) {
            Confidence::Version
        } else if self.bundle.is_some() || shared.iter().any(is_other_tag) {
            Confidence::Contradicted
        } else {
            match &self.version_label {
                Some(version) if *version == entry.version => Confidence::Version,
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

impl ImageName {
    fn parse(container: &Value) -> Self {
        let last = text(&container["image"]).rsplit('/').next().unwrap_or_default();
        let (name, tag_and_digest) = last.split_at(last.find([':', '@']).unwrap_or(last.len()));
        Self { name: name.into(), tag_and_digest: tag_and_digest.into() }
    }

    fn version(&self) -> Option<Version> {
        let tag = self.tag_and_digest.strip_prefix(':')?.split('@').next()?;
        if tag.contains('.') { version::parse_tolerant(tag).ok() } else { None }
    }
}

/// Matches a bundle's workloads with the cluster's. The worst match counts, because all instances
/// of an operator must run one version.
pub fn match_release(
    shipped: &[Workload],
    entry: &BundleEntry,
    release: Release,
    live: &[Workload],
) -> Option<(Match, DetectedInstall)> {
    let mut matches = Vec::new();
    let mut instances = BTreeMap::new();
    for own in shipped {
        for workload in
            live.iter().filter(|live| live.id.kind == own.id.kind && live.id.name == own.id.name)
        {
            if let Some(confidence) = workload.confidence(own, entry, &release.namespace) {
                let distance =
                    Reverse(workload.settings.symmetric_difference(&own.settings).count());
                matches.push(Match { confidence, is_named: workload.hints_at(entry), distance });
                instances
                    .entry(workload.id.namespace.clone().unwrap_or_default())
                    .or_insert_with(|| workload.clone());
            }
        }
    }
    let namespace = instances.keys().next()?.clone();
    Some((
        matches.into_iter().min()?,
        DetectedInstall { release: Release { namespace, ..release }, instances },
    ))
}

impl DetectedInstall {
    /// Whether it is certain that this release runs, and not one whose bundle cannot be read.
    /// Releases may share their images, so the workloads or a pin must also name this one.
    pub fn rules_out(&self, unread: &BundleEntry, best_match: Match, is_pinned: bool) -> bool {
        let is_other_named = self.instances.values().any(|workload| workload.hints_at(unread));
        match best_match.confidence {
            Confidence::Declared => true,
            Confidence::Images => (best_match.is_named || is_pinned) && !is_other_named,
            Confidence::Version | Confidence::Unstated | Confidence::Contradicted => false,
        }
    }

    /// Refuses a spec that would leave a running instance unmanaged and start another elsewhere.
    pub fn check_namespaces(&self, spec: &SubscriptionSpec) -> Result<(), AdoptionError> {
        let bundle = self.release.bundle.clone();
        let namespaces: Vec<String> = self.instances.keys().cloned().collect();
        match (&spec.namespace, &spec.tenants[..]) {
            (_, []) if namespaces.len() > 1 => {
                Err(AdoptionError::TenantsRequired { bundle, namespaces })
            }
            (Some(wanted), []) if !namespaces.contains(wanted) => {
                Err(AdoptionError::NamespaceMismatch { bundle, namespaces })
            }
            (_, tenants @ [_, ..]) if namespaces.iter().any(|name| !tenants.contains(name)) => {
                Err(AdoptionError::TenantsIncomplete { bundle, namespaces })
            }
            _ => Ok(()),
        }
    }

    pub fn unknown_version(&self, package: &str) -> AdoptionError {
        let describe = |workload: &Workload| {
            let images = workload
                .images
                .iter()
                .map(|image| format!("{}{}", image.name, image.tag_and_digest));
            format!(
                "{} ({})",
                workload.id,
                workload.bundle.clone().unwrap_or_else(|| some_of(images))
            )
        };
        AdoptionError::UnknownVersion {
            package: package.into(),
            catalog: self.release.catalog.clone(),
            workloads: self.instances.values().map(describe).collect(),
        }
    }
}
