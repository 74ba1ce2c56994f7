apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: cache.v1.0.1
  annotations:
    operatorframework.io/suggested-namespace: cache-system
spec:
  version: 1.0.1
  replaces: cache.v1.0.0
  displayName: Cache
  description: An example operator, with a finalizer and a validating webhook.
  provider:
    name: oplift
  installModes:
    - {type: AllNamespaces, supported: true}
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: true}
  customresourcedefinitions:
    owned:
      - name: caches.example.oplift.dev
        version: v1alpha1
        kind: Cache
        displayName: Cache
        description: An in-memory cache.
  webhookdefinitions:
    - type: ValidatingAdmissionWebhook
      generateName: validate.caches.example.oplift.dev
      deploymentName: cache-operator
      containerPort: 443
      targetPort: 9443
      webhookPath: /validate
      admissionReviewVersions: [v1]
      failurePolicy: Fail
      sideEffects: None
      rules:
        - apiGroups: [example.oplift.dev]
          apiVersions: [v1alpha1]
          resources: [caches]
          operations: [CREATE, UPDATE]
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: cache-operator
          rules:
            - apiGroups: [example.oplift.dev]
              resources: [caches]
              verbs: [get, list, watch, patch]
            - apiGroups: [example.oplift.dev]
              resources: [caches/status]
              verbs: [patch]
            - apiGroups: [""]
              resources: [configmaps]
              verbs: [create, patch, delete]
      deployments:
        - name: cache-operator
          spec:
            replicas: 1
            # A Service's routes lag behind its pods. This, and the operator's pause before it
            # stops, keep the webhook answering throughout a rollout.
            minReadySeconds: 2
            selector:
              matchLabels:
                app.kubernetes.io/name: cache-operator
            template:
              metadata:
                labels:
                  app.kubernetes.io/name: cache-operator
              spec:
                serviceAccountName: cache-operator
                securityContext:
                  runAsNonRoot: true
                  seccompProfile:
                    type: RuntimeDefault
                containers:
                  - name: operator
                    image: registry.example/oplift/cache-operator:1.0.1
                    env:
                      - name: WATCH_NAMESPACE
                        valueFrom:
                          fieldRef:
                            fieldPath: metadata.annotations['olm.targetNamespaces']
                    ports:
                      - name: webhook
                        containerPort: 9443
                    readinessProbe:
                      httpGet:
                        scheme: HTTPS
                        port: webhook
                        path: /readyz
                      periodSeconds: 2
                    resources:
                      requests:
                        cpu: 10m
                        memory: 16Mi
                    securityContext:
                      allowPrivilegeEscalation: false
                      readOnlyRootFilesystem: true
                      capabilities:
                        drop: [ALL]
