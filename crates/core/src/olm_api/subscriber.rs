//! One of OLM's Subscriptions, read together with its OperatorGroup and its CatalogSource.

use oplift_api::{
    Release,
    json::text,
    kinds, labels,
    text::{closest, some_of},
    version::Version,
};
use oplift_format::{catalog::Package, object::Object};

use super::{
    access,
    catalogs::{self, SourceState},
    groups,
    observed::{WatchedObjects, namespace_of, olm_api_label},
    settings::{Scope, Settings},
};
use crate::{
    convert::{Converted, Note, served},
    resolve,
};

pub struct Subscriber<'a> {
    pub object: &'a Object,
    pub namespace: &'a str,
    /// Set unless reading it has met a blocker.
    pub settings: Option<Settings>,
    /// The version of `spec.startingCSV`, until something is installed.
    pub starting_version: Option<Version>,
    /// What OLM has installed for it.
    pub installed_by_olm: Option<&'a Object>,
    pub notes: Vec<Note>,
    pub blocker: Option<SubscriberBlocker>,
    /// Its catalog was loaded before the controller started, and is not in memory yet.
    pub awaits_reload: bool,
}

/// Why a subscriber's spec is not in effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubscriberBlocker {
    /// Someone has to act.
    Refused(String),
    /// It ends by itself.
    Waiting(String),
    /// It becomes a tenant of an installed operator once its InstallPlan is approved.
    Unapproved,
    /// An earlier Subscription in its namespace has the same package.
    Duplicate(String),
    /// Its operator was uninstalled.
    Uninstalled,
}

pub fn package_of(subscription: &Object) -> &str {
    text(&subscription.body()["spec"]["name"])
}

impl<'a> Subscriber<'a> {
    pub fn read(
        observed: &'a WatchedObjects,
        object: &'a Object,
        installed: Option<&Release>,
    ) -> Self {
        let mut subscriber = Self {
            object,
            namespace: namespace_of(object),
            settings: None,
            starting_version: None,
            installed_by_olm: installed_by_olm(observed, object),
            notes: Vec::new(),
            blocker: None,
            awaits_reload: false,
        };
        subscriber.blocker = subscriber.resolve(observed, installed).err();
        subscriber
    }

    fn resolve(
        &mut self,
        observed: &WatchedObjects,
        installed: Option<&Release>,
    ) -> Result<(), SubscriberBlocker> {
        if self.object.annotation(labels::UNINSTALLED) == Some(&self.uninstalled_annotation()) {
            return Err(SubscriberBlocker::Uninstalled);
        }
        if let Some(refusal) = access::refusal(observed, self.namespace) {
            return Err(SubscriberBlocker::Refused(refusal));
        }
        let Converted { spec, notes } = served::subscription(self.object)
            .map_err(|error| SubscriberBlocker::Refused(error.0.message))?;
        self.notes = notes;
        let source = self.source(observed).map_err(SubscriberBlocker::Refused)?;
        let state = catalogs::state(observed, source);
        if let SourceState::Unusable(cause) = state {
            return Err(SubscriberBlocker::Refused(format!("{}: {cause}", source.id())));
        }
        let watched =
            groups::watched_from(observed, self.namespace).map_err(SubscriberBlocker::Refused)?;
        let catalog = catalogs::name_for(&spec.source_namespace, &spec.source);
        let view = observed.content.iter().find(|it| it.catalog == catalog && it.content.is_some());
        self.awaits_reload = view.is_none() && matches!(state, SourceState::Ready);
        let package = view.and_then(|view| view.package(package_of(self.object)));
        if let Some((package, channel)) = package.zip(spec.channel.as_ref()) {
            check_channel(package, channel)?;
        }
        // An installed operator is not moved to a source that lacks it.
        let is_new_source = installed.is_none_or(|release| release.catalog != catalog);
        if is_new_source && view.is_none() {
            return Err(SubscriberBlocker::Waiting(format!("waiting for {} to load", source.id())));
        }
        let is_first = installed.is_none() && self.installed_by_olm.is_none();
        if is_first && let Some((package, start)) = package.zip(spec.starting_csv) {
            self.starting_version = Some(version_of(package, &start)?);
        }
        if is_new_source && package.is_none() {
            return Err(SubscriberBlocker::Refused(format!(
                "{} has no package {}; correct spec.name or spec.source",
                source.id(),
                package_of(self.object)
            )));
        }
        let scope = Scope::new(self.namespace, watched);
        self.settings =
            Some(Settings { catalog, channel: spec.channel, config: spec.config, scope });
        Ok(())
    }

    /// The CatalogSource that it names, if it may use that.
    pub fn source<'b>(&self, observed: &'b WatchedObjects) -> Result<&'b Object, String> {
        let (namespace, name) = self.source_name();
        let global = &observed.options.global_namespace;
        if namespace != self.namespace && namespace != global {
            return Err(format!(
                "a CatalogSource in {namespace} serves only that namespace; set spec.sourceNamespace to {global} or {}, and create it there",
                self.namespace
            ));
        }
        observed.get(kinds::CATALOG_SOURCE, Some(namespace), name).ok_or_else(|| {
            format!(
                "there is no CatalogSource {namespace}/{name}; create it, or correct spec.source"
            )
        })
    }

    /// With its namespace first.
    pub fn source_name(&self) -> (&'a str, &'a str) {
        let spec = &self.object.body()["spec"];
        (text(&spec["sourceNamespace"]), text(&spec["source"]))
    }

    /// A value that is not understood holds upgrades too.
    pub fn is_manual(&self) -> bool {
        !matches!(text(&self.object.body()["spec"]["installPlanApproval"]), "" | "Automatic")
    }

    pub fn accepted(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        ids_in(self.object.annotation(labels::ACCEPT))
    }

    pub fn uid(&self) -> &'a str {
        text(&self.object.body()["metadata"]["uid"])
    }

    /// A field of the status, as it was last written.
    pub fn reported(&self, field: &str) -> Option<&'a str> {
        self.object.body()["status"][field].as_str().filter(|value| !value.is_empty())
    }

    /// It holds neither for a copy nor after an edit of the spec.
    pub fn uninstalled_annotation(&self) -> String {
        format!("{}/{}", self.uid(), self.object.body()["metadata"]["generation"])
    }
}

pub fn ids_in(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split([',', ' ', '\n']).filter(|id| !id.is_empty())
}

/// OLM labels all objects of one package in one namespace with this key.
pub fn component_label(package: &str, namespace: &str) -> String {
    format!("operators.coreos.com/{package}.{namespace}")
}

fn installed_by_olm<'a>(observed: &'a WatchedObjects, subscription: &Object) -> Option<&'a Object> {
    let namespace = namespace_of(subscription);
    let component = component_label(package_of(subscription), namespace);
    observed.all(kinds::CSV).find(|csv| {
        namespace_of(csv) == namespace
            && olm_api_label(csv).is_none()
            && (subscription.body()["status"]["installedCSV"] == csv.id().name
                || csv.body()["metadata"]["labels"][&component].is_string())
    })
}

/// Refused here, a mistyped channel leaves the native Subscription as it is, and Ready.
fn check_channel(package: &Package, channel: &str) -> Result<(), SubscriberBlocker> {
    if package.channels.contains_key(channel) {
        return Ok(());
    }
    let (package, known) = (package.name.clone(), package.channels.keys().cloned().collect());
    let error =
        resolve::UpgradePathError::UnknownChannel { package, channel: channel.into(), known };
    Err(SubscriberBlocker::Refused(error.to_string()))
}

fn version_of(package: &Package, bundle: &str) -> Result<Version, SubscriberBlocker> {
    let Some(entry) = package.bundles.get(bundle) else {
        let names = || package.bundles.keys().rev().map(String::as_str);
        let choices = closest(bundle, names()).map_or_else(|| some_of(names()), Into::into);
        return Err(SubscriberBlocker::Refused(format!(
            "{} has no bundle {bundle}; remove spec.startingCSV, or set it to one such as {choices}",
            package.name
        )));
    };
    Ok(resolve::distinct_version(entry, Some(&entry.version)))
}
