apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth
    plugins:
      multiPoint:
        enabled:
          - name: Cheapest
            weight: 5
          - name: Approval
    pluginConfig:
      - name: Approval
        args:
          timeoutSeconds: 900
