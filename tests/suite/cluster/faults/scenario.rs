//! What the operators of each scenario consist of, and the operations that they go through.

use super::injector::MaskedRequest;
use crate::support::{Chart, Widget, yaml};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scenario {
    Lifecycle,
    /// The operator's Deployment owns data, which must outlive it.
    Data,
    Tenants,
    Dependencies,
    /// The releases of `Lifecycle` as charts, with hooks.
    Hooks,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Install,
    /// To a release that has only another API version, and drops an object.
    Upgrade,
    /// Under `DeleteAll`.
    Uninstall,
    /// From Helm, which needs a superset of the writes of an adoption from kubectl.
    Adoption,
    /// An upgrade that changes a selector, a strategy and a CRD's default, and drops a Secret.
    Recreate,
    UninstallKeepingData,
    AddTenant,
    /// Under `DeleteAll`, while both tenants have resources.
    RemoveTenant,
    InstallWithProvider,
    UninstallWithProvider,
}

impl Scenario {
    pub fn operations(self) -> &'static [Operation] {
        match self {
            Self::Lifecycle => {
                &[Operation::Install, Operation::Upgrade, Operation::Uninstall, Operation::Adoption]
            }
            Self::Data => &[Operation::Recreate, Operation::UninstallKeepingData],
            Self::Tenants => &[Operation::AddTenant, Operation::RemoveTenant],
            Self::Dependencies => {
                &[Operation::InstallWithProvider, Operation::UninstallWithProvider]
            }
            Self::Hooks => &[Operation::Install, Operation::Upgrade, Operation::Uninstall],
        }
    }

    /// Whether to crash after this write. A provider and its dependent write their own objects as in
    /// `Lifecycle`, and repeating those crashes would take minutes.
    pub fn crashes_after(self, write: &MaskedRequest) -> bool {
        self != Self::Dependencies
            || ["/subscriptions", "/leases"].iter().any(|path| write.what.contains(path))
    }

    /// The releases for one run. Every name contains `package`, by which requests are attributed.
    pub fn releases(self, package: &str) -> Vec<Widget> {
        match self {
            Self::Lifecycle | Self::Hooks => {
                ["1.0.0", "1.1.0"].map(|it| lifecycle_release(package, it)).into()
            }
            Self::Data => data_releases(package).into(),
            Self::Tenants => {
                let mut widget = Widget::for_package(package, "1.0.0");
                // Tenants cannot share a webhook's fixed name.
                widget.others.retain(|object| object["kind"] != "ValidatingWebhookConfiguration");
                vec![widget.options("--watch-variable WATCHED")]
            }
            Self::Dependencies => {
                [package, &provider(package)].map(|it| Widget::for_package(it, "1.0.0")).into()
            }
        }
    }
}

impl Operation {
    /// What a Subscription asks for after it; `None` if it deletes the Subscription.
    pub fn goal(self) -> Option<Goal> {
        let version = Goal::version;
        match self {
            Self::Install => Some(version("1.0.0")),
            Self::Upgrade => Some(version("1.1.0")),
            Self::Adoption => Some(Goal { adopt: true, ..version("1.0.0") }),
            Self::Recreate => Some(Goal { policy: "KeepData", ..version("1.1.0") }),
            Self::AddTenant => Some(Goal { tenants: &["blue", "red"], ..version("1.0.0") }),
            Self::RemoveTenant => Some(Goal { tenants: &["red"], ..version("1.0.0") }),
            Self::InstallWithProvider => Some(Goal { has_provider: true, ..version("1.0.0") }),
            Self::Uninstall | Self::UninstallKeepingData | Self::UninstallWithProvider => None,
        }
    }

    /// The API version that is served before it and after it.
    pub fn api_versions(self) -> [Option<&'static str>; 2] {
        match self {
            Self::Install | Self::InstallWithProvider => [None, Some("v1")],
            Self::Upgrade => [Some("v1"), Some("v2")],
            Self::Uninstall => [Some("v2"), None],
            Self::UninstallWithProvider => [Some("v1"), None],
            _ => [Some("v1"), Some("v1")],
        }
    }

    /// The objects that it deletes and creates again.
    pub fn recreates(self) -> &'static [&'static str] {
        if self == Self::Recreate { &["Deployment *-system/*"] } else { &[] }
    }

    /// While an API is broken, no namespace can be deleted, and nothing is pruned.
    pub fn survives_a_broken_api(self) -> bool {
        matches!(self, Self::Install | Self::Adoption | Self::AddTenant | Self::InstallWithProvider)
    }
}

/// The part of a Subscription's spec that the scenarios vary.
#[derive(Clone, Copy)]
pub struct Goal {
    pub version: &'static str,
    pub policy: &'static str,
    pub adopt: bool,
    /// The suffixes of their namespaces.
    pub tenants: &'static [&'static str],
    pub has_provider: bool,
}

impl Goal {
    pub fn version(version: &'static str) -> Self {
        Self { version, policy: "DeleteAll", adopt: false, tenants: &[], has_provider: false }
    }

    pub fn spec(self, package: &str) -> String {
        let Self { version, policy, adopt, .. } = self;
        let spec = format!("version: {version}, adopt: {adopt}, uninstall: {{policy: {policy}}}");
        if self.tenants.is_empty() {
            return spec;
        }
        let tenants: Vec<_> = self.tenants.iter().map(|name| format!("{package}-{name}")).collect();
        format!("{spec}, tenants: [{}]", tenants.join(", "))
    }
}

/// The package that `package` needs in [`Scenario::Dependencies`].
pub fn provider(package: &str) -> String {
    format!("{package}-base")
}

pub fn lifecycle_release(package: &str, version: &str) -> Widget {
    let api_version = if version == "1.0.0" { "v1" } else { "v2" };
    // The description identifies the operator that a scratch CRD belongs to.
    let fields = format!("{{size: {{type: integer, description: {package} {version}}}}}");
    Widget::for_package(package, version).versions([Widget::api_version(api_version, true, &fields)]).with(&format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings-{version}, namespace: {package}-system}}}}"
    ))
}

/// Every operation runs both Jobs. `before` stays until its next run, and the others are deleted.
pub fn with_hooks(release: &Widget) -> Chart {
    let before = "helm.sh/hook: 'pre-install,pre-upgrade,pre-delete'";
    let after = "helm.sh/hook: 'post-install,post-upgrade,post-delete'";
    let deleted = "helm.sh/hook-delete-policy: hook-succeeded";
    let account = format!(
        "apiVersion: v1\nkind: ServiceAccount\nmetadata: {{name: account, annotations: {{{before}, {deleted}}} }}"
    );
    Chart::new(release)
        .file("templates/account.yaml", &account)
        .hook("before", &format!("{{{before}}}"))
        .hook("after", &format!("{{{after}, {deleted}}}"))
}

/// Resources are created under 0.9.0, which has no default, so that they store no colour.
fn data_releases(package: &str) -> [Widget; 3] {
    let release = |version, default| {
        let size = format!("size: {{type: integer, description: {package} {version}}}");
        let fields = format!("{{{size}, colour: {{type: string, {default}}}}}");
        Widget::for_package(package, version).fields(&fields).running("registry.example/operator")
    };
    let login = format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: login, namespace: {package}-system}}, data: {{password: YQ==}}}}"
    );
    let [first, old] = [("0.9.0", ""), ("1.0.0", "default: red")].map(|(version, default)| {
        release(version, default).with(&login).with(&worker(package, "{}"))
    });
    let mut new = release("1.1.0", "default: blue").with(&worker(package, "{type: Recreate}"));
    let labels = yaml(&format!("{{app: {package}, tier: new}}"));
    new.deployment["spec"]["selector"]["matchLabels"] = labels.clone();
    new.deployment["spec"]["template"]["metadata"]["labels"] = labels;
    [first, old, new]
}

fn worker(package: &str, strategy: &str) -> String {
    format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: worker, namespace: {package}-system}},
          spec: {{strategy: {strategy}, {}}}}}",
        no_pods("worker")
    )
}

/// The fields of a workload's spec, for one that costs the simulator nothing.
pub fn no_pods(name: &str) -> String {
    format!(
        "replicas: 0, selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{labels: {{app: {name}}}}},
         spec: {{containers: [{{name: main, image: registry.example/{name}}}]}}}}"
    )
}
