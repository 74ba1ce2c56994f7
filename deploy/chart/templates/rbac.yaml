apiVersion: v1
kind: ServiceAccount
metadata:
  name: oplift
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: oplift
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
# This amounts to cluster-admin; docs/guides/security.md says why.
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
    namespace: {{ .Release.Namespace }}
