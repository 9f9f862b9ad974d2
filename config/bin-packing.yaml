# Bin packing: fill the busiest nodes first, so that others stay empty for large pods or can be removed.
#
# What a pod itself asks for (spread constraints, affinity, tolerations) still holds, and a preference
# of its own outweighs packing.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth
    plugins:
      score:
        disabled:
          # Can prefer an empty node, for leaving its CPU and memory in better proportion.
          - name: NodeResourcesBalancedAllocation
          # Draws pods back to a drained node, which still has their images.
          - name: ImageLocality
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - name: cpu
                weight: 1
              - name: memory
                weight: 1
              # Counts only for pods that request it. A half-used GPU node is the costliest gap.
              - name: nvidia.com/gpu
                weight: 5
      # By default the replicas of every Service and controller are spread over nodes and zones, with
      # twice the weight of packing. An empty list ends that: a workload that must survive the loss of
      # a node then needs topologySpreadConstraints of its own.
      - name: PodTopologySpread
        args:
          defaultingType: List
          defaultConstraints: []
