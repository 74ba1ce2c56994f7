# kubectl apply --server-side -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - ../crds
  - rbac.yaml
  - deployment.yaml
images:
  # `cargo xtask image REF` pushes an image.
  - name: oplift
    newName: registry.example/oplift/oplift
    newTag: latest
