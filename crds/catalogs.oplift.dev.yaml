---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: catalogs.oplift.dev
spec:
  group: oplift.dev
  names:
    categories:
    - oplift
    kind: Catalog
    plural: catalogs
    shortNames:
    - opcat
    singular: catalog
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.packages
      name: Packages
      type: integer
    - jsonPath: .status.bundles
      name: Bundles
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A source of operator packages: an OCI registry or a Helm chart repository."
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            description: Where the packages come from. Set one of image, repositories and helmRepository.
            properties:
              caBundle:
                description: PEM certificates to trust in addition to the system's.
                nullable: true
                type: string
              charts:
                description: Only these charts of helmRepository. The default is all.
                items:
                  type: string
                type: array
              helmRepository:
                description: >-
                  The http:// or https:// URL of a Helm chart repository, as for `helm repo add`.
                  Each chart is a package.
                nullable: true
                type: string
              ignoreIndexDigests:
                description: >-
                  Uses the archives of helmRepository even if they do not have the digests that
                  its index states.
                type: boolean
              image:
                description: A file-based catalog image, by tag or by digest.
                nullable: true
                type: string
              mirrors:
                description: >-
                  Registry mirrors for bundles, charts and the operators' own images. The longest
                  match wins. A change that would restart an operator waits for its upgrade window.
                items:
                  properties:
                    from:
                      description: >-
                        The registry or repository prefix to replace, without a scheme, tag or digest.
                        For example, quay.io or docker.io/library.
                      maxLength: 255
                      pattern: >-
                        ^(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9.-]+:[0-9]+)(/[a-z0-9]+([._-]+[a-z0-9]+)*)*/?$
                      type: string
                    to:
                      description: The prefix to use instead. For example, registry.corp/quay.
                      maxLength: 255
                      pattern: >-
                        ^(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9.-]+:[0-9]+)(/[a-z0-9]+([._-]+[a-z0-9]+)*)*/?$
                      type: string
                  required:
                  - from
                  - to
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - from
                x-kubernetes-list-type: map
              plainHTTP:
                default: false
                description: Connects to the registry without TLS, for the catalog and its bundles.
                type: boolean
              pollInterval:
                description: How often to ask the registry for changes. Defaults to 10m. The minimum is 1s.
                nullable: true
                pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                type: string
              priority:
                default: 0
                description: Decides between catalogs that offer the same package; the highest wins.
                format: int32
                type: integer
              provider:
                description: >-
                  Logs in to this cloud's registries with the controller's workload identity.
                  Other hosts still get pullSecretRef.
                enum:
                - aws
                - azure
                - gcp
                - null
                nullable: true
                type: string
              pullSecretRef:
                description: >-
                  A Secret in the controller's namespace, with the key .dockerconfigjson or
                  .dockercfg. For helmRepository and repositories it may instead have username and
                  password, or tls.crt and tls.key. It is used for this catalog and its content only,
                  and is read again for every pull.
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              pullSecrets:
                description: >-
                  Further Secrets like pullSecretRef, in any namespace. For one registry, the
                  first login wins.
                items:
                  properties:
                    name:
                      description: The Secret's name.
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    namespace:
                      description: The Secret's namespace.
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                maxItems: 100
                type: array
              repositories:
                description: >-
                  Repositories whose semver tags are bundles or Helm charts, with or without
                  oci://. Other tags are ignored.
                items:
                  type: string
                type: array
              verify:
                description: "Requires cosign signatures: of the catalog image, of each bundle that it does not pin by digest, and of each chart."
                nullable: true
                properties:
                  identities:
                    description: Signers that use cosign without a key.
                    items:
                      properties:
                        issuer:
                          description: The OIDC issuer, exactly, such as `https://token.actions.githubusercontent.com`.
                          minLength: 1
                          type: string
                        subject:
                          description: >-
                            A regular expression for the signer's URI or email address. As in cosign, it
                            matches any part, so anchor it with ^ and $.
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - issuer
                      - subject
                      type: object
                    maxItems: 100
                    minItems: 1
                    type: array
                  publicKeys:
                    description: >-
                      PEM public keys, as in cosign.pub. A signature by any one key or identity is
                      enough.
                    items:
                      type: string
                    minItems: 1
                    type: array
                  trustedRoot:
                    description: >-
                      The content of a Sigstore trusted_root.json, for identities. The default is
                      that of Sigstore's public instance, as built into oplift.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set publicKeys or identities, or remove spec.verify
                  rule: has(self.publicKeys) || has(self.identities)
            type: object
            x-kubernetes-validations:
            - message: set exactly one of spec.image, spec.repositories and spec.helmRepository
              rule: "[has(self.image), has(self.repositories) && size(self.repositories) > 0, has(self.helmRepository)].exists_one(isSet, isSet)"
            - message: spec.charts selects from spec.helmRepository; set that, or remove spec.charts
              rule: has(self.helmRepository) || !has(self.charts) || size(self.charts) == 0
          status:
            description: The content in use, and the result of the last poll.
            nullable: true
            properties:
              bundles:
                description: The number of bundles in use.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: >-
                  Ready says whether the last poll succeeded, and Serving whether any content is
                  in use.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              digest:
                description: "Identifies the content in use: the image's digest, or a digest over all tags' digests or over the index."
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              packages:
                description: The number of packages in use.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: Catalog
        type: object
    served: true
    storage: true
    subresources:
      status: {}
