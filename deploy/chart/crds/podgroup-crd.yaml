# The PodGroup API that Kubeflow, KubeRay and the Spark operator write for gang scheduling.
# scheduler-plugins' CRD works too, but lacks status.message, which the API server then prunes.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    singular: podgroup
    plural: podgroups
    shortNames: [pg, pgs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            Pods that start together or not at all. A pod joins by carrying the group's name in its
            scheduling.x-k8s.io/pod-group label.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                minMember:
                  type: integer
                  format: int32
                  minimum: 1
                  description: How many members must have a place before any is bound.
                minResources:
                  type: object
                  description: What the whole cluster must have free for this group before any member is bound.
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    anyOf:
                      - type: integer
                      - type: string
                    pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                scheduleTimeoutSeconds:
                  type: integer
                  format: int32
                  description: >-
                    How long members may hold room while they wait to be bound. Unset or 0 means the
                    scheduler's permitWaitingTimeSeconds.
            status:
              type: object
              properties:
                phase: {type: string}
                message: {type: string, description: Why the group waits.}
                occupiedBy: {type: string}
                running: {type: integer, format: int32}
                succeeded: {type: integer, format: int32}
                failed: {type: integer, format: int32}
                scheduleStartTime: {type: string, format: date-time}
