---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
