apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: ranged}}
  - {apiVersion: v1, kind: Node, metadata: {name: plain, labels: {pool: a}}}
  - {apiVersion: v1, kind: Node, metadata: {name: elsewhere, labels: {pool: b}}}
  - apiVersion: v1
    kind: Node
    metadata: {name: tainted, labels: {pool: a}}
    spec: {taints: [{key: reserved, effect: NoSchedule}]}
  - apiVersion: v1
    kind: Node
    metadata: {name: cordoned, labels: {pool: a}}
    spec: {unschedulable: true, taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: polite}, value: 9, preemptionPolicy: Never}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 5, globalDefault: true}
  - apiVersion: node.k8s.io/v1
    kind: RuntimeClass
    metadata: {name: sandbox}
    handler: sandbox
    overhead: {podFixed: {cpu: 250m, memory: 120Mi}}
    scheduling: {nodeSelector: {sandbox: "yes"}, tolerations: [{key: sandbox, operator: Exists}]}
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: sizes, namespace: ranged}
    spec:
      limits:
        - type: Container
          default: {cpu: 2}
          defaultRequest: {cpu: 100m}
          max: {memory: 1Gi}
          min: {ephemeral-storage: 1Mi}

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, namespace: ranged}
    spec:
      replicas: 3
      selector: &selector {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web, tier: front}}
        spec:
          priorityClassName: polite
          initContainers: [{name: proxy, image: proxy, restartPolicy: Always}]
          containers:
            - {name: limited, image: web, resources: {limits: {cpu: 1.5, example.com/gpu: 1}}}
            - {name: modest, image: web, resources: {requests: {memory: 64Mi}}}
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - {labelSelector: *selector, topologyKey: zone, matchLabelKeys: [tier]}
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata: {name: single, namespace: default}
    spec:
      selector: {matchLabels: {app: single}}
      template:
        metadata: {labels: {app: single}}
        spec: {runtimeClassName: sandbox, nodeSelector: {pool: a}, containers: &bare [{name: main, image: app}]}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db, namespace: default}
    spec:
      replicas: 2
      ordinals: {start: 4}
      podManagementPolicy: Parallel
      selector: {matchLabels: {app: db}}
      template:
        metadata: {labels: {app: db}}
        spec:
          containers: [{name: main, image: db, resources: {limits: {cpu: 1, memory: 1Gi}}}]
          volumes: [{name: data, emptyDir: {}}]
      volumeClaimTemplates:
        - metadata: {name: data}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: agent, namespace: default}
    spec:
      selector: {matchLabels: {app: agent}}
      template:
        metadata: {labels: {app: agent}}
        spec:
          hostNetwork: true
          containers: [{name: main, image: agent, ports: [{containerPort: 9100}]}]
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [a]}]}]
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: everywhere, namespace: kube-system}
    spec:
      selector: {matchLabels: {app: everywhere}}
      template:
        metadata: {labels: {app: everywhere}}
        spec: {priorityClassName: system-node-critical, tolerations: [{operator: Exists}], containers: *bare}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: indexed, namespace: default}
    spec:
      completionMode: Indexed
      completions: 3
      parallelism: 5
      template: &task {spec: {restartPolicy: Never, containers: *bare}}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: queue, namespace: default}, spec: {parallelism: 2, template: *task}}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: once, namespace: default}, spec: {completions: 4, template: *task}}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: held, namespace: default}, spec: {suspend: true, template: *task}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: shared, namespace: default}
    spec:
      resources: {limits: {cpu: 2, memory: 1Gi}}
      tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists}]
      containers: *bare
  - apiVersion: v1
    kind: Pod
    metadata: {name: stated, namespace: default}
    spec: {runtimeClassName: sandbox, overhead: {cpu: 250m, memory: 120Mi}, containers: *bare}
  # The test uses the last pod as its probe.
  - {apiVersion: v1, kind: Pod, metadata: {name: bare, namespace: ranged}, spec: {containers: *bare}}
