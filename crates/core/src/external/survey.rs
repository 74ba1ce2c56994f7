//! The operators of a cluster, whoever manages them, and what is wrong around them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use oplift_api::{
    Check, Class, Finding, ObjectId,
    json::{self, items, strings, text},
    kinds,
    text::some_of,
    version::{Constraint, Version},
};
use oplift_format::{
    catalog::{BundleEntry, Package},
    object::{Crd, Object},
};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::rules::Tool;
use crate::{
    adopt::gitops::Deployer, managed_fields, preview::Preview, removed_apis::NEWEST_KNOWN_MINOR,
    setup,
};

/// The most versions of one operator that are fetched to find those that fit a Kubernetes.
const MOST_CANDIDATES: usize = 16;

#[derive(Debug, Clone, Serialize)]
pub struct OperatorSummary {
    pub name: String,
    pub namespace: Option<String>,
    pub manager: ManagedBy,
    pub version: Option<Version>,
    #[serde(serialize_with = "or_unknown")]
    pub source: Option<String>,
    /// The newest version, if the source has a newer one.
    pub available: Option<Version>,
    /// The newer versions that fit the Kubernetes which was asked about, if this one does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compatible: Option<Vec<Version>>,
    #[serde(flatten)]
    pub preview: Preview,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ManagedBy {
    Oplift,
    Tool(Tool),
    Unknown,
}

impl OperatorSummary {
    pub fn new(
        name: &str,
        namespace: Option<&str>,
        manager: ManagedBy,
        version: Option<Version>,
    ) -> Self {
        Self {
            name: name.into(),
            namespace: namespace.map(Into::into),
            manager,
            version,
            source: None,
            available: None,
            compatible: None,
            preview: Preview::default(),
        }
    }

    pub fn note_unchecked(&mut self, check: Check, message: impl fmt::Display) {
        let finding = check.unchecked(self, message);
        self.preview.findings.push(finding);
    }

    /// Blocks if there are blockers, and says which versions have none.
    pub fn note_blockers(&mut self, kubernetes: &Version, blockers: &[String]) {
        if blockers.is_empty() {
            return;
        }
        let advice = match self.compatible.as_deref() {
            None => "its source is unknown, so look for a newer version yourself".into(),
            Some([]) => "no newer version that was tried fits it".into(),
            Some(versions) => format!("first upgrade it to one of: {}", some_of(versions)),
        };
        let target = format!("{}.{}", kubernetes.major, kubernetes.minor);
        let message = format!(
            "it stands in the way of Kubernetes {target}, as it {}; {advice}",
            blockers.join(", and ")
        );
        let finding = Check::Kubernetes.block(self, message).with_detail(target);
        self.preview.findings.push(finding);
    }
}

impl fmt::Display for OperatorSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

impl fmt::Display for ManagedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Oplift => f.write_str("oplift"),
            Self::Tool(tool) => write!(f, "{tool}"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

impl Serialize for ManagedBy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn or_unknown<S: Serializer>(source: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(source.as_deref().unwrap_or("unknown"))
}

/// The custom API groups that a release defines, or whose status its roles may write. A release
/// that has one is an operator.
pub fn operated_groups<'a>(objects: impl IntoIterator<Item = &'a Object>) -> BTreeSet<String> {
    let mut groups = BTreeSet::new();
    for object in objects {
        if object.class() == Class::Crd {
            groups.insert(Crd::group_in(&object.id().name).into());
        }
        let writes_status = |rule: &&Value| {
            strings(&rule["resources"]).any(|it| it == "*" || it.ends_with("/status"))
                && strings(&rule["verbs"]).any(|it| matches!(it, "*" | "patch" | "update"))
        };
        let named = items(&object.body()["rules"]).iter().filter(writes_status);
        let named = named.flat_map(|rule| strings(&rule["apiGroups"]));
        groups.extend(named.filter(|it| !kinds::is_built_in(it)).map(Into::into));
    }
    groups
}

/// An operator for each API group that no known one accounts for. Only its CRDs tell of it.
pub fn unclaimed(crds: &[Value], claimed: &BTreeSet<String>) -> Vec<OperatorSummary> {
    let is_others = |crd: &&Value| crd["metadata"]["labels"][setup::NAME_LABEL] != setup::NAME;
    let by_group: BTreeMap<&str, &Value> =
        crds.iter().filter(is_others).map(|it| (text(&it["spec"]["group"]), it)).collect();
    let is_unclaimed =
        |group: &str| !claimed.contains(group) && !format!(".{group}").ends_with(".oplift.dev");
    let operator = |(group, crd): (&str, &Value)| {
        let live = json::metadata(crd);
        let by_kubectl = managed_fields::writers(&live).any(|(it, _)| it.starts_with("kubectl"));
        let manager = match Deployer::from_metadata(&live) {
            Some(Deployer::Application) => ManagedBy::Tool(Tool::ArgoCd),
            Some(_) => ManagedBy::Tool(Tool::Flux),
            None if by_kubectl => ManagedBy::Tool(Tool::Kubectl),
            None => ManagedBy::Unknown,
        };
        OperatorSummary::new(group, None, manager, None)
    };
    by_group.into_iter().filter(|(group, _)| is_unclaimed(group)).map(operator).collect()
}

/// The version that Helm, Flux and Argo CD choose. A pre-release has to be asked for.
pub fn newest<'a>(package: &'a Package, range: Option<&Constraint>) -> Option<&'a BundleEntry> {
    let is_allowed = |it: &&BundleEntry| {
        range.map_or(it.version.pre.is_empty(), |range| range.allows(&it.version))
    };
    package.bundles.values().filter(is_allowed).max_by_key(|it| it.order())
}

/// The versions after this one, oldest first. A bundle has to be in the channel.
pub fn newer<'a>(
    package: &'a Package,
    channel: Option<&str>,
    version: &Version,
) -> Vec<&'a BundleEntry> {
    let channel = package.channels.get(channel.unwrap_or(&package.default_channel));
    let is_offered = |entry: &BundleEntry| match entry.chart {
        Some(_) => entry.version.pre.is_empty(),
        None => channel.is_some_and(|it| it.entries.iter().any(|it| it.name == entry.name)),
    };
    let all = package.bundles.values();
    let mut newer: Vec<_> =
        all.filter(|it| it.version.cmp_precedence(version).is_gt() && is_offered(it)).collect();
    newer.sort_by_key(|it| it.order());
    newer
}

/// Of many versions, the last patch of each minor version. Of many of those, the nearest and the newest.
pub fn candidates(mut newer: Vec<&BundleEntry>) -> Vec<&BundleEntry> {
    if newer.len() > MOST_CANDIDATES {
        let minor = |it: &BundleEntry| (it.version.major, it.version.minor);
        newer =
            newer.chunk_by(|a, b| minor(a) == minor(b)).filter_map(<[_]>::last).copied().collect();
    }
    if newer.len() > MOST_CANDIDATES {
        newer.drain(MOST_CANDIDATES / 2..newer.len() - MOST_CANDIDATES / 2);
    }
    newer
}

/// What limits a survey for the Kubernetes `target`, in a cluster that runs `current`.
pub fn about_target(current: Option<&Version>, target: &Version) -> Vec<Finding> {
    let subject = format!("Kubernetes {target}");
    let unknown = (target.minor > NEWEST_KNOWN_MINOR).then(|| {
        let message = format!(
            "oplift knows the APIs that were removed up to 1.{NEWEST_KNOWN_MINOR}; read the release notes for the rest"
        );
        Check::Kubernetes.unchecked(&subject, message)
    });
    let older = current.filter(|it| it.minor > target.minor).map(|Version { minor, .. }| {
        let message = format!(
            "the cluster already runs 1.{minor}, and APIs that were added since are not looked for; for its next upgrade, give --kubernetes 1.{}",
            minor.saturating_add(1)
        );
        Check::Kubernetes.warn(&subject, message).with_detail("older")
    });
    unknown.into_iter().chain(older).collect()
}

pub fn stale_storage(live: &Value) -> Option<Finding> {
    let crd = Crd::read(live);
    let stale: Vec<&String> =
        crd.stored.iter().filter(|it| Some(*it) != crd.storage.as_ref()).collect();
    let message = format!(
        "resources may still be stored in {}, so a release that drops that would fail; migrate them with `oplift upgrade-crds`",
        some_of(&stale)
    );
    (!stale.is_empty()).then(|| Check::StoredVersion.warn(&crd.id(), message))
}

/// A webhook that calls a Service.
pub struct ServiceCall {
    pub service: ObjectId,
    caller: ObjectId,
    consequence: &'static str,
}

impl ServiceCall {
    /// Those of a webhook configuration or a CRD.
    pub fn all_of(caller: &ObjectId, body: &Value) -> Vec<Self> {
        let admission =
            items(&body["webhooks"]).iter().map(|it| match text(&it["failurePolicy"]) {
                "Ignore" => (it, "the requests that it matches pass unseen"),
                _ => (it, "the requests that it matches are refused"),
            });
        let conversion =
            (&body["spec"]["conversion"]["webhook"], "its resources cannot be converted");
        let call = |(webhook, consequence): (&Value, _)| {
            let service = &webhook["clientConfig"]["service"];
            let service = ObjectId::new(
                kinds::SERVICE,
                service["namespace"].as_str(),
                service["name"].as_str()?,
            );
            Some(Self { service, caller: caller.clone(), consequence })
        };
        admission.chain([conversion]).filter_map(call).collect()
    }

    /// `service` is the live one, and `slices` are its EndpointSlices.
    pub fn without_backend(&self, service: Option<&Value>, slices: &[Value]) -> Option<Finding> {
        let mut endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
        let problem = match service {
            None => "does not exist",
            Some(it) if it["spec"]["type"] == "ExternalName" => return None,
            Some(_) if endpoints.any(|it| it["conditions"]["ready"] != false) => return None,
            Some(_) => "has no ready pod",
        };
        let Self { service, caller, consequence } = self;
        let message = format!(
            "its webhook calls {service}, which {problem}, so {consequence}; repair the operator, or remove the webhook if that is gone"
        );
        Some(Check::Webhook.warn(caller, message).with_detail(service))
    }
}
