apiVersion: example.oplift.dev/v1alpha1
kind: Cache
metadata:
  name: pages
  namespace: default
spec:
  sizeMiB: 64
