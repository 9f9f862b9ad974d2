{{- if hasKey .Values.config "leaderElection" }}
{{- with pick .Values.config.leaderElection "leaderElect" "resourceName" "resourceNamespace" }}
{{- fail (printf "remove %s from config.leaderElection: the chart always elects a leader, on the lease that `name` names in the release's namespace" (keys . | sortAlpha | join ", ")) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "berth.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.name | quote }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      # A preference, so that a cluster of one node can run Berth too.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "berth.labels" . | nindent 20 }}
                # Replicas that a rollout is about to remove do not count.
                matchLabelKeys: [pod-template-hash]
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: berth
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --config=/etc/berth/config.yaml
            - --bind-address=$(POD_IP)
            # Fixed here, so that no edit of the configuration can give two replicas different leases.
            - --leader-elect=true
            - --leader-elect-resource-name={{ .Values.name }}
            - --leader-elect-resource-namespace=$(POD_NAMESPACE)
            {{- if .Values.tlsSecretName }}
            - --tls-cert-file=/etc/berth-tls/tls.crt
            - --tls-private-key-file=/etc/berth-tls/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
            {{- if .Values.tlsSecretName }}
            - {name: tls, mountPath: /etc/berth-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Values.name | quote }}}}
        {{- with .Values.tlsSecretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.labels" . | nindent 6 }}
