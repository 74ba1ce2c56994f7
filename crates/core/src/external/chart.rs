//! From a chart and a tool's settings to the upgrade that the tool would make of them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Check, Config, Finding, IgnoreDifference, ObjectId, json::Edit, kinds, version::Version,
};
use oplift_format::{
    chart::{
        Manifest, Record, Redactor, ReleaseOwnership, Values,
        hook::{HOOK, Hook, Operation},
    },
    object::Object,
};
use serde_json::{Map, Value};

use super::{
    rules::{CrdPolicy, Method, Tool, ToolRules},
    upgrade::{ExternalUpgrade, PreviousObjects},
};
use crate::{adopt::helm, chart::random, render};

const ARGO_HOOK: &str = "argocd.argoproj.io/hook";

/// What a tool has been told about one release.
#[derive(Clone)]
pub struct ChartRelease {
    pub name: String,
    pub namespace: String,
    /// Where Helm's records are.
    pub storage_namespace: String,
    pub rules: ToolRules,
    pub values: Values,
    pub value_reuse: ValueReuse,
    /// `None` if the tool fails where there is no release yet.
    pub install: Option<InstallOptions>,
    pub runs_hooks: bool,
    pub skips_schema: bool,
    /// What the tool adds to each object after rendering.
    pub labels: Vec<(String, String)>,
    pub patches: Option<Config>,
    pub ignored: Vec<IgnoreDifference>,
    /// What a tool without Helm's records has installed.
    pub tracked: Vec<ObjectId>,
    /// The same for the version.
    pub installed: Option<Version>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InstallOptions {
    pub untemplated_crds: CrdPolicy,
    pub creates_namespace: bool,
}

impl InstallOptions {
    pub const USUAL: Self = Self { untemplated_crds: CrdPolicy::Create, creates_namespace: false };
}

/// What becomes of the installed revision's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueReuse {
    /// Helm's default: they are used again only if no values are given.
    UnlessGiven,
    Reset,
    /// They are merged with the given ones, and the old chart's defaults are kept too.
    Reuse,
    /// The same, with the new chart's defaults.
    ResetThenReuse,
}

/// What Helm's records say about a release.
pub enum HelmHistory {
    Absent,
    /// There is no cluster, and an earlier release is taken to be installed.
    Assumed,
    /// For this cause.
    Unreadable(String),
    /// The revision that an upgrade starts from, and the metadata of the newest record.
    Found {
        current: Box<Record>,
        newest: Box<ObjectMeta>,
    },
}

/// How a tool's rendering differs from oplift's own.
#[derive(Debug, Clone, Default)]
pub struct Emulation {
    /// Replaces the chart's own values.
    pub defaults: Option<Map<String, Value>>,
    pub skips_schema: bool,
    /// Whether the CRDs in `crds/` are left out of discovery, since they are not applied first.
    pub hides_new_crds: bool,
    /// Whether `lookup` finds nothing.
    pub hides_objects: bool,
    /// The version that the cluster appears to have, without the APIs that it removes.
    pub kubernetes: Option<Version>,
}

pub struct RenderingInput {
    pub values: Values,
    pub is_upgrade: bool,
    pub revision: u32,
    pub emulation: Emulation,
}

impl ChartRelease {
    /// With the tool's defaults.
    pub fn new(tool: Tool, name: &str, namespace: &str) -> Self {
        Self {
            name: name.into(),
            namespace: namespace.into(),
            storage_namespace: namespace.into(),
            rules: ToolRules::for_tool(tool),
            values: Values::default(),
            value_reuse: if tool == Tool::Helm {
                ValueReuse::UnlessGiven
            } else {
                ValueReuse::Reset
            },
            install: None,
            runs_hooks: true,
            skips_schema: false,
            labels: Vec::new(),
            patches: None,
            ignored: Vec::new(),
            tracked: Vec::new(),
            installed: None,
            findings: Vec::new(),
        }
    }

    /// Notes something about the release as a whole that cannot be checked.
    pub fn note_unchecked(&mut self, message: &str) {
        let subject = format!("The release {}", self.name);
        self.findings.push(Check::Release.unchecked(&subject, message).with_detail(message));
    }

    pub fn rendering_input(&self, history: &HelmHistory) -> RenderingInput {
        let mut input = RenderingInput {
            values: self.values.clone(),
            is_upgrade: !matches!(history, HelmHistory::Absent),
            revision: if matches!(history, HelmHistory::Absent) { 1 } else { 2 },
            emulation: Emulation {
                skips_schema: self.skips_schema,
                hides_new_crds: !self.rules.tool.runs_helm()
                    || self.rules_for(history).untemplated_crds == CrdPolicy::Skip,
                hides_objects: !self.rules.tool.runs_helm(),
                ..Emulation::default()
            },
        };
        let HelmHistory::Found { current, newest } = history else { return input };
        input.revision = helm::revision(newest).saturating_add(1);
        let reuses = match self.value_reuse {
            ValueReuse::UnlessGiven => self.values.tree.is_empty(),
            ValueReuse::Reset => false,
            ValueReuse::Reuse | ValueReuse::ResetThenReuse => true,
        };
        if reuses {
            input.values = current.values();
            input.values.merge(self.values.clone());
        }
        input.emulation.defaults =
            (self.value_reuse == ValueReuse::Reuse).then(|| current.defaults());
        input
    }

    /// The upgrade before anything is rendered. If the tool would refuse to start, a finding blocks.
    pub fn upgrade(&self, history: &HelmHistory, to: &Version) -> ExternalUpgrade {
        let mut upgrade = ExternalUpgrade {
            to: Some(to.clone()),
            from: self.installed.clone(),
            findings: self.findings.clone(),
            ..ExternalUpgrade::new(&self.name, &self.namespace, self.rules_for(history), Vec::new())
        };
        let (subject, tool) = (upgrade.subject(), self.rules.tool);
        let Self { name, storage_namespace: namespace, .. } = self;
        match history {
            HelmHistory::Absent if tool.runs_helm() && self.install.is_none() => {
                let message = format!(
                    "Helm has no release {name} in the namespace {namespace}; check --namespace, or give --install"
                );
                upgrade.findings.push(Check::Release.block(&subject, message));
            }
            HelmHistory::Absent => {
                upgrade.creates_namespace = self.install.is_some_and(|it| it.creates_namespace);
                upgrade.before = if tool.runs_helm() {
                    PreviousObjects::Manifests(Vec::new())
                } else {
                    PreviousObjects::Names(self.tracked.clone())
                };
            }
            HelmHistory::Assumed => {}
            HelmHistory::Unreadable(cause) => {
                let message = format!(
                    "Helm's record cannot be read, so its values are not reused and what it deletes is not known: {cause}"
                );
                upgrade.findings.push(Check::Release.unchecked(&subject, message));
            }
            HelmHistory::Found { current, newest } => {
                upgrade.from = current.version();
                upgrade.before = PreviousObjects::Manifests(self.recorded_objects(current));
                // Flux ends such an operation by itself.
                if tool == Tool::Helm && helm::status(newest).starts_with("pending") {
                    let message = format!(
                        "its newest revision is {}, so Helm refuses to start; if nothing is running, end that with `helm rollback {name} {} -n {namespace}`",
                        helm::status(newest),
                        current.revision
                    );
                    upgrade.findings.push(Check::Release.block(&subject, message));
                }
            }
        }
        upgrade
    }

    /// Gives an upgrade its objects. A `second` rendering shows which values are random.
    pub fn add_rendering(
        &self,
        upgrade: &mut ExternalUpgrade,
        history: &HelmHistory,
        manifests: Vec<Manifest>,
        second: Option<&[Manifest]>,
    ) {
        let generated = second.map(|it| random::generated_keys(&manifests, it, &self.namespace));
        upgrade.generated = generated.unwrap_or_default();
        upgrade.generated.retain(|key| !random::is_ignored(key, &self.ignored));
        for manifest in manifests {
            let is_untemplated = manifest.is_untemplated();
            let object = Object::restorable(manifest.object);
            if is_untemplated {
                upgrade.untemplated.push(object);
            } else if let Some(hook) = self.as_hook(&object) {
                upgrade.hooks.extend(self.if_it_runs(hook, history));
            } else {
                upgrade.objects.push(self.with_release_ownership(object));
            }
        }
        upgrade.hooks.sort_by_cached_key(Hook::order);
        if let Some(Err(cause)) =
            self.patches.as_ref().map(|it| render::apply_config(it, &mut upgrade.objects))
        {
            let message = format!("its post-renderers could not be applied: {cause}");
            upgrade.findings.push(Check::Release.unchecked(&upgrade.subject(), message));
        }
        upgrade.redactor = self.redactor(upgrade, history);
    }

    fn rules_for(&self, history: &HelmHistory) -> ToolRules {
        let mut rules = self.rules;
        if let (HelmHistory::Absent, Some(install)) = (history, self.install) {
            rules.untemplated_crds = install.untemplated_crds;
        }
        rules.method = match (rules.method, history) {
            (Method::AsBefore, HelmHistory::Absent) => Method::ServerSide,
            (Method::AsBefore, HelmHistory::Found { current, .. })
                if current.is_applied_server_side() =>
            {
                Method::ServerSide
            }
            (Method::AsBefore, HelmHistory::Found { .. }) => Method::ClientSide,
            (method, _) => method,
        };
        rules
    }

    fn recorded_objects(&self, record: &Record) -> Vec<Object> {
        let manifests = record.manifests(record.revision).unwrap_or_default().into_iter();
        let objects = manifests.map(|it| Object::restorable(it.object));
        objects
            .filter(|it| it.annotation(HOOK).is_none())
            .map(|it| self.with_release_ownership(it))
            .collect()
    }

    fn with_release_ownership(&self, mut object: Object) -> Object {
        if self.rules.tool.runs_helm() {
            ReleaseOwnership { name: &self.name, namespace: &self.namespace }.add_to(&mut object);
        }
        self.labels.iter().for_each(|(key, value)| object.set_label(key, value));
        object
    }

    /// Argo CD's own hooks are given the events of Helm's.
    fn as_hook(&self, object: &Object) -> Option<Hook> {
        let phases =
            if self.rules.tool == Tool::ArgoCd { object.annotation(ARGO_HOOK) } else { None };
        let events = match phases {
            Some(phases) if phases.contains("PostSync") => "post-upgrade",
            Some(phases) if phases.split(',').any(|it| it.trim().ends_with("Sync")) => {
                "pre-upgrade"
            }
            Some(_) => "",
            None => object.annotation(HOOK)?,
        };
        let mut hook = object.clone();
        hook.body_mut().set(&["metadata", "annotations", HOOK], events);
        Some(Hook(hook))
    }

    /// Leaves a hook only the events that this upgrade has. Argo CD runs those of both operations.
    fn if_it_runs(&self, mut hook: Hook, history: &HelmHistory) -> Option<Hook> {
        let operations: &[Operation] = match history {
            _ if !self.runs_hooks => &[],
            _ if !self.rules.tool.runs_helm() => &[Operation::Install, Operation::Upgrade],
            HelmHistory::Absent => &[Operation::Install],
            _ => &[Operation::Upgrade],
        };
        let events = operations.iter().flat_map(|it| it.events()).filter(|it| hook.runs_on(*it));
        let events: Vec<String> = events.map(|it| it.to_string()).collect();
        hook.0.set_annotation(HOOK, &events.join(","));
        (!events.is_empty()).then_some(hook)
    }

    /// A diff shows the values that are replaced, too.
    fn redactor(&self, upgrade: &ExternalUpgrade, history: &HelmHistory) -> Redactor {
        let mut redactor = Redactor::default();
        redactor.add(&Value::Object(self.values.tree.clone()));
        if let HelmHistory::Found { current, .. } = history {
            redactor.add(&Value::Object(current.values().tree));
        }
        let mut public = vec![self.namespace.clone()];
        public.extend(upgrade.from.iter().chain(&upgrade.to).map(ToString::to_string));
        for object in upgrade.shipped().chain(upgrade.before.manifests()) {
            public.push(object.id().to_string());
            if object.id().is(kinds::SECRET) {
                redactor.add_secret(object.body());
            }
        }
        redactor.show_parts_of(&public.join(" "));
        redactor
    }
}
