//! One upgrade by another tool, and the part of the cluster that it meets.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Finding, Gvk, ObjectId, Severity, SubscriptionSpec, kinds, version::Version};
use oplift_format::{
    bundle::Bundle,
    chart::{Redactor, SecretKey, hook::Hook},
    object::{Crd, Object},
};
use serde_json::json;

use super::rules::{Tool, ToolRules};
use crate::{checks, plan::install::Observed, preview::Preview, render};

#[derive(Debug, Clone)]
pub struct ExternalUpgrade {
    /// The release's name, or what else names the upgrade in a label or a file name.
    pub name: String,
    /// Where objects go that name no namespace.
    pub namespace: String,
    pub creates_namespace: bool,
    pub rules: ToolRules,
    pub from: Option<Version>,
    pub to: Option<Version>,
    pub before: PreviousObjects,
    pub objects: Vec<Object>,
    /// The contents of a chart's `crds/`.
    pub untemplated: Vec<Object>,
    /// Those that this upgrade runs, in order.
    pub hooks: Vec<Hook>,
    /// The values of Secrets that differ each time the chart is rendered.
    pub generated: BTreeSet<SecretKey>,
    pub redactor: Redactor,
    /// Of an upgrade of only the CRDs: the other objects of the installed release.
    pub left_to_tool: BTreeSet<ObjectId>,
    /// What was noticed while reading the input.
    pub findings: Vec<Finding>,
}

/// What the tool has installed so far.
#[derive(Debug, Clone)]
pub enum PreviousObjects {
    Manifests(Vec<Object>),
    Names(Vec<ObjectId>),
    Unknown,
}

/// Whether each API that the cluster serves is namespaced.
pub type Scopes = BTreeMap<Gvk, bool>;

#[derive(Debug, Clone, Default)]
pub struct ClusterState {
    /// For the APIs that the upgrade uses.
    pub scopes: Scopes,
    /// The metadata of its objects, and the whole of each CRD.
    pub observed: Observed,
    /// What the user may not read.
    pub unreadable: BTreeSet<ObjectId>,
}

impl ExternalUpgrade {
    /// A bundle as OLM installs it, with no settings. Without a namespace, it goes to its own.
    pub fn from_bundle(
        name: &str,
        namespace: Option<&str>,
        bundle: &Bundle,
    ) -> Result<Self, render::Error> {
        let namespace = namespace.map_or_else(|| bundle.default_namespace(), Into::into);
        let spec = SubscriptionSpec::default();
        let objects =
            render::render(bundle, render::RenderInput::without_certificates(&spec, &namespace))?;
        let upgrade = Self::new(name, &namespace, ToolRules::for_tool(Tool::Olm), objects);
        Ok(Self { to: Some(bundle.version.clone()), ..upgrade })
    }

    /// Plain manifests. Of two objects with one name, the last counts.
    pub fn new(name: &str, namespace: &str, rules: ToolRules, objects: Vec<Object>) -> Self {
        let by_id: BTreeMap<_, _> = objects.into_iter().map(|it| (it.id().clone(), it)).collect();
        let mut redactor = Redactor::default();
        for secret in by_id.values().filter(|it| it.id().is(kinds::SECRET)) {
            redactor.add_secret(secret.body());
        }
        Self {
            name: name.into(),
            namespace: namespace.into(),
            creates_namespace: false,
            rules,
            from: None,
            to: None,
            before: PreviousObjects::Unknown,
            objects: by_id.into_values().collect(),
            untemplated: Vec::new(),
            hooks: Vec::new(),
            generated: BTreeSet::new(),
            redactor,
            left_to_tool: BTreeSet::new(),
            findings: Vec::new(),
        }
    }

    pub fn tool(&self) -> Tool {
        self.rules.tool
    }

    /// What findings about the whole upgrade call it.
    pub fn subject(&self) -> String {
        format!("The release {}", self.name)
    }

    /// Whether the tool would not even start.
    pub fn is_refused(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Block)
    }

    /// Every object of the new release, whether or not the tool applies it.
    pub fn shipped(&self) -> impl Iterator<Item = &Object> {
        self.untemplated.iter().chain(&self.objects).chain(self.hooks.iter().map(|hook| &hook.0))
    }

    /// Every object that the checks read. The new release's API version comes first.
    pub fn ids(&self) -> Vec<ObjectId> {
        let namespace = self.new_namespace().map(|it| it.id().clone());
        self.shipped().map(Object::id).chain(self.before.ids()).cloned().chain(namespace).collect()
    }

    /// Gives each object the scope of its kind. That of a kind which is not served is guessed.
    pub fn set_scopes(&mut self, scopes: &Scopes) {
        let crds = Crd::among(self.shipped().chain(self.before.manifests()));
        let hooks = self.hooks.iter_mut().map(|hook| &mut hook.0);
        let recorded = match &mut self.before {
            PreviousObjects::Manifests(objects) => &mut objects[..],
            PreviousObjects::Names(_) | PreviousObjects::Unknown => &mut [],
        };
        for object in
            self.objects.iter_mut().chain(&mut self.untemplated).chain(hooks).chain(recorded)
        {
            let id = object.id();
            let defined = || crds.iter().find(|crd| crd.defines(id)).map(|crd| crd.namespaced);
            let known = scopes.get(&Gvk::from_id(id)).copied().or_else(defined);
            let namespaced =
                known.unwrap_or_else(|| !kinds::is_cluster_scoped(id.group(), &id.kind));
            render::set_scope(object, namespaced, &self.namespace);
        }
    }

    /// A preview without steps. The findings get their final ids.
    pub fn report(&self, findings: Vec<Finding>) -> Preview {
        let in_version = |finding: Finding| match &self.to {
            Some(version) => finding.in_version(version),
            None => finding,
        };
        let all = checks::merge([self.findings.clone(), findings].concat());
        let mut preview = Preview {
            from: self.from.clone(),
            path: Vec::from_iter(self.to.clone()),
            findings: all.into_iter().map(in_version).collect(),
            ..Preview::default()
        };
        preview.sort_findings();
        preview
    }

    /// The namespace that the tool creates if it is missing, unless the release has it.
    pub(super) fn new_namespace(&self) -> Option<Object> {
        let id = ObjectId::new(kinds::NAMESPACE, None, &self.namespace);
        (self.creates_namespace && !self.ships(&id)).then(|| Object::generated(id, json!({})))
    }

    /// Whether it is among the objects that the tool tracks after the upgrade.
    pub(super) fn ships(&self, id: &ObjectId) -> bool {
        let untemplated = if self.tool().runs_helm() { &[] } else { &self.untemplated[..] };
        self.objects.iter().chain(untemplated).any(|object| object.id() == id)
    }
}

impl PreviousObjects {
    pub fn ids(&self) -> Vec<&ObjectId> {
        match self {
            Self::Manifests(objects) => objects.iter().map(Object::id).collect(),
            Self::Names(ids) => ids.iter().collect(),
            Self::Unknown => Vec::new(),
        }
    }

    pub fn manifests(&self) -> &[Object] {
        match self {
            Self::Manifests(objects) => objects,
            Self::Names(_) | Self::Unknown => &[],
        }
    }

    pub(super) fn only(mut self, is_wanted: impl Fn(&ObjectId) -> bool) -> Self {
        match &mut self {
            Self::Manifests(objects) => objects.retain(|object| is_wanted(object.id())),
            Self::Names(ids) => ids.retain(is_wanted),
            Self::Unknown => {}
        }
        self
    }

    pub(super) fn manifest(&self, id: &ObjectId) -> Option<&Object> {
        self.manifests().iter().find(|object| object.id() == id)
    }
}

impl ClusterState {
    pub(super) fn serves(&self, id: &ObjectId) -> bool {
        self.scopes.contains_key(&Gvk::from_id(id))
    }
}
