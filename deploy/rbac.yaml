apiVersion: v1
kind: ServiceAccount
metadata:
  name: oplift
  namespace: oplift-system
  labels:
    app.kubernetes.io/name: oplift
---
# This amounts to cluster-admin, and a narrower role would not be enough. A bundle may hold objects of
# any kind, and an uninstall must find and delete resources of kinds that do not exist yet. Bundles
# also hold roles, and Kubernetes lets an account grant only the permissions that it has, unless
# it may `bind` and `escalate`.
#
# So whoever may edit a Catalog or a Subscription, or run a pod in oplift-system, is in effect an
# administrator of the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oplift
  labels:
    app.kubernetes.io/name: oplift
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete, bind, escalate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: oplift
  labels:
    app.kubernetes.io/name: oplift
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: oplift
subjects:
  - kind: ServiceAccount
    name: oplift
    namespace: oplift-system
