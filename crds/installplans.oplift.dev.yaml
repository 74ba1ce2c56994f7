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
                    check:
                      description: The check that found it.
                      type: string
                    id:
                      description: Stays the same for one problem.
                      type: string
                    message:
                      description: The cause and the way out.
                      type: string
                    object:
                      description: The object concerned.
                      type: string
                    severity:
                      description: >-
                        Only block stops the move. Unchecked means that it could not be judged in
                        advance.
                      enum:
                      - block
                      - warn
                      - unchecked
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
                description: "Blocked: nothing was changed. Running. Failed: not healthy in time, and still awaited. Complete. Superseded: given up for another version."
                enum:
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
