apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: gadget.v1.1.0
spec:
  displayName: Gadget
  version: 1.1.0
  replaces: gadget.v1.0.0
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: true}
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - {name: gadgets.gadget.example, version: v1, kind: Gadget}
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: gadget
          rules:
            - {apiGroups: [gadget.example], resources: [gadgets], verbs: [get, list, watch]}
      deployments:
        - name: gadget
          spec:
            replicas: 1
            selector:
              matchLabels: {app: gadget}
            template:
              metadata:
                labels: {app: gadget}
              spec:
                serviceAccountName: gadget
                containers:
                  - {name: gadget, image: "registry.example/gadget:1.1.0"}
