//! Why dependencies stop an install, an upgrade or an uninstall.

use oplift_api::{Reason, conditions::Reportable, text::some_of, version::Version};

/// No set of providers meets a bundle's requirements.
///
/// The text continues a sentence that starts with the bundle's name and version.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{explanation}{}", declaration_advice(.declaration.as_deref()))]
pub struct UnsatisfiableError {
    /// The chain of requirements that leads to the one that cannot be met.
    pub explanation: String,
    /// The entry of `spec.dependencies` that would declare that requirement external.
    pub declaration: Option<String>,
}

fn declaration_advice(declaration: Option<&str>) -> String {
    match declaration {
        Some(field) => {
            format!(". If it is provided by other means, say so in spec.dependencies with {field}")
        }
        None => String::new(),
    }
}

impl Reportable for UnsatisfiableError {
    fn reason(&self) -> Reason {
        Reason::Blocked
    }
}

/// Providers are missing, and the Subscription does not allow installing them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{version} needs {}; subscribe to each, or remove `install: false` from spec.dependencies", describe_providers(.missing))]
pub struct MissingProvidersError {
    pub version: Version,
    /// The package and version of each.
    pub missing: Vec<(String, Version)>,
}

fn describe_providers(providers: &[(String, Version)]) -> String {
    some_of(providers.iter().map(|(package, version)| format!("{package} {version}")))
}

impl Reportable for MissingProvidersError {
    fn reason(&self) -> Reason {
        Reason::Blocked
    }
}

/// Other Subscriptions depend on an operator that is to be uninstalled.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DependentsError {
    #[error("the operator is needed by Subscription {}. Delete that too, or add {package} to its spec.dependencies.externalPackages", some_of(.dependents))]
    InUse { package: String, dependents: Vec<String> },
    #[error("waiting for Subscription {}, which needs it, to be deleted", some_of(.dependents))]
    StillUninstalling { dependents: Vec<String> },
}

impl Reportable for DependentsError {
    fn reason(&self) -> Reason {
        match self {
            Self::InUse { .. } => Reason::InUse,
            Self::StillUninstalling { .. } => Reason::Uninstalling,
        }
    }
}
