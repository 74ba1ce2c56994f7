apiVersion: v1
kind: Namespace
metadata:
  name: oplift-system
  labels:
    app.kubernetes.io/name: oplift
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
