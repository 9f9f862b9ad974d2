# The batch profile: the pods of a PodGroup start together or not at all, and large gangs do not starve.
#
# Install the PodGroup CRD from deploy/. Give each pod `schedulerName: berth` and the label
# `scheduling.x-k8s.io/pod-group: <name of its PodGroup>`. Other pods are scheduled as usual.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth
    # Coscheduling is on by default, so it only needs tuning.
    pluginConfig: &batch
      - name: Coscheduling
        args:
          # How long a gang may keep room before it is bound, unless its PodGroup sets
          # scheduleTimeoutSeconds.
          permitWaitingTimeSeconds: 60
          # A gang that has waited this long keeps room, as it comes free, from younger work of no higher
          # priority.
          holdRoomAfterSeconds: 600
          # Then it lets go, and waits again. Make this longer than your usual job.
          holdRoomForSeconds: 1800
  # The name that KubeRay gives its pods. Remove it if scheduler-plugins itself still runs.
  - schedulerName: scheduler-plugins-scheduler
    pluginConfig: *batch
