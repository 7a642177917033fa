{{- $settings := include "tollgate.settings" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tollgate.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- eq $settings "{}" | ternary "# Every key is optional. See docs/settings.md." $settings | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tollgate.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "tollgate.labels" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "tollgate.labels" . | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- with (fromYaml $settings).runtime }}
      {{- /* What Tollgate watches is fixed when it starts. */}}
      {{- $watched := list . (dig "functions" "kedaNamespace" "" (fromYaml $settings)) }}
      {{- $_ := set $annotations "checksum/runtime" (toJson $watched | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "tollgate.labels" . | nindent 14 }}
        {{- end }}
      containers:
        - name: tollgate
          {{- $repository := required "image.repository: is required; give the repository that you pushed the image to" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - serve
            - --config=/etc/tollgate/config.yaml
            {{- if ne .Release.Name "tollgate" }}
            - --name={{ .Release.Name }}
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - --tls-cert=/etc/tollgate-tls/tls.crt
            - --tls-key=/etc/tollgate-tls/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/tollgate, readOnly: true}
            {{- if .Values.certManager.enabled }}
            - {name: tls, mountPath: /etc/tollgate-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ .Release.Name | quote }}}
        {{- if .Values.certManager.enabled }}
        - name: tls
          secret: {secretName: {{ .Release.Name }}-cert-manager}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tollgate.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "tollgate.labels" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tollgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tollgate.labels" . | nindent 6 }}
