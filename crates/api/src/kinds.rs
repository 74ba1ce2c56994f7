//! Well-known Kubernetes kinds, and facts about them that need no API discovery.

/// A kind, with the API version that oplift uses for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub fn crd_name(self) -> String {
        format!("{}.{}", self.plural, group_of(self.api_version))
    }
}

const fn kind(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural }
}

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const FLUX_SOURCE: &str = "source.toolkit.fluxcd.io/v1";
const MONITORING: &str = "monitoring.coreos.com/v1";
const OLM_V0: &str = "operators.coreos.com/v1alpha1";
const OLM_V1: &str = "olm.operatorframework.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub const ACCESS_REVIEW: Kind =
    kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
pub const API_SERVICE: Kind = kind("apiregistration.k8s.io/v1", "APIService", "apiservices");
pub const APPLICATION: Kind = kind("argoproj.io/v1alpha1", "Application", "applications");
pub const CATALOG_SOURCE: Kind = kind(OLM_V0, "CatalogSource", "catalogsources");
pub const CERTIFICATE: Kind = kind("cert-manager.io/v1", "Certificate", "certificates");
pub const CLUSTER_CATALOG: Kind = kind(OLM_V1, "ClusterCatalog", "clustercatalogs");
pub const CLUSTER_EXTENSION: Kind = kind(OLM_V1, "ClusterExtension", "clusterextensions");
pub const CLUSTER_OBJECT_SET: Kind = kind(OLM_V1, "ClusterObjectSet", "clusterobjectsets");
pub const CLUSTER_ROLE: Kind = kind(RBAC, "ClusterRole", "clusterroles");
pub const CLUSTER_ROLE_BINDING: Kind = kind(RBAC, "ClusterRoleBinding", "clusterrolebindings");
pub const JOB: Kind = kind("batch/v1", "Job", "jobs");
pub const CONFIG_MAP: Kind = kind("v1", "ConfigMap", "configmaps");
pub const CRD: Kind =
    kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const CSV: Kind = kind(OLM_V0, "ClusterServiceVersion", "clusterserviceversions");
pub const DAEMON_SET: Kind = kind("apps/v1", "DaemonSet", "daemonsets");
pub const DEPLOYMENT: Kind = kind("apps/v1", "Deployment", "deployments");
pub const ENDPOINT_SLICE: Kind = kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub const EVENT: Kind = kind("v1", "Event", "events");
pub const HELM_CHART: Kind = kind(FLUX_SOURCE, "HelmChart", "helmcharts");
pub const HELM_RELEASE: Kind = kind("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases");
pub const HELM_REPOSITORY: Kind = kind(FLUX_SOURCE, "HelmRepository", "helmrepositories");
pub const ISSUER: Kind = kind("cert-manager.io/v1", "Issuer", "issuers");
pub const LEASE: Kind = kind("coordination.k8s.io/v1", "Lease", "leases");
pub const MUTATING_WEBHOOKS: Kind =
    kind(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
pub const NAMESPACE: Kind = kind("v1", "Namespace", "namespaces");
pub const OCI_REPOSITORY: Kind = kind(FLUX_SOURCE, "OCIRepository", "ocirepositories");
pub const OLM_INSTALL_PLAN: Kind = kind(OLM_V0, "InstallPlan", "installplans");
pub const OLM_SUBSCRIPTION: Kind = kind(OLM_V0, "Subscription", "subscriptions");
pub const OPERATOR_CONDITION: Kind =
    kind("operators.coreos.com/v2", "OperatorCondition", "operatorconditions");
pub const OPERATOR_GROUP: Kind = kind("operators.coreos.com/v1", "OperatorGroup", "operatorgroups");
pub const POD: Kind = kind("v1", "Pod", "pods");
pub const REPLICA_SET: Kind = kind("apps/v1", "ReplicaSet", "replicasets");
pub const ROLE: Kind = kind(RBAC, "Role", "roles");
pub const ROLE_BINDING: Kind = kind(RBAC, "RoleBinding", "rolebindings");
pub const SECRET: Kind = kind("v1", "Secret", "secrets");
pub const SERVICE: Kind = kind("v1", "Service", "services");
pub const SERVICE_ACCOUNT: Kind = kind("v1", "ServiceAccount", "serviceaccounts");
pub const SIGNING_REQUEST: Kind =
    kind("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests");
pub const STATEFUL_SET: Kind = kind("apps/v1", "StatefulSet", "statefulsets");
pub const VALIDATING_WEBHOOKS: Kind =
    kind(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
pub const VOLUME: Kind = kind("v1", "PersistentVolume", "persistentvolumes");
pub const VOLUME_CLAIM: Kind = kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

/// The category of an object, which determines when it is applied during an install.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Namespace,
    Crd,
    Webhooks,
    ApiService,
    /// A Deployment, StatefulSet, DaemonSet, ReplicaSet or ReplicationController.
    Workload,
    /// A Job or a bare Pod.
    Task,
    Other,
}

impl Class {
    pub fn from_kind(group: &str, kind: &str) -> Self {
        match (group, kind) {
            ("", "Namespace") => Self::Namespace,
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Self::Crd,
            (
                "admissionregistration.k8s.io",
                "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration",
            ) => Self::Webhooks,
            ("apiregistration.k8s.io", "APIService") => Self::ApiService,
            ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
            | ("", "ReplicationController") => Self::Workload,
            ("batch", "Job") | ("", "Pod") => Self::Task,
            _ => Self::Other,
        }
    }
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The built-in cluster-scoped resources: each API group with its space-separated plurals.
pub const CLUSTER_SCOPED_PLURALS: [(&str, &str); 14] = [
    ("", "componentstatuses namespaces nodes persistentvolumes"),
    (
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations",
    ),
    ("apiextensions.k8s.io", "customresourcedefinitions"),
    ("apiregistration.k8s.io", "apiservices"),
    ("authentication.k8s.io", "selfsubjectreviews tokenreviews"),
    (
        "authorization.k8s.io",
        "selfsubjectaccessreviews selfsubjectrulesreviews subjectaccessreviews",
    ),
    ("certificates.k8s.io", "certificatesigningrequests signers"),
    ("flowcontrol.apiserver.k8s.io", "flowschemas prioritylevelconfigurations"),
    ("networking.k8s.io", "ingressclasses ipaddresses servicecidrs"),
    ("node.k8s.io", "runtimeclasses"),
    ("rbac.authorization.k8s.io", "clusterrolebindings clusterroles"),
    ("scheduling.k8s.io", "priorityclasses"),
    ("snapshot.storage.k8s.io", "volumesnapshotclasses volumesnapshotcontents"),
    (
        "storage.k8s.io",
        "csidrivers csinodes storageclasses volumeattachments volumeattributesclasses",
    ),
];

/// The groups of Kubernetes itself that end in `.k8s.io`. Others with that suffix are CRDs, such as
/// volume snapshots and the Gateway API.
const BUILT_IN_PREFIXES: &str = "admissionregistration apiextensions apiregistration authentication \
    authorization certificates coordination discovery events flowcontrol.apiserver internal.apiserver \
    networking node rbac.authorization resource scheduling storage storagemigration";

/// Whether an API group is built into Kubernetes, so reading it never depends on an operator.
pub fn is_built_in(group: &str) -> bool {
    let prefix = group.strip_suffix(".k8s.io");
    !group.contains('.') || BUILT_IN_PREFIXES.split(' ').any(|known| Some(known) == prefix)
}

/// Guesses whether a kind is cluster-scoped. Prefer API discovery when a cluster is available.
pub fn is_cluster_scoped(group: &str, kind: &str) -> bool {
    match group {
        "" => matches!(kind, "Namespace" | "Node" | "PersistentVolume"),
        "admissionregistration.k8s.io"
        | "apiextensions.k8s.io"
        | "apiregistration.k8s.io"
        | "console.openshift.io"
        | "flowcontrol.apiserver.k8s.io"
        | "node.k8s.io"
        | "scheduling.k8s.io" => true,
        "storage.k8s.io" => kind != "CSIStorageCapacity",
        "networking.k8s.io" => kind == "IngressClass",
        _ => kind.starts_with("Cluster") && kind != "Cluster",
    }
}

/// Whether the group belongs to an add-on, such as monitoring, that an operator can run without.
pub fn is_optional(group: &str) -> bool {
    matches!(group, "monitoring.coreos.com" | "console.openshift.io" | "autoscaling.k8s.io")
}

/// The default API version of a kind allowed in registry+v1. OLM looks only at the kind, so bundles
/// may omit `apiVersion`.
pub fn usual_api_version(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "ConfigMap" | "Secret" | "Service" | "ServiceAccount" => "v1",
        "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding" => RBAC,
        "PodMonitor" | "PrometheusRule" | "ServiceMonitor" => MONITORING,
        "ClusterServiceVersion" => OLM_V0,
        "CustomResourceDefinition" => CRD.api_version,
        "NetworkPolicy" => "networking.k8s.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        "PriorityClass" => "scheduling.k8s.io/v1",
        _ => return None,
    })
}

/// Whether this API version was removed in or before Kubernetes 1.25, the oldest supported release.
pub fn is_retired(api_version: &str) -> bool {
    matches!(
        api_version,
        "admissionregistration.k8s.io/v1beta1"
            | "apiextensions.k8s.io/v1beta1"
            | "apiregistration.k8s.io/v1beta1"
            | "apps/v1beta1"
            | "apps/v1beta2"
            | "extensions/v1beta1"
            | "policy/v1beta1"
            | "rbac.authorization.k8s.io/v1beta1"
            | "scheduling.k8s.io/v1beta1"
    )
}
