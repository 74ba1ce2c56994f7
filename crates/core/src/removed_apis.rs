//! The beta APIs that Kubernetes has stopped serving.

use oplift_api::{Gvk, version::Version};

/// The last minor version whose removals are in [`REMOVED`].
pub const NEWEST_KNOWN_MINOR: u64 = 34;

/// The minor version that stopped serving an API version, and its space-separated kinds unless all went.
const REMOVED: [(u64, &str, &str); 28] = [
    (16, "apps/v1beta1", ""),
    (16, "apps/v1beta2", ""),
    (16, "extensions/v1beta1", "DaemonSet Deployment NetworkPolicy PodSecurityPolicy ReplicaSet"),
    (
        22,
        "admissionregistration.k8s.io/v1beta1",
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    ),
    (22, "apiextensions.k8s.io/v1beta1", ""),
    (22, "apiregistration.k8s.io/v1beta1", ""),
    (22, "authentication.k8s.io/v1beta1", "TokenReview"),
    (22, "authorization.k8s.io/v1beta1", ""),
    (22, "certificates.k8s.io/v1beta1", "CertificateSigningRequest"),
    (22, "coordination.k8s.io/v1beta1", "Lease"),
    (22, "extensions/v1beta1", "Ingress"),
    (22, "networking.k8s.io/v1beta1", "Ingress IngressClass"),
    (22, "rbac.authorization.k8s.io/v1beta1", ""),
    (22, "scheduling.k8s.io/v1beta1", "PriorityClass"),
    (22, "storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment"),
    (25, "autoscaling/v2beta1", ""),
    (25, "batch/v1beta1", ""),
    (25, "discovery.k8s.io/v1beta1", ""),
    (25, "events.k8s.io/v1beta1", ""),
    (25, "node.k8s.io/v1beta1", ""),
    (25, "policy/v1beta1", ""),
    (26, "autoscaling/v2beta2", ""),
    (26, "flowcontrol.apiserver.k8s.io/v1beta1", ""),
    (27, "storage.k8s.io/v1beta1", "CSIStorageCapacity"),
    (29, "flowcontrol.apiserver.k8s.io/v1beta2", ""),
    (32, "flowcontrol.apiserver.k8s.io/v1beta3", ""),
    (33, "authentication.k8s.io/v1beta1", "SelfSubjectReview"),
    (
        34,
        "admissionregistration.k8s.io/v1beta1",
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    ),
];

/// The first minor version without an API.
pub fn removed_in(api: &Gvk) -> Option<u64> {
    let api_version = api.api_version();
    let is_it = |(_, removed, kinds): &(u64, &str, &str)| {
        *removed == api_version && (kinds.is_empty() || kinds.split(' ').any(|it| it == api.kind))
    };
    REMOVED.into_iter().find(is_it).map(|(minor, ..)| minor)
}

pub fn is_removed_in(api: &Gvk, kubernetes: &Version) -> bool {
    removed_in(api).is_some_and(|minor| (kubernetes.major, kubernetes.minor) >= (1, minor))
}
