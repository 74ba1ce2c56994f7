# oplift, then operators, then what uses them: each waits until the one before is ready.
# It requires Flux 2.5 or later. The paths are those of your own repository.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: oplift
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  # A copy of deploy/, with crds/ beside it.
  path: ./oplift/deploy
  interval: 1h
  # Pruning would delete oplift's CRDs, and so every Subscription.
  prune: false
  wait: true
  timeout: 5m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: operators
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  # Catalogs and Subscriptions.
  path: ./operators
  dependsOn: [{name: oplift}]
  interval: 10m
  retryInterval: 1m
  # Removing a Subscription from Git uninstalls it according to its uninstall.policy.
  prune: true
  wait: true
  # Longer than a Subscription's upgrade.timeout, so that oplift reports a failure first.
  timeout: 15m
  # Flux's own check passes an object that has no status yet.
  healthCheckExprs:
    - apiVersion: oplift.dev/v1alpha1
      kind: Subscription
      current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
      failed: status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True')
    # While a registry is down, the last good content is good enough.
    - apiVersion: oplift.dev/v1alpha1
      kind: Catalog
      current: status.conditions.exists(c, c.type == 'Serving' && c.status == 'True')
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: databases
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  # Resources of the operators' kinds.
  path: ./databases
  dependsOn: [{name: operators}]
  interval: 10m
  prune: false
