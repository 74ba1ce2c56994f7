# The roles for `oplift check` and `oplift upgrade-crds`. docs/guides/checking.md says which to bind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oplift-check-read
rules:
  # Helm's records are Secrets, and an object of any kind can be owned by one that is deleted.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oplift-check-validate
rules:
  # The name and the group of a scratch CRD are random, so RBAC cannot narrow these rules to them.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create, delete]
  - apiGroups: ["*"]
    resources: [oplifttrials]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oplift-check-dry-run
rules:
  # A dry run needs the rights of the real write.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [create, patch, update]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, roles]
    verbs: [bind, escalate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oplift-upgrade-crds
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions, customresourcedefinitions/status]
    verbs: [patch]
  # Narrow this to the operator's API groups, and to Secrets in the release's namespace for backups.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [patch, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
