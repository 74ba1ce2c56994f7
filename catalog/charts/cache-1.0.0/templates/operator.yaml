apiVersion: v1
kind: ServiceAccount
metadata:
  name: cache-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cache-operator
rules:
  - {apiGroups: [example.oplift.dev], resources: [caches], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [example.oplift.dev], resources: [caches/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cache-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cache-operator}
subjects:
  - kind: ServiceAccount
    name: cache-operator
    namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache-operator
spec:
  replicas: {{ .Values.replicas }}
  # A Service's routes lag behind its pods.
  minReadySeconds: 2
  selector:
    matchLabels: {app.kubernetes.io/name: cache-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cache-operator}
    spec:
      serviceAccountName: cache-operator
      containers:
        - name: operator
          image: {{ .Values.image }}:{{ .Chart.AppVersion }}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 9443, path: /readyz}
            periodSeconds: 2
          volumeMounts:
            - {name: certificate, mountPath: /tmp/k8s-webhook-server/serving-certs}
      volumes:
        - name: certificate
          secret: {secretName: cache-webhook}
