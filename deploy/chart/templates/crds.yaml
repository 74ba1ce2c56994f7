# This file is written by `cargo xtask generate`.
# The CRDs are templates, as Helm never upgrades what is in a chart's crds/.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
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
                  Adopts an existing installation made by Helm, OLM or kubectl, at its running
                  version. Has no effect after the first install. A chart's values must be those of
                  its Helm release. Use `oplift adopt` to also carry over the installation's
                  settings.
                nullable: true
                type: boolean
              catalog:
                description: >-
                  The Catalog to install from. Defaults to the highest-priority Catalog that has
                  the package. Once installed, the operator keeps using that Catalog until this
                  field names another.
                nullable: true
                type: string
              channel:
                description: The channel to follow. Defaults to the package's default channel.
                nullable: true
                type: string
              config:
                description: Customizes the operator's Deployments and other objects.
                nullable: true
                properties:
                  affinity:
                    description: >-
                      Each of nodeAffinity, podAffinity and podAntiAffinity that is set replaces that
                      part of the pods' affinity, or removes it if set to `{}`. An empty affinity
                      removes all three.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    description: >-
                      Annotations to add to Deployments and their pods. The bundle's own annotations
                      take precedence, with a warning in the plan.
                    type: object
                  args:
                    description: >-
                      Arguments to add. `--flag=value` replaces an existing value of that flag. When
                      set outside `containers`, they are added only to each Deployment's main
                      container, not to sidecars. They go to the end, also after a `--`, unless one replaces a
                      flag before a `--` that no flag follows. Then all go before that `--`.
                    items:
                      type: string
                    type: array
                  containers:
                    description: >-
                      Settings for individual containers, applied after the settings for all
                      containers.
                    items:
                      properties:
                        args:
                          description: >-
                            Arguments to add. `--flag=value` replaces an existing value of that flag. When
                            set outside `containers`, they are added only to each Deployment's main
                            container, not to sidecars. They go to the end, also after a `--`, unless one replaces a
                            flag before a `--` that no flag follows. Then all go before that `--`.
                          items:
                            type: string
                          type: array
                        deployment:
                          description: >-
                            The Deployment that has the container. Defaults to every Deployment with a
                            container of this name. A StatefulSet or DaemonSet is used if no Deployment matches.
                          nullable: true
                          type: string
                        env:
                          description: >-
                            Environment variables to add. Each replaces an existing variable with the same
                            name.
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
                          description: Replaces the container's resource requests and limits as a whole.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        volumeMounts:
                          description: >-
                            Volume mounts to add. Each replaces the existing mount at its path, or else one
                            with the same name. To mount a volume several times, list every mount.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      required:
                      - name
                      type: object
                    type: array
                  env:
                    description: >-
                      Environment variables to add. Each replaces an existing variable with the same
                      name.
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
                    description: "Image pull secrets to add to the pods, each written as `{name: ...}`."
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Replaces the pods' node selector. `{}` clears it.
                    nullable: true
                    type: object
                  patches:
                    description: Patches to any of the bundle's objects, applied last and in order.
                    items:
                      properties:
                        patch:
                          description: >-
                            The patch, as YAML or JSON. A list is a JSON patch (RFC 6902), and a mapping is
                            a merge patch (RFC 7386).
                          type: string
                        target:
                          description: The objects to patch. It is an error if none match.
                          properties:
                            kind:
                              description: The kind of the objects to patch.
                              type: string
                            name:
                              description: The name of the object to patch. Defaults to every object of the kind.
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
                    description: The replica count of every Deployment.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  resources:
                    description: Replaces the container's resource requests and limits as a whole.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  selector:
                    description: Accepted for compatibility with OLM, and ignored with a warning in the plan.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: Tolerations to add to the pods, unless an identical one exists.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumeMounts:
                    description: >-
                      Volume mounts to add. Each replaces the existing mount at its path, or else one
                      with the same name. To mount a volume several times, list every mount.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  volumes:
                    description: Volumes to add to the pods. Each replaces an existing volume with the same name.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              createNamespace:
                description: >-
                  Whether to create the operator's namespace, or a tenant's, if it does not
                  exist. Defaults to true. If false, the operators that this one needs are installed in
                  its namespace too.
                nullable: true
                type: boolean
              dependencies:
                description: How to satisfy the bundle's dependencies on other operators.
                nullable: true
                properties:
                  externalAPIGroups:
                    description: >-
                      API groups that are provided by other means. Requirements on them count as met,
                      and the bundle's own CRDs in these groups are not applied. If a Subscription
                      provides such a group, this operator needs that one.
                    items:
                      type: string
                    type: array
                  externalPackages:
                    description: >-
                      Required packages that are installed outside oplift. Requirements on them count
                      as met.
                    items:
                      type: string
                    type: array
                  install:
                    description: >-
                      Whether to create Subscriptions for missing dependencies. If false, they are
                      only reported. Defaults to true.
                    nullable: true
                    type: boolean
                type: object
              hooks:
                description: "For a chart: Run (the default) runs its hooks, and Skip runs none."
                enum:
                - Run
                - Skip
                - null
                nullable: true
                type: string
              ignoreDifferences:
                description: >-
                  Fields that are set when their object is created, and are then left alone by
                  repairs and upgrades.
                items:
                  properties:
                    group:
                      description: The API group of the objects, or "" for the core group. Defaults to any group.
                      nullable: true
                      type: string
                    jsonPointers:
                      description: >-
                        The fields, as JSON Pointers into the bundle's object, such as /spec/replicas.
                        Write a "/" in a key as "~1".
                      items:
                        pattern: ^(/([^~]|~[01])*)?$
                        type: string
                      minItems: 1
                      type: array
                    kind:
                      description: The kind of the objects.
                      type: string
                    name:
                      description: The name of the object. Defaults to any name.
                      nullable: true
                      type: string
                    namespace:
                      description: The namespace of the objects. Defaults to any namespace.
                      nullable: true
                      type: string
                  required:
                  - jsonPointers
                  - kind
                  type: object
                type: array
              lookupSecretsIn:
                description: "For a chart: the namespaces in which its templates may read Secrets with lookup, in addition to the operator's own. \"*\" allows all."
                items:
                  type: string
                type: array
              namespace:
                description: >-
                  The namespace to run the operator in, created if it does not exist. Defaults to
                  the namespace that the bundle uses or suggests, and otherwise to
                  `<package>-system`. Immutable.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
              package:
                description: The package to install. Defaults to the Subscription's name. Immutable.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
              releaseName:
                description: "For a chart: the name of the Helm release. Defaults to the Subscription's name. Immutable."
                maxLength: 53
                nullable: true
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              requireCABundles:
                description: >-
                  Whether Ready waits until each fail-closed or conversion webhook that calls one
                  of the operator's Services has a caBundle. Defaults to true. Set it to false if
                  the API server trusts their certificates without one.
                nullable: true
                type: boolean
              rollback:
                description: "For a chart: goes back to a stored revision, as `oplift rollback` does. The operator stays there until it is given other values or another version."
                nullable: true
                properties:
                  from:
                    description: The revision to leave.
                    format: uint32
                    maximum: 2147483647.0
                    minimum: 1.0
                    type: integer
                  sources:
                    description: >-
                      Identifies the versions of the objects in valuesFrom at the time. Until one of
                      them changes, they are not read.
                    maxLength: 64
                    nullable: true
                    type: string
                  to:
                    description: The revision to go back to.
                    format: uint32
                    maximum: 2147483647.0
                    minimum: 1.0
                    type: integer
                required:
                - from
                - to
                type: object
              suspend:
                description: >-
                  Pauses installs, upgrades and drift repair. Deleting the Subscription still
                  uninstalls the operator.
                nullable: true
                type: boolean
              tenants:
                description: >-
                  Runs a separate instance of the operator in each of these namespaces. Each
                  instance watches only its own namespace, and all run the same version. Removing a
                  namespace from the list uninstalls that instance according to uninstall.policy.
                items:
                  pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  type: string
                minItems: 1
                type: array
              uninstall:
                description: Controls what happens when the Subscription is deleted.
                nullable: true
                properties:
                  policy:
                    description: >-
                      DeleteIfUnused (the default) waits until users have deleted their custom
                      resources, then removes the operator with its CRDs. DeleteAll also deletes those custom
                      resources. KeepData removes the operator but keeps its CRDs and custom
                      resources. Orphan leaves everything running. The policy can be changed while a deletion is
                      waiting.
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
                description: Controls when and how the operator is upgraded.
                nullable: true
                properties:
                  accept:
                    description: >-
                      The ids of blocking findings to accept, so that the upgrade proceeds despite
                      them. Affected custom resources are backed up first; use `oplift backups` to
                      retrieve them.
                    items:
                      type: string
                    type: array
                  approval:
                    description: >-
                      Automatic (the default) installs every upgrade that spec.version allows. Manual
                      upgrades only as far as approvedVersion, or an exact version in spec.version.
                      EachVersion holds every version, the first install and a pin included, until
                      approvedVersion names exactly that one.
                    enum:
                    - Automatic
                    - Manual
                    - EachVersion
                    - null
                    nullable: true
                    type: string
                  approvedVersion:
                    description: >-
                      With Manual approval, the highest version to upgrade to. With EachVersion, the
                      one to install next.
                    maxLength: 256
                    nullable: true
                    type: string
                  ignoreGraphTo:
                    description: >-
                      Allows an upgrade or downgrade directly to this version, even if the channel
                      has no upgrade edge to it. All other checks still run. A CRD goes back only if that
                      harms no stored resource.
                    maxLength: 256
                    nullable: true
                    type: string
                  minInterval:
                    description: >-
                      The minimum time between two consecutive upgrades, such as "24h". Useful when
                      each upgrade restarts the workloads that the operator manages.
                    nullable: true
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                    type: string
                  path:
                    description: "For a chart: Direct (the default) goes straight to the target version. EachMinor goes through the newest chart of each minor version of appVersion in between."
                    enum:
                    - Direct
                    - EachMinor
                    - null
                    nullable: true
                    type: string
                  timeout:
                    description: >-
                      How long a new version may take to become healthy before it is reported as
                      failed. Defaults to 10m.
                    nullable: true
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                    type: string
                  window:
                    description: >-
                      The maintenance window in which an upgrade may start. An upgrade that has
                      started continues after the window closes.
                    nullable: true
                    properties:
                      days:
                        description: The days on which the window opens. Defaults to every day.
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
                        description: How long the window stays open, such as "4h". It may extend past midnight.
                        pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                        type: string
                      start:
                        description: The time of day at which the window opens, such as "02:00".
                        pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                        type: string
                      timeZone:
                        description: An IANA time zone, such as Asia/Seoul. Defaults to UTC.
                        nullable: true
                        type: string
                    required:
                    - duration
                    - start
                    type: object
                type: object
              uploadedChart:
                description: >-
                  The digest of a chart that `oplift install` or `oplift upgrade --chart` has
                  stored in the cluster. It is used instead of a Catalog.
                nullable: true
                pattern: ^sha256:[0-9a-fA-F]{64}$
                type: string
              values:
                description: "For a chart: values, which are merged over valuesFrom."
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              valuesFrom:
                description: "For a chart: Secrets and ConfigMaps that hold values. Later entries are merged over earlier ones. A change of their content is checked and applied like an upgrade."
                items:
                  properties:
                    kind:
                      description: The kind of object that holds the values.
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The object's name.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    namespace:
                      description: The object's namespace. Defaults to the controller's.
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    optional:
                      description: Ignores this entry if the object or the key does not exist.
                      type: boolean
                    targetPath:
                      description: >-
                        Makes the key's content the single value at this path, as `helm --set
                        PATH=CONTENT` does.
                      maxLength: 250
                      nullable: true
                      type: string
                    valuesKey:
                      description: The key that holds the values. Defaults to values.yaml.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 100
                type: array
              version:
                description: "The versions to allow: a range such as \"~1.29\" or \">=1.2.0 <2.0.0\", or an exact version, which pins the operator to it."
                maxLength: 256
                nullable: true
                type: string
              watchNamespaces:
                description: >-
                  The namespaces that the operator watches. Its roles and webhooks are limited to
                  them. Defaults to all namespaces if the bundle supports that, and otherwise to
                  the operator's own.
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
                has(self.tenants) != has(oldSelf.tenants) || (has(self.__namespace__) ==
                has(oldSelf.__namespace__) && (!has(self.__namespace__) || self.__namespace__ ==
                oldSelf.__namespace__))
            - message: >-
                spec.releaseName is immutable; to rename the release, uninstall it with the
                policy KeepData and install it again
              rule: >-
                has(self.releaseName) == has(oldSelf.releaseName) && (!has(self.releaseName) ||
                self.releaseName == oldSelf.releaseName)
            - message: spec.uploadedChart replaces spec.catalog; remove one of them
              rule: "!has(self.uploadedChart) || !has(self.catalog)"
            - message: spec.tenants replaces spec.namespace and spec.watchNamespaces; remove those
              rule: "!has(self.tenants) || (!has(self.__namespace__) && !has(self.watchNamespaces))"
            - message: >-
                spec.tenants cannot be added as a whole, unless it lists a spec.namespace that
                was also the only watched one; uninstall with the policy KeepData, and install
                again
              rule: "!has(self.tenants) || has(oldSelf.tenants) || (has(oldSelf.__namespace__) && has(oldSelf.watchNamespaces) && size(oldSelf.watchNamespaces) == 1 && oldSelf.watchNamespaces[0] == oldSelf.__namespace__ && oldSelf.__namespace__ in self.tenants)"
            - message: >-
                spec.tenants cannot be removed as a whole, unless its only tenant becomes
                spec.namespace; uninstall with the policy KeepData, and install again
              rule: >-
                has(self.tenants) || !has(oldSelf.tenants) || (has(self.__namespace__) &&
                size(oldSelf.tenants) == 1 && oldSelf.tenants[0] == self.__namespace__)
          status:
            description: The installed version, and the progress of any install, upgrade or uninstall.
            nullable: true
            properties:
              adoptedFrom:
                description: The tool that previously managed the operator, if it was adopted.
                nullable: true
                type: string
              appliedGeneration:
                description: The last generation of the spec that was applied to the operator's objects.
                format: int64
                nullable: true
                type: integer
              available:
                description: >-
                  The version that an upgrade would install, or a newer version that is being
                  held back. The UpgradeAvailable condition explains why it is not installed yet.
                nullable: true
                pattern: >-
                  ^(0|[1-9][0-9]{0,18})(\.(0|[1-9][0-9]{0,18})){2}(-(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)(\.(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*))*)?(\+[0-9a-zA-Z-]+(\.[0-9a-zA-Z-]+)*)?$
                type: string
              awaited:
                description: The packages that the next install or upgrade is waiting for.
                items:
                  type: string
                type: array
              certificateExpiresAt:
                description: The earliest expiry time among the operator's serving certificates.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: >-
                  The Ready condition is always present. Reconciling, Stalled, UpgradeAvailable,
                  Deprecated, Skipped, NamespaceMissing, MirrorsPending, ContentChanged, Contested,
                  Unneeded and TenantLeaving are present when they apply.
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
              contested:
                description: The fields that the release sets and that another controller has changed.
                items:
                  properties:
                    digest:
                      description: A salted digest of the release's value. The entry ends when that value changes.
                      type: string
                    field:
                      description: The path of the field, with list items by name.
                      type: string
                    hookDigest:
                      description: "Set if a chart's hook wrote the field: a salted digest of what it wrote."
                      nullable: true
                      type: string
                    manager:
                      description: The field manager that changed it.
                      type: string
                    object:
                      description: The object that has the field.
                      properties:
                        apiVersion:
                          description: The API group and version used to access the object.
                          type: string
                        kind:
                          description: The object's kind.
                          type: string
                        name:
                          description: The object's name.
                          type: string
                        namespace:
                          description: The object's namespace. Unset for a cluster-scoped object.
                          nullable: true
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      type: object
                    pointer:
                      description: The same as a JSON Pointer, for spec.ignoreDifferences.
                      type: string
                    yielded:
                      description: Whether the field is left to that manager. If false, it has been repaired once.
                      type: boolean
                  required:
                  - digest
                  - field
                  - manager
                  - object
                  - pointer
                  - yielded
                  type: object
                type: array
              contract:
                description: >-
                  The APIs that the operator provides and the dependencies that it requires.
                  Recorded here so that dependencies can be resolved when the catalog is unavailable.
                properties:
                  needs:
                    description: The packages and APIs that the operator requires from other operators.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  provides:
                    description: The APIs that the operator provides, each with a group, version and kind.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              detached:
                description: >-
                  The ownerReferences that were removed while their owner is recreated, and are
                  still to be put back.
                items:
                  properties:
                    blockOwnerDeletion:
                      description: The field of that name in the ownerReference.
                      nullable: true
                      type: boolean
                    controller:
                      description: The field of that name in the ownerReference.
                      nullable: true
                      type: boolean
                    object:
                      description: The object that lost the ownerReference.
                      properties:
                        apiVersion:
                          description: The API group and version used to access the object.
                          type: string
                        kind:
                          description: The object's kind.
                          type: string
                        name:
                          description: The object's name.
                          type: string
                        namespace:
                          description: The object's namespace. Unset for a cluster-scoped object.
                          nullable: true
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      type: object
                    owner:
                      description: The owner that is recreated.
                      properties:
                        apiVersion:
                          description: The API group and version used to access the object.
                          type: string
                        kind:
                          description: The object's kind.
                          type: string
                        name:
                          description: The object's name.
                          type: string
                        namespace:
                          description: The object's namespace. Unset for a cluster-scoped object.
                          nullable: true
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      type: object
                  required:
                  - object
                  - owner
                  type: object
                type: array
              formerServices:
                description: >-
                  The Services that only earlier releases had. An uninstall removes the webhooks
                  and APIServices that still call them.
                items:
                  description: An object in the cluster.
                  properties:
                    apiVersion:
                      description: The API group and version used to access the object.
                      type: string
                    kind:
                      description: The object's kind.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace. Unset for a cluster-scoped object.
                      nullable: true
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - name
                  type: object
                type: array
              hooks:
                description: Which of the chart's hooks have run.
                properties:
                  ended:
                    description: The hooks that have ended in the latest of them, or in the uninstall.
                    items:
                      properties:
                        event:
                          description: The event that the hook ran for, such as pre-upgrade.
                          type: string
                        failedAttempt:
                          description: >-
                            Set if the hook failed. It runs again after the next edit of the spec or
                            refresh request.
                          nullable: true
                          type: string
                        object:
                          description: The hook.
                          properties:
                            apiVersion:
                              description: The API group and version used to access the object.
                              type: string
                            kind:
                              description: The object's kind.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            namespace:
                              description: The object's namespace. Unset for a cluster-scoped object.
                              nullable: true
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                      required:
                      - event
                      - object
                      type: object
                    type: array
                  transition:
                    default: 0
                    description: Counts the installs, upgrades and rollbacks, so that each runs its own hooks.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              installed:
                description: The last release that was installed completely.
                nullable: true
                properties:
                  bundle:
                    description: The bundle's name in its catalog.
                    type: string
                  catalog:
                    description: The Catalog that listed the bundle. Empty for an uploaded chart.
                    type: string
                  chart:
                    description: Set if the release was rendered from a Helm chart.
                    nullable: true
                    properties:
                      appVersion:
                        description: The chart's appVersion.
                        nullable: true
                        type: string
                      rendering:
                        description: Identifies the stored rendering.
                        pattern: ^sha256:[0-9a-fA-F]{64}$
                        type: string
                      revision:
                        description: Counts the renderings of the chart for this operator, from 1.
                        format: uint32
                        minimum: 0.0
                        type: integer
                    required:
                    - rendering
                    - revision
                    type: object
                  digest:
                    description: The digest of the bundle's image, or of the chart's archive.
                    pattern: ^sha256:[0-9a-fA-F]{64}$
                    type: string
                  mirrors:
                    description: The Catalog's registry mirrors, as applied to the operator's pods.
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
                    type: array
                  namespace:
                    description: The namespace that the operator runs in.
                    type: string
                  repository:
                    description: The repository that the bundle or chart was pulled from.
                    type: string
                  version:
                    description: The bundle's version.
                    pattern: >-
                      ^(0|[1-9][0-9]{0,18})(\.(0|[1-9][0-9]{0,18})){2}(-(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)(\.(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*))*)?(\+[0-9a-zA-Z-]+(\.[0-9a-zA-Z-]+)*)?$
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
                  Every object that belongs to the operator. An object is listed before it is
                  created, and stays listed until it is gone.
                items:
                  description: An object in the cluster.
                  properties:
                    apiVersion:
                      description: The API group and version used to access the object.
                      type: string
                    kind:
                      description: The object's kind.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace. Unset for a cluster-scoped object.
                      nullable: true
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - name
                  type: object
                type: array
              neededBy:
                description: The Subscriptions that depend on this operator.
                items:
                  type: string
                type: array
              next:
                description: The version to install next, while that has not started.
                nullable: true
                properties:
                  bundle:
                    description: The bundle's name in its catalog.
                    type: string
                  version:
                    description: The version, as an approval or a pin names it.
                    pattern: >-
                      ^(0|[1-9][0-9]{0,18})(\.(0|[1-9][0-9]{0,18})){2}(-(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)(\.(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*))*)?(\+[0-9a-zA-Z-]+(\.[0-9a-zA-Z-]+)*)?$
                    type: string
                required:
                - bundle
                - version
                type: object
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
                  The last value of the oplift.dev/refresh annotation that the controller has
                  handled.
                nullable: true
                type: string
              relinquished:
                description: >-
                  The CRDs that may pass to another package, or have passed, because the
                  installed or the next release lacks them.
                items:
                  description: An object in the cluster.
                  properties:
                    apiVersion:
                      description: The API group and version used to access the object.
                      type: string
                    kind:
                      description: The object's kind.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: The object's namespace. Unset for a cluster-scoped object.
                      nullable: true
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - name
                  type: object
                type: array
              target:
                description: The release that is being installed now.
                nullable: true
                properties:
                  bundle:
                    description: The bundle's name in its catalog.
                    type: string
                  catalog:
                    description: The Catalog that listed the bundle. Empty for an uploaded chart.
                    type: string
                  chart:
                    description: Set if the release was rendered from a Helm chart.
                    nullable: true
                    properties:
                      appVersion:
                        description: The chart's appVersion.
                        nullable: true
                        type: string
                      rendering:
                        description: Identifies the stored rendering.
                        pattern: ^sha256:[0-9a-fA-F]{64}$
                        type: string
                      revision:
                        description: Counts the renderings of the chart for this operator, from 1.
                        format: uint32
                        minimum: 0.0
                        type: integer
                    required:
                    - rendering
                    - revision
                    type: object
                  digest:
                    description: The digest of the bundle's image, or of the chart's archive.
                    pattern: ^sha256:[0-9a-fA-F]{64}$
                    type: string
                  mirrors:
                    description: The Catalog's registry mirrors, as applied to the operator's pods.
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
                    type: array
                  namespace:
                    description: The namespace that the operator runs in.
                    type: string
                  repository:
                    description: The repository that the bundle or chart was pulled from.
                    type: string
                  startedAt:
                    description: When the install of this release started.
                    format: date-time
                    type: string
                  version:
                    description: The bundle's version.
                    pattern: >-
                      ^(0|[1-9][0-9]{0,18})(\.(0|[1-9][0-9]{0,18})){2}(-(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)(\.(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*))*)?(\+[0-9a-zA-Z-]+(\.[0-9a-zA-Z-]+)*)?$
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
                description: The state of each tenant's instance.
                items:
                  properties:
                    message:
                      description: What the instance is waiting for, if it is not ready.
                      nullable: true
                      type: string
                    namespace:
                      description: The tenant's namespace.
                      type: string
                    ready:
                      description: Whether the instance's pods are ready.
                      type: boolean
                  required:
                  - namespace
                  - ready
                  type: object
                type: array
              upgradedAt:
                description: When the last upgrade finished. Unset after a first install.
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  name: installplans.oplift.dev
spec:
  group: oplift.dev
  names:
    categories:
    - oplift
    kind: InstallPlan
    plural: installplans
    shortNames:
    - opplan
    singular: installplan
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.subscription
      name: Subscription
      type: string
    - jsonPath: .spec.from
      name: From
      type: string
    - jsonPath: .spec.to
      name: To
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The controller's record of one install, upgrade or rollback. Editing it has no
          effect.
        properties:
          spec:
            description: The Subscription and the versions that this plan applies to.
            properties:
              digest:
                description: The digest of the new bundle's image, or of the chart's archive.
                pattern: ^sha256:[0-9a-fA-F]{64}$
                type: string
              from:
                description: The previously installed version. Unset for a first install.
                nullable: true
                pattern: >-
                  ^(0|[1-9][0-9]{0,18})(\.(0|[1-9][0-9]{0,18})){2}(-(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)(\.(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*))*)?(\+[0-9a-zA-Z-]+(\.[0-9a-zA-Z-]+)*)?$
                type: string
              revision:
                description: "For a chart: the revision that this plan installs."
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              subscription:
                description: The name of the Subscription that this plan belongs to.
                type: string
              to:
                description: The version that this plan installs.
                pattern: >-
                  ^(0|[1-9][0-9]{0,18})(\.(0|[1-9][0-9]{0,18})){2}(-(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)(\.(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*))*)?(\+[0-9a-zA-Z-]+(\.[0-9a-zA-Z-]+)*)?$
                type: string
            required:
            - digest
            - subscription
            - to
            type: object
          status:
            description: The plan's steps, the results of its checks, and its progress.
            nullable: true
            properties:
              findings:
                description: The first 50 results of the preflight checks, most severe first.
                items:
                  properties:
                    accepted:
                      description: True if it would block, but is listed in spec.upgrade.accept.
                      type: boolean
                    check:
                      description: The check that found it.
                      type: string
                    id:
                      description: >-
                        Identifies one problem in one version. To accept the finding, add this to
                        spec.upgrade.accept.
                      type: string
                    message:
                      description: The cause and the way out.
                      type: string
                    object:
                      description: The object concerned, or the first few of them.
                      type: string
                    resources:
                      description: The custom resources concerned. An InstallPlan lists the first 20.
                      items:
                        description: An object in the cluster.
                        properties:
                          apiVersion:
                            description: The API group and version used to access the object.
                            type: string
                          kind:
                            description: The object's kind.
                            type: string
                          name:
                            description: The object's name.
                            type: string
                          namespace:
                            description: The object's namespace. Unset for a cluster-scoped object.
                            nullable: true
                            type: string
                        required:
                        - apiVersion
                        - kind
                        - name
                        type: object
                      type: array
                    severity:
                      description: >-
                        Only block stops the install or upgrade. Unchecked means that it could not be
                        checked in advance.
                      enum:
                      - block
                      - warn
                      - unchecked
                      type: string
                    version:
                      description: The version that it was found for.
                      nullable: true
                      type: string
                  required:
                  - check
                  - id
                  - message
                  - object
                  - severity
                  type: object
                type: array
              phase:
                description: "Pending: checks passed, and the plan is waiting for approval or for its scheduled time. Blocked: a check failed and nothing was changed. Running: the steps are being applied. Failed: the operator did not become healthy before the timeout, or its rollout failed; the controller keeps waiting for it. Complete: the version is installed. Superseded: the plan was abandoned."
                enum:
                - Pending
                - Blocked
                - Running
                - Failed
                - Complete
                - Superseded
                type: string
              steps:
                description: The first 200 steps, in order.
                items:
                  properties:
                    action:
                      description: The action, such as create, update, wait or delete.
                      type: string
                    object:
                      description: The object that the action applies to.
                      type: string
                  required:
                  - action
                  - object
                  type: object
                type: array
            required:
            - phase
            type: object
        required:
        - spec
        title: InstallPlan
        type: object
    served: true
    storage: true
    subresources:
      status: {}
