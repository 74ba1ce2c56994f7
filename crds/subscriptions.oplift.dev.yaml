---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subscriptions.oplift.dev
spec:
  group: oplift.dev
  names:
    categories:
    - oplift
    kind: Subscription
    plural: subscriptions
    shortNames:
    - opsub
    singular: subscription
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.installed.version
      name: Installed
      type: string
    - jsonPath: .status.available
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.installed.catalog
      name: Catalog
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An operator to install and keep up to date. Deleting it uninstalls the operator.
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            default: {}
            description: >-
              Which operator to run, and how to upgrade and remove it. Every field is
              optional.
            properties:
              adopt:
                description: >-
                  Takes over the operator, at the version that runs, if Helm, OLM or kubectl
                  installed it. It has no effect after the first install. `oplift adopt` also keeps the
                  install's settings.
                nullable: true
                type: boolean
              catalog:
                description: >-
                  The Catalog to install from. The default is the one of highest priority that
                  has the package; after that the operator stays with it until this field says
                  otherwise.
                nullable: true
                type: string
              channel:
                description: The channel to follow. The default is the package's default channel.
                nullable: true
                type: string
              config:
                description: Changes to the operator's Deployments and other objects.
                nullable: true
                properties:
                  affinity:
                    description: >-
                      Each of nodeAffinity, podAffinity and podAntiAffinity replaces the pod's, or
                      removes it if `{}`. An empty affinity removes all three.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for Deployments and their pods. The bundle's own win.
                    type: object
                  args:
                    description: >-
                      Arguments to add; `--flag=value` replaces that flag. Outside `containers`, they
                      go to the main container of each Deployment only, as a sidecar would not
                      understand them.
                    items:
                      type: string
                    type: array
                  containers:
                    description: Settings for single containers, applied after those for all.
                    items:
                      properties:
                        args:
                          description: >-
                            Arguments to add; `--flag=value` replaces that flag. Outside `containers`, they
                            go to the main container of each Deployment only, as a sidecar would not
                            understand them.
                          items:
                            type: string
                          type: array
                        deployment:
                          description: >-
                            The Deployment that it is in. The default is every one that has such a
                            container.
                          nullable: true
                          type: string
                        env:
                          description: Environment variables. One replaces the variable of the same name, or is added.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        envFrom:
                          description: Sources of environment variables, added unless an identical one exists.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        image:
                          description: Replaces the container's image.
                          nullable: true
                          type: string
                        name:
                          description: The name of a container or init container.
                          type: string
                        resources:
                          description: Replaces the whole resources block.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        volumeMounts:
                          description: Volume mounts. One replaces the mount of the same name, or is added.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      required:
                      - name
                      type: object
                    type: array
                  env:
                    description: Environment variables. One replaces the variable of the same name, or is added.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  envFrom:
                    description: Sources of environment variables, added unless an identical one exists.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  imagePullSecrets:
                    description: "Secrets for pulling the operator's images, as `{name: ...}`, added to the pod's."
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Replaces the pod's node selector; `{}` clears it.
                    nullable: true
                    type: object
                  patches:
                    description: Patches to any of the bundle's objects, applied last and in order.
                    items:
                      properties:
                        patch:
                          description: "YAML or JSON: a list is a JSON patch (RFC 6902), and a mapping a merge patch (RFC 7386)."
                          type: string
                        target:
                          description: The objects to patch. Matching none is an error.
                          properties:
                            kind:
                              description: The objects' kind.
                              type: string
                            name:
                              description: The object's name. The default is every object of the kind.
                              nullable: true
                              type: string
                          required:
                          - kind
                          type: object
                      required:
                      - patch
                      - target
                      type: object
                    type: array
                  replicas:
                    description: The number of pods of every Deployment.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  resources:
                    description: Replaces the whole resources block.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  selector:
                    description: Accepted and unused, as in OLM.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: Pod tolerations, added unless an identical one exists.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumeMounts:
                    description: Volume mounts. One replaces the mount of the same name, or is added.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumes:
                    description: Pod volumes. One replaces the volume of the same name, or is added.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              dependencies:
                description: What the bundle needs from other operators.
                nullable: true
                properties:
                  externalAPIGroups:
                    description: >-
                      API groups that are provided by other means. The bundle's own CRDs of these
                      groups are left to their owner.
                    items:
                      type: string
                    type: array
                  externalPackages:
                    description: Required packages that are provided by other means.
                    items:
                      type: string
                    type: array
                  install:
                    description: >-
                      Whether to subscribe to missing providers, or only to report them. The default
                      is true.
                    nullable: true
                    type: boolean
                type: object
              namespace:
                description: >-
                  Where the operator runs; created if absent. The default is the bundle's own or
                  suggested namespace, else `<package>-system`. Immutable.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
              package:
                description: The package to install. The default is the Subscription's name. Immutable.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
              suspend:
                description: >-
                  Stops installs, upgrades and repairs. Deleting the Subscription still
                  uninstalls.
                nullable: true
                type: boolean
              tenants:
                description: >-
                  Runs one instance in each of these namespaces, serving that one alone, and all
                  at one version. Taking one off the list uninstalls it there, by uninstall.policy.
                items:
                  pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  type: string
                minItems: 1
                type: array
              uninstall:
                description: What deleting the Subscription does.
                nullable: true
                properties:
                  policy:
                    description: >-
                      DeleteIfUnused, the default, removes everything unless users' custom resources
                      exist, and waits while they do. DeleteAll removes those too. KeepData removes the
                      operator and keeps CRDs and resources. Orphan leaves everything running. It can
                      be changed while a delete waits.
                    enum:
                    - DeleteIfUnused
                    - DeleteAll
                    - KeepData
                    - Orphan
                    - null
                    nullable: true
                    type: string
                type: object
              upgrade:
                description: How the operator moves between versions.
                nullable: true
                properties:
                  accept:
                    description: >-
                      The ids of blocking findings to go on in spite of. Resources that would be
                      harmed are saved first; `oplift backups` gives them back.
                    items:
                      type: string
                    type: array
                  approval:
                    description: >-
                      Automatic, the default, takes every upgrade that spec.version allows. Manual
                      goes no further than approvedVersion or an exact pin.
                    enum:
                    - Automatic
                    - Manual
                    - null
                    nullable: true
                    type: string
                  approvedVersion:
                    description: With Manual approval, the highest version to go to.
                    maxLength: 256
                    nullable: true
                    type: string
                  ignoreGraphTo:
                    description: >-
                      Allows one jump or downgrade, to this version, where the channel has no edge.
                      Every other check still runs, and CRDs are never downgraded.
                    maxLength: 256
                    nullable: true
                    type: string
                  minInterval:
                    description: "The least rest between two hops: each may restart every database that the operator runs."
                    nullable: true
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                    type: string
                  timeout:
                    description: >-
                      How long a version may take to become healthy before it counts as failed. The
                      default is 10m.
                    nullable: true
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                    type: string
                  window:
                    description: When a hop may begin. One that has begun is finished.
                    nullable: true
                    properties:
                      days:
                        description: The days on which it opens. The default is every day.
                        items:
                          enum:
                          - Mon
                          - Tue
                          - Wed
                          - Thu
                          - Fri
                          - Sat
                          - Sun
                          type: string
                        type: array
                      duration:
                        description: How long it stays open, past midnight if need be.
                        pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                        type: string
                      start:
                        description: The time of day at which it opens, such as "02:00".
                        pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                        type: string
                      timeZone:
                        description: An IANA time zone, such as Asia/Seoul. The default is UTC.
                        nullable: true
                        type: string
                    required:
                    - duration
                    - start
                    type: object
                type: object
              version:
                description: >-
                  A range such as "~1.29" or ">=1.2.0 <2.0.0", or an exact version, which never
                  floats.
                maxLength: 256
                nullable: true
                type: string
              watchNamespaces:
                description: >-
                  The namespaces that the operator serves; its roles and webhooks are narrowed to
                  them. The default is all of them where the bundle allows that, else the
                  operator's own.
                items:
                  pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  type: string
                type: array
            type: object
            x-kubernetes-validations:
            - message: >-
                spec.namespace is immutable; to move the operator, uninstall it with the policy
                KeepData and install it again
              rule: >-
                has(self.__namespace__) == has(oldSelf.__namespace__) &&
                (!has(self.__namespace__) || self.__namespace__ == oldSelf.__namespace__)
            - message: spec.tenants stands in for spec.namespace and spec.watchNamespaces; remove those
              rule: "!has(self.tenants) || (!has(self.__namespace__) && !has(self.watchNamespaces))"
            - message: >-
                spec.tenants cannot be added or removed as a whole; uninstall with the policy
                KeepData, and install again
              rule: has(self.tenants) == has(oldSelf.tenants)
          status:
            description: What is installed, and what is happening to it.
            nullable: true
            properties:
              adoptedFrom:
                description: Who had installed the operator, if it was adopted.
                nullable: true
                type: string
              appliedGeneration:
                description: The last generation of the spec that the operator's objects were made to match.
                format: int64
                nullable: true
                type: integer
              available:
                description: >-
                  The version that an upgrade would lead to, or else a newer one that is held
                  back. UpgradeAvailable says why it waits.
                nullable: true
                type: string
              awaited:
                description: The packages that the next move waits for.
                items:
                  type: string
                type: array
              certificateExpiresAt:
                description: >-
                  When the first of the operator's serving certificates expires, unless it is
                  renewed.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: >-
                  Ready, and where they apply Reconciling, Stalled, UpgradeAvailable, Deprecated,
                  Skipped, MirrorsPending, Unneeded and TenantLeaving.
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
              contract:
                description: >-
                  What the operator provides and needs, so that others can go by it with no
                  catalog.
                properties:
                  needs:
                    description: What other operators must be there for it.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  provides:
                    description: Its APIs, each as group, version and kind.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              installed:
                description: The last release that was installed completely.
                nullable: true
                properties:
                  bundle:
                    description: The bundle's name in its catalog.
                    type: string
                  catalog:
                    description: The Catalog that listed the bundle.
                    type: string
                  digest:
                    description: The digest of the bundle's image.
                    type: string
                  mirrors:
                    description: The Catalog's mirrors, as the operator's pods use them.
                    items:
                      properties:
                        from:
                          description: "A registry, or a path in one, with no scheme, tag or digest: quay.io, or docker.io/library."
                          maxLength: 255
                          pattern: >-
                            ^(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9.-]+:[0-9]+)(/[a-z0-9]+([._-]+[a-z0-9]+)*)*/?$
                          type: string
                        to:
                          description: "What takes its place: registry.corp/quay."
                          maxLength: 255
                          pattern: >-
                            ^(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9.-]+:[0-9]+)(/[a-z0-9]+([._-]+[a-z0-9]+)*)*/?$
                          type: string
                      required:
                      - from
                      - to
                      type: object
                    type: array
                  namespace:
                    description: The namespace that the operator runs in.
                    type: string
                  repository:
                    description: The repository that the bundle was pulled from.
                    type: string
                  version:
                    description: The bundle's version.
                    type: string
                required:
                - bundle
                - catalog
                - digest
                - namespace
                - repository
                - version
                type: object
              inventory:
                description: >-
                  Every object that belongs to the operator. One is listed before it is written,
                  and until it is gone.
                items:
                  description: An object in the cluster.
                  properties:
                    apiVersion:
                      description: The group and version that the object is reached by.
                      type: string
                    kind:
                      description: The object's kind.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace; absent if it is cluster-scoped.
                      nullable: true
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - name
                  type: object
                type: array
              neededBy:
                description: The Subscriptions that need this operator.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              plan:
                description: The name of the latest InstallPlan.
                nullable: true
                type: string
              refreshed:
                description: >-
                  The last value of the annotation oplift.dev/refresh that the catalogs were
                  polled for.
                nullable: true
                type: string
              target:
                description: The release that is being installed now.
                nullable: true
                properties:
                  bundle:
                    description: The bundle's name in its catalog.
                    type: string
                  catalog:
                    description: The Catalog that listed the bundle.
                    type: string
                  digest:
                    description: The digest of the bundle's image.
                    type: string
                  mirrors:
                    description: The Catalog's mirrors, as the operator's pods use them.
                    items:
                      properties:
                        from:
                          description: "A registry, or a path in one, with no scheme, tag or digest: quay.io, or docker.io/library."
                          maxLength: 255
                          pattern: >-
                            ^(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9.-]+:[0-9]+)(/[a-z0-9]+([._-]+[a-z0-9]+)*)*/?$
                          type: string
                        to:
                          description: "What takes its place: registry.corp/quay."
                          maxLength: 255
                          pattern: >-
                            ^(localhost|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9.-]+:[0-9]+)(/[a-z0-9]+([._-]+[a-z0-9]+)*)*/?$
                          type: string
                      required:
                      - from
                      - to
                      type: object
                    type: array
                  namespace:
                    description: The namespace that the operator runs in.
                    type: string
                  repository:
                    description: The repository that the bundle was pulled from.
                    type: string
                  startedAt:
                    description: When the move to this release began.
                    format: date-time
                    type: string
                  version:
                    description: The bundle's version.
                    type: string
                required:
                - bundle
                - catalog
                - digest
                - namespace
                - repository
                - startedAt
                - version
                type: object
              tenants:
                description: How each tenant's instance is doing.
                items:
                  properties:
                    message:
                      description: What it is waiting for, if anything.
                      nullable: true
                      type: string
                    namespace:
                      description: The tenant's namespace.
                      type: string
                    ready:
                      description: Whether its pods run as they should.
                      type: boolean
                  required:
                  - namespace
                  - ready
                  type: object
                type: array
              upgradedAt:
                description: When the last hop was completed. A first install is none.
                format: date-time
                nullable: true
                type: string
            type: object
        title: Subscription
        type: object
        x-kubernetes-validations:
        - message: spec.package is immutable; delete this Subscription and create another
          rule: "(has(self.spec.__package__) ? self.spec.__package__ : self.metadata.name) == (has(oldSelf.spec.__package__) ? oldSelf.spec.__package__ : self.metadata.name)"
    served: true
    storage: true
    subresources:
      status: {}
