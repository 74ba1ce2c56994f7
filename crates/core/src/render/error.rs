//! Why a bundle cannot be rendered with a Subscription's settings.

use oplift_api::{ObjectId, text::some_of};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("watching {} needs the install mode {mode}, but {csv} supports only {}; change spec.watchNamespaces", some_of(.watched), some_of(.supported))]
    UnsupportedInstallMode {
        csv: String,
        mode: &'static str,
        watched: Vec<String>,
        supported: Vec<String>,
    },
    #[error(
        "{bundle} names no environment variable for the namespaces to watch; build it with --watch-variable, or leave out spec.watchNamespaces"
    )]
    NoWatchVariable { bundle: String },
    #[error(
        "{binding} grants {role}, whose rules are not in the bundle and so cannot be narrowed; remove spec.watchNamespaces"
    )]
    RoleNotInBundle { binding: Box<ObjectId>, role: String },
    #[error("{bundle} cannot run once per tenant, because {cause}; {}", .cause.advice())]
    TenantsUnsupported { bundle: String, cause: TenantError },
    #[error("{chart} is a Helm chart, whose values say what it watches; remove spec.{field}")]
    NotForCharts { field: &'static str, chart: String },
    #[error("{bundle} is not a Helm chart; remove spec.{field}, and use spec.config instead")]
    OnlyForCharts { field: &'static str, bundle: String },
    #[error("spec.config.containers names {name:?}, but the bundle's containers are: {}", some_of(.known))]
    UnknownContainer { name: String, known: Vec<String> },
    #[error(
        "spec.config has settings for pods, but the bundle has no Deployment, StatefulSet or DaemonSet; use spec.config.patches instead"
    )]
    NoWorkload,
    #[error("the bundle runs only DaemonSets, which have no replicas; remove spec.config.replicas")]
    NoReplicas,
    #[error(
        "spec.config.{field} has the same {key} at [{first}] and [{second}]; remove one of them"
    )]
    RepeatedSetting { field: String, first: usize, second: usize, key: &'static str },
    #[error("spec.config.patches[{position}]: {cause}")]
    Patch { position: usize, cause: PatchError },
}

/// Why a bundle cannot run as one instance for each tenant.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TenantError {
    #[error("it lacks the install mode OwnNamespace")]
    NoOwnNamespaceMode,
    #[error("it was built without --watch-variable")]
    NoWatchVariable,
    #[error("{0} has a conversion webhook, which only one instance could serve")]
    ConversionWebhook(Box<ObjectId>),
    #[error("{0} runs in another namespace")]
    WorkloadInOtherNamespace(Box<ObjectId>),
    #[error("only one instance could serve {0}")]
    ApiService(Box<ObjectId>),
    #[error("its operator may know {0} by that fixed name")]
    FixedWebhookName(Box<ObjectId>),
    #[error("each instance would need its own {0}")]
    SharedObjectDiffers(Box<ObjectId>),
    #[error("the rules of its role {0} are not in the bundle, and so cannot be narrowed")]
    RoleNotInBundle(String),
}

impl TenantError {
    /// Some causes rule out `spec.watchNamespaces` too.
    fn advice(&self) -> &'static str {
        match self {
            Self::NoOwnNamespaceMode | Self::NoWatchVariable | Self::RoleNotInBundle(_) => {
                "use a Subscription without spec.tenants"
            }
            _ => "use spec.watchNamespaces in a Subscription without spec.tenants",
        }
    }
}

/// Why an entry of `spec.config.patches` cannot be applied.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PatchError {
    #[error("{0}")]
    Syntax(String),
    #[error("a patch must be one YAML or JSON document")]
    NotOneDocument,
    #[error("its target matches nothing; `oplift bundle manifests` lists the bundle's objects")]
    NoTarget,
    #[error(
        "{0} existed before the install, so oplift does not change it; edit it with kubectl, and remove the patch"
    )]
    NotOwned(String),
    #[error("{object}: {cause}")]
    Failed { object: Box<ObjectId>, cause: String },
    #[error("it may not change the kind, name or namespace of {0}")]
    ChangesIdentity(Box<ObjectId>),
    #[error(
        "it sets {field} of {object}, which oplift would not apply; remove that from the patch"
    )]
    NeverApplied { object: Box<ObjectId>, field: String },
}
