# Stand-ins for the objects of OLM v0 itself, with their names and labels. The test finds them by `part-of`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: olm-operator, namespace: olm, labels: {part-of: olm}}
spec:
  selector: {matchLabels: {app: olm-operator}}
  template:
    metadata: {labels: {app: olm-operator}}
    spec: {containers: [{name: main, image: registry.example/olm}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog-operator, namespace: olm, labels: {part-of: olm}}
spec:
  selector: {matchLabels: {app: catalog-operator}}
  template:
    metadata: {labels: {app: catalog-operator}}
    spec: {containers: [{name: main, image: registry.example/olm}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: packageserver, namespace: olm, labels: {part-of: olm}}
spec:
  selector: {matchLabels: {app: packageserver}}
  template:
    metadata: {labels: {app: packageserver}}
    spec: {containers: [{name: main, image: registry.example/olm}]}
---
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: packageserver
  namespace: olm
  labels: {part-of: olm}
  finalizers: [operators.coreos.com/csv-cleanup]
spec: {displayName: Package Server, install: {strategy: deployment}}
---
# Nothing answers for it, which would block every adoption.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.packages.operators.coreos.com, labels: {part-of: olm}}
spec:
  group: packages.operators.coreos.com
  version: v1
  groupPriorityMinimum: 2000
  versionPriority: 15
  service: {name: packageserver-service, namespace: olm}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: packageserver-service-auth-reader
  namespace: kube-system
  labels: {part-of: olm}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "packageserver-service-system:auth-delegator", labels: {part-of: olm}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aggregate-olm-edit
  labels: {part-of: olm, rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules: [{apiGroups: [operators.coreos.com], resources: [subscriptions], verbs: [create, update, patch, delete]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:controller:operator-lifecycle-manager", labels: {part-of: olm}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: olm-operator-binding-olm, labels: {part-of: olm}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:controller:operator-lifecycle-manager"}
---
apiVersion: v1
kind: Pod
metadata: {name: tiny-catalog, namespace: olm, labels: {part-of: olm, olm.catalogSource: tiny}}
spec: {containers: [{name: registry-server, image: registry.example/index}]}
---
apiVersion: v1
kind: Service
metadata: {name: tiny, namespace: olm, labels: {part-of: olm, olm.service-spec-hash: abc}}
spec: {ports: [{port: 50051}]}
