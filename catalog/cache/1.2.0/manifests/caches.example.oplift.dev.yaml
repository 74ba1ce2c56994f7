apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: caches.example.oplift.dev
spec:
  group: example.oplift.dev
  scope: Namespaced
  names:
    kind: Cache
    listKind: CacheList
    plural: caches
    singular: cache
  versions:
    - name: v1alpha1
      served: true
      storage: false
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: MiB
          type: integer
          jsonPath: .spec.sizeMiB
        - name: Eviction
          type: string
          jsonPath: .spec.evictionPolicy
        - name: ConfigMap
          type: string
          jsonPath: .status.configMap
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: An in-memory cache.
          type: object
          required: [spec]
          properties:
            spec:
              description: The cache that you want.
              type: object
              required: [sizeMiB]
              properties:
                sizeMiB:
                  description: Its capacity in mebibytes, a power of two.
                  type: integer
                  minimum: 1
                  maximum: 1048576
                evictionPolicy:
                  description: Which entries go first when the cache is full.
                  type: string
                  enum: [LRU, LFU, Random]
            status:
              description: What the operator has done about it.
              type: object
              properties:
                configMap:
                  description: The ConfigMap that holds the cache's settings.
                  type: string
                observedGeneration:
                  description: The generation that those settings reflect.
                  type: integer
                  format: int64
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: MiB
          type: integer
          jsonPath: .spec.capacity.mebibytes
        - name: Eviction
          type: string
          jsonPath: .spec.evictionPolicy
        - name: ConfigMap
          type: string
          jsonPath: .status.configMap
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: An in-memory cache.
          type: object
          required: [spec]
          properties:
            spec:
              description: The cache that you want.
              type: object
              required: [capacity]
              properties:
                capacity:
                  description: How much it holds.
                  type: object
                  required: [mebibytes]
                  properties:
                    mebibytes:
                      description: A power of two.
                      type: integer
                      minimum: 1
                      maximum: 1048576
                evictionPolicy:
                  description: Which entries go first when the cache is full.
                  type: string
                  enum: [LRU, LFU, Random]
            status:
              description: What the operator has done about it.
              type: object
              properties:
                configMap:
                  description: The ConfigMap that holds the cache's settings.
                  type: string
                observedGeneration:
                  description: The generation that those settings reflect.
                  type: integer
                  format: int64
