# Coscheduling, NodeResourcesAllocatable, PodState and QOSSort together, on top of the default plugins.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled:
          # Starts the pods of a PodGroup together or not at all. It is on by default too.
          - name: Coscheduling
          # Orders the queue by priority, then QoS class, then age. It takes that job over from
          # Coscheduling, and gangs work all the same.
          - name: QOSSort
          # Prefers nodes by their size. Its weight lets it outvote the default preference for emptier nodes.
          - name: NodeResourcesAllocatable
            weight: 2
          # Prefers nodes where pods are terminating, and avoids those that pods are nominated for.
          - name: PodState
            weight: 1
    pluginConfig:
      - name: Coscheduling
        args:
          # For a PodGroup without scheduleTimeoutSeconds.
          permitWaitingTimeSeconds: 60
      - name: NodeResourcesAllocatable
        args:
          # Least fills small nodes first and keeps large ones for large pods. Most does the opposite.
          mode: Least
          # CPU is counted in millicores and memory in bytes, so this makes a millicore worth a MiB.
          resources:
            - name: cpu
              weight: 1048576
            - name: memory
              weight: 1
