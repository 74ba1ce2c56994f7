//! One package: its native Subscription, its subscribers and its ClusterServiceVersions.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use oplift_api::{
    Reason, Subscription, SubscriptionStatus, UninstallPolicy,
    conditions::{self, READY, STALLED},
    digest::Digest,
    json::{self, strings},
    kinds, labels,
    olm::{InstallPlanSpec, PlanApproval},
};
use oplift_format::object::Object;

use super::{
    access,
    observed::{WatchedObjects, is_deleting, namespace_of},
    subscriber::{Subscriber, SubscriberBlocker, package_of},
    write::Write,
};

/// Annotation on a Subscription that was made for a dependency. It is OLM's own.
pub const GENERATED_BY: &str = "olm.generated-by";

pub struct Operator<'a> {
    pub observed: &'a WatchedObjects,
    pub package: &'a str,
    pub native: Option<&'a Subscription>,
    /// The native Subscription's; empty if there is none.
    pub status: SubscriptionStatus,
    /// Those that users made before those that oplift made, and then the oldest first.
    pub subscribers: Vec<Subscriber<'a>>,
    pub csvs: Vec<&'a Object>,
}

/// How the operator is doing in one namespace, with the native condition that says why.
#[derive(Clone, Copy)]
pub enum NamespaceHealth<'a> {
    Ready,
    Reconciling(&'a Condition),
    Stalled(&'a Condition),
}

impl<'a> Operator<'a> {
    pub fn new(observed: &'a WatchedObjects, package: &'a str) -> Self {
        let native =
            observed.subscriptions.iter().find(|it| it.is_for_olm_api() && it.name() == package);
        let status = native.and_then(|it| it.status.clone()).unwrap_or_default();
        let mut objects: Vec<&Object> =
            observed.olm_subscriptions().filter(|it| package_of(it) == package).collect();
        objects.sort_by_key(|it| {
            let created = it.body()["metadata"]["creationTimestamp"].as_str();
            (it.annotation(GENERATED_BY).is_some(), created)
        });
        let mut subscribers: Vec<Subscriber<'_>> = Vec::new();
        for object in objects {
            let mut subscriber = Subscriber::read(observed, object, status.installed.as_ref());
            if let Some(first) = subscribers.iter().find(|it| it.namespace == subscriber.namespace)
            {
                subscriber.blocker =
                    Some(SubscriberBlocker::Duplicate(first.object.id().name.clone()));
            }
            subscribers.push(subscriber);
        }
        let csvs =
            observed.own_csvs().filter(|(of, _)| *of == package).map(|(_, csv)| csv).collect();
        Self { observed, package, native, status, subscribers, csvs }
    }

    /// Whether the native status describes the native spec.
    pub fn is_observed(&self) -> bool {
        self.native.is_some_and(Subscription::is_observed)
    }

    /// The namespaces in the native spec.
    pub fn namespaces(&self) -> BTreeSet<&'a str> {
        self.native.iter().flat_map(|it| it.spec.namespaces()).map(String::as_str).collect()
    }

    /// Also true for a tenant that is still being removed.
    pub fn runs_in(&self, namespace: &str) -> bool {
        self.namespaces().contains(namespace)
            || self.status.tenants.iter().any(|tenant| tenant.namespace == namespace)
    }

    pub fn subscribers_in(&self, namespaces: &BTreeSet<&str>) -> Vec<&Subscriber<'a>> {
        let counts =
            |it: &&Subscriber<'_>| !matches!(it.blocker, Some(SubscriberBlocker::Duplicate(_)));
        self.subscribers
            .iter()
            .filter(counts)
            .filter(|it| namespaces.contains(it.namespace))
            .collect()
    }

    pub fn refuse_all(&mut self, cause: &str) {
        for subscriber in &mut self.subscribers {
            subscriber.blocker.get_or_insert_with(|| SubscriberBlocker::Refused(cause.into()));
        }
    }

    /// Whether a user has deleted this ClusterServiceVersion to uninstall the operator.
    pub fn asks_for_uninstall(&self, csv: &Object) -> bool {
        let (observed, namespace) = (self.observed, namespace_of(csv));
        is_deleting(csv)
            && has_finalizer(csv)
            && self.status.current().is_some_and(|current| current.bundle == csv.id().name)
            && self.runs_in(namespace)
            && observed.is_active(namespace)
            && !observed.is_csv_crd_being_deleted
            && access::refusal(observed, namespace).is_none()
    }

    /// Whether a user has asked for that, through either API.
    pub fn is_uninstalled_from(&self, namespace: &str) -> bool {
        let is_deleted = self.native.is_some_and(|native| {
            native.is_deleting() && native.spec.uninstall_policy() != UninstallPolicy::Orphan
        });
        (is_deleted && self.runs_in(namespace) && !self.observed.is_own_crd_being_deleted)
            || self
                .csvs
                .iter()
                .any(|csv| namespace_of(csv) == namespace && self.asks_for_uninstall(csv))
    }

    /// Keeps a Subscription from installing again what a user has just uninstalled. One that has no
    /// `currentCSV` is newer than the uninstall, and only waits for it.
    pub fn uninstall_annotation(&self, subscriber: &Subscriber<'_>) -> Option<Write> {
        if subscriber.reported("currentCSV").is_none()
            || !self.is_uninstalled_from(subscriber.namespace)
        {
            return None;
        }
        Write::edit(subscriber.object, |object| {
            object.set_annotation(labels::UNINSTALLED, &subscriber.uninstalled_annotation());
        })
    }

    pub fn uninstall_annotations(&self) -> impl Iterator<Item = Write> {
        self.subscribers.iter().filter_map(|subscriber| self.uninstall_annotation(subscriber))
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        conditions::find(&self.status.conditions, kind)
    }

    /// One tenant's broken pods say nothing about another's.
    pub fn health_in(&self, namespace: &str) -> NamespaceHealth<'_> {
        let Some(ready) = self.condition(READY).filter(|ready| ready.status != "True") else {
            return NamespaceHealth::Ready;
        };
        if is_about_pods(ready) && self.status.target.is_none() && self.has_ready_tenant(namespace)
        {
            NamespaceHealth::Ready
        } else if conditions::is_true(&self.status.conditions, STALLED) {
            NamespaceHealth::Stalled(ready)
        } else {
            NamespaceHealth::Reconciling(ready)
        }
    }

    pub fn has_ready_tenant(&self, namespace: &str) -> bool {
        self.status.tenants.iter().any(|tenant| tenant.ready && tenant.namespace == namespace)
    }

    /// A native message names the fields and commands of the native Subscription.
    pub fn quote(&self, condition: &Condition) -> String {
        format!("oplift's Subscription {}: {}", self.package, condition.message)
    }

    /// An approval must not carry over to another Subscription, or to a later install.
    pub fn plan_name(&self, subscriber: &Subscriber<'_>, bundle: &str) -> String {
        let native = self.native.and_then(|it| it.metadata.uid.as_deref()).unwrap_or_default();
        format!(
            "install-{}",
            Digest::sha256(format!("{} {native} {bundle}", subscriber.uid())).short()
        )
    }

    pub fn plan(&self, subscriber: &Subscriber<'_>, bundle: &str) -> Option<&'a Object> {
        let name = self.plan_name(subscriber, bundle);
        self.observed.get(kinds::OLM_INSTALL_PLAN, Some(subscriber.namespace), &name)
    }

    /// A plan that was made under automatic approval was approved by nobody.
    pub fn has_approved(&self, subscriber: &Subscriber<'_>, bundle: &str) -> bool {
        let plan = self.plan(subscriber, bundle).filter(|plan| !is_deleting(plan));
        let spec = plan.and_then(|plan| json::typed_copy(&plan.body()["spec"]).ok());
        let is_approved = !subscriber.is_manual()
            || spec.is_some_and(|spec: InstallPlanSpec| {
                spec.approved
                    && spec.approval == PlanApproval::Manual
                    && spec.cluster_service_version_names == [bundle]
            });
        is_approved && subscriber.settings.is_some()
    }
}

pub fn is_about_pods(cause: &Condition) -> bool {
    [Reason::Unavailable, Reason::RolloutFailed].iter().any(|reason| reason.is_reason_of(cause))
}

pub fn has_finalizer(csv: &Object) -> bool {
    strings(&csv.body()["metadata"]["finalizers"]).any(|name| name == labels::OLM_API)
}
