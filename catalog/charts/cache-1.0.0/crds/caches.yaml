apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: caches.example.oplift.dev
spec:
  group: example.oplift.dev
  scope: Namespaced
  names: {kind: Cache, plural: caches}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [sizeMiB]
              properties:
                sizeMiB: {type: integer, minimum: 1, maximum: 1048576}
                # Chart 2.0.0 renames this to evictionPolicy.
                eviction: {type: string, enum: [LRU, LFU, Random]}
            status:
              type: object
              properties:
                configMap: {type: string}
                observedGeneration: {type: integer, format: int64}
