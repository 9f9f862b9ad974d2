# A small cluster, for trying `berth explain -f`.
apiVersion: v1
kind: List
items:
  - &node
    apiVersion: v1
    kind: Node
    metadata: {name: n1, labels: {kubernetes.io/hostname: n1}}
    status:
      allocatable: {cpu: 4, memory: 16Gi, pods: 110}
  - <<: *node
    metadata: {name: n2, labels: {kubernetes.io/hostname: n2}}
  - <<: *node
    metadata: {name: n3, labels: {kubernetes.io/hostname: n3}}
    spec:
      taints: [{key: team, value: ml, effect: NoSchedule}]
---
apiVersion: v1
kind: Pod
metadata: {name: cache}
spec:
  nodeName: n1
  containers: [{name: main, resources: {requests: {cpu: 2, memory: 2Gi}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: db, labels: {app: db}}
spec:
  nodeName: n2
  containers: [{name: main, resources: {requests: {cpu: 3, memory: 8Gi}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  schedulerName: berth
  containers: [{name: main, resources: {requests: {cpu: 3, memory: 1Gi}}}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {labelSelector: {matchLabels: {app: db}}, topologyKey: kubernetes.io/hostname}
