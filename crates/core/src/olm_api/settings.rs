//! The part of a native Subscription's spec that subscribers state, and that tenants must agree on.

use std::collections::BTreeSet;

use oplift_api::{Config, ContainerSettings, SubscriptionSpec};

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub catalog: String,
    pub channel: Option<String>,
    pub config: Config,
    pub scope: Scope,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    OwnNamespace,
    /// None for all.
    Namespaces(Vec<String>),
}

impl Scope {
    pub fn new(own: &str, watched: Vec<String>) -> Self {
        if watched == [own] { Self::OwnNamespace } else { Self::Namespaces(watched) }
    }
}

impl Settings {
    pub fn from_spec(spec: &SubscriptionSpec) -> Self {
        Self {
            catalog: spec.catalog.clone().unwrap_or_default(),
            channel: spec.channel.clone(),
            config: combined(spec.config.clone().unwrap_or_default(), Config::default()),
            scope: match &spec.namespace {
                Some(own) => Scope::new(own, spec.watch_namespaces.clone()),
                None => Scope::OwnNamespace,
            },
        }
    }

    /// The first difference, in the terms of OLM's API.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let fields = [
            ("the namespaces that it watches", self.scope != other.scope),
            ("spec.source", self.catalog != other.catalog),
            ("spec.channel", self.channel != other.channel),
            ("spec.config", self.config != other.config),
        ];
        fields.into_iter().find_map(|(name, differs)| differs.then_some(name))
    }

    /// `has_tenants` keeps the form with `spec.tenants` for a single namespace too.
    pub fn apply(
        &self,
        spec: &mut SubscriptionSpec,
        namespaces: &BTreeSet<&str>,
        has_tenants: bool,
    ) {
        let config = combined(self.config.clone(), spec.config.take().unwrap_or_default());
        spec.config = Some(config).filter(|config| *config != Config::default());
        spec.catalog = Some(self.catalog.clone());
        spec.channel.clone_from(&self.channel);
        let names: Vec<String> = namespaces.iter().map(|&name| name.into()).collect();
        (spec.namespace, spec.watch_namespaces, spec.tenants) = match &self.scope {
            _ if has_tenants || names.len() > 1 => (None, Vec::new(), names),
            Scope::OwnNamespace => (names.first().cloned(), names, Vec::new()),
            Scope::Namespaces(watched) => (names.first().cloned(), watched.clone(), Vec::new()),
        };
    }
}

/// OLM's settings from the first, and from the second those that only oplift has.
fn combined(olm: Config, own: Config) -> Config {
    let Config { every_container, containers, replicas, image_pull_secrets, patches, .. } = own;
    let every_container = ContainerSettings { args: every_container.args, ..olm.every_container };
    Config { every_container, containers, replicas, image_pull_secrets, patches, ..olm }
}
