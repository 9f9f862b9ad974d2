# Names every object and the lease. A second installation needs another name, and other schedulerNames.
name: berth

# No image is published: build the Dockerfile, and name the result here.
image:
  repository: berth
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads. The others keep a warm cache.
replicas: 2

# The KubeSchedulerConfiguration. A change takes effect without a restart.
config:
  apiVersion: kubescheduler.config.k8s.io/v1
  kind: KubeSchedulerConfiguration
  profiles:
    - schedulerName: berth

extraArgs: []

# A CPU limit would throttle the engine during bursts, and delay the lease's renewal.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi

# So that Berth never evicts itself for a pod that it places.
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
podAnnotations: {}

# Gives Berth's requests the API server's priority levels that kube-scheduler's have.
flowSchemas: true

# A kubernetes.io/tls Secret for the metrics port, valid for NAME.NAMESPACE.svc and with a ca.crt.
# Without one, Berth signs its own certificate and Prometheus cannot verify it.
tlsSecretName: ""

serviceMonitor:
  # Needs the Prometheus operator.
  enabled: false
  labels: {}
