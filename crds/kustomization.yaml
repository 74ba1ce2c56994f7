# This directory is written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - catalogs.oplift.dev.yaml
  - subscriptions.oplift.dev.yaml
  - installplans.oplift.dev.yaml
