//! How each tool applies a release.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::labels::annotation;

use crate::deletion;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    ArgoCd,
    Flux,
    Helm,
    Kubectl,
    Olm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ToolRules {
    pub tool: Tool,
    pub method: Method,
    pub untemplated_crds: CrdPolicy,
    /// Whether a server-side apply takes fields from other managers, instead of failing.
    pub forces_conflicts: bool,
    /// Whether it deletes what the new release lacks.
    pub prunes: bool,
    /// Whether it takes over an object that is not the release's, instead of failing.
    pub takes_ownership: bool,
}

/// How an object that exists is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Server-side or client-side, as it was the last time.
    AsBefore,
    ServerSide,
    /// A patch that the tool computes from the last manifest, the new one and the live object.
    ClientSide,
    Replace,
    /// By oplift, under the tool's name.
    ByOplift,
}

/// What happens to the CRDs in a chart's `crds/`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CrdPolicy {
    Skip,
    /// Only those that are missing are applied.
    Create,
    Apply,
}

impl ToolRules {
    /// What a tool does unless it is told otherwise.
    pub fn for_tool(tool: Tool) -> Self {
        Self {
            tool,
            method: if tool == Tool::ArgoCd { Method::ClientSide } else { Method::AsBefore },
            untemplated_crds: if tool.runs_helm() { CrdPolicy::Skip } else { CrdPolicy::Apply },
            forces_conflicts: tool != Tool::Helm,
            prunes: tool.runs_helm(),
            takes_ownership: tool != Tool::Helm,
        }
    }
}

impl Tool {
    pub fn field_manager(self) -> &'static str {
        match self {
            Self::ArgoCd => "argocd-controller",
            Self::Flux => "helm-controller",
            Self::Helm => "helm",
            Self::Kubectl => "kubectl",
            Self::Olm => "catalog",
        }
    }

    /// Whether the upgrade is Helm's own, with its records, its annotations and a working `lookup`.
    pub fn runs_helm(self) -> bool {
        matches!(self, Self::Flux | Self::Helm)
    }

    /// The annotation that keeps an object from being pruned. Argo CD heeds Helm's only when the
    /// whole Application is deleted.
    pub(super) fn keep_annotation(self) -> (&'static str, &'static str) {
        match self {
            Self::ArgoCd => ("argocd.argoproj.io/sync-options", "Prune=false"),
            _ => (deletion::RESOURCE_POLICY, "keep"),
        }
    }

    pub(super) fn keeps(self, live: &ObjectMeta) -> bool {
        if self != Self::ArgoCd {
            return deletion::is_kept(live);
        }
        let options = annotation(live, self.keep_annotation().0).unwrap_or_default();
        options.split(',').any(|it| matches!(it.trim(), "Prune=false" | "Prune=confirm"))
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ArgoCd => "Argo CD",
            Self::Flux => "Flux",
            Self::Helm => "Helm",
            Self::Kubectl => "kubectl",
            Self::Olm => "OLM",
        })
    }
}
