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
        description: The controller's record of one move between versions. Editing it has no effect.
        properties:
          spec:
            description: Which move this records.
            properties:
              digest:
                description: The digest of the new bundle's image.
                type: string
              from:
                description: The version before; absent for an install.
                nullable: true
                type: string
              subscription:
                description: The Subscription that moved.
                type: string
              to:
                description: The version after.
                type: string
            required:
            - digest
            - subscription
            - to
            type: object
          status:
            description: What was planned, and how it went.
            nullable: true
            properties:
              findings:
                description: The first 50 findings, the gravest first.
                items:
                  properties:
                    accepted:
                      description: Whether it would block, but for spec.upgrade.accept.
                      type: boolean
                    check:
                      description: The check that found it.
                      type: string
                    id:
                      description: Stays the same for one problem in one version. spec.upgrade.accept takes it.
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
                    severity:
                      description: >-
                        Only block stops the move. Unchecked means that it could not be judged in
                        advance.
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
                description: "Pending: checked, and waiting for its approval or its time. Blocked: nothing was changed. Running. Failed: not healthy in time, and still awaited. Complete. Superseded: given up."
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
                      description: What is done, such as create, update, wait or delete.
                      type: string
                    object:
                      description: The object that it is done to.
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
