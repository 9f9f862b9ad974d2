# Four nodes and some work for them, to try `berth simulate` on.
apiVersion: v1
kind: Node
metadata:
  name: small
  labels: {kubernetes.io/hostname: small, kubernetes.io/os: linux, pool: general, example.com/price: "10"}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: large
  labels: {kubernetes.io/hostname: large, kubernetes.io/os: linux, pool: general, example.com/price: "40"}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a
  labels: {kubernetes.io/hostname: gpu-a, kubernetes.io/os: linux, pool: gpu, example.com/price: "900"}
spec:
  taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
status:
  allocatable: {cpu: 16, memory: 128Gi, pods: 110, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b
  labels: {kubernetes.io/hostname: gpu-b, kubernetes.io/os: linux, pool: gpu, example.com/price: "900"}
spec:
  taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
status:
  allocatable: {cpu: 16, memory: 128Gi, pods: 110, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  nodeName: small
  containers:
    - {name: db, image: db, resources: {requests: {cpu: 1, memory: 4Gi}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data: {greeting: hello}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 6
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - {name: web, image: web, resources: {requests: {cpu: 500m, memory: 1Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: notebook}
spec:
  replicas: 2
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - {name: notebook, image: notebook, resources: {limits: {cpu: 2, memory: 16Gi, nvidia.com/gpu: 1}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - {name: train, image: train, resources: {limits: {cpu: 12, memory: 96Gi, nvidia.com/gpu: 4}}}
