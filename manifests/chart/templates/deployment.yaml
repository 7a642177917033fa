{{- $settings := include "tollgate.settings" . -}}
{{- /* helm upgrade --reuse-values leaves out the defaults of values that the installed chart lacks. */}}
{{- $webhookPort := .Values.webhookPort | default 9443 | int }}
{{- $adminPort := .Values.adminPort | default 8080 | int }}
{{- /* Without --reuse-values or -f, an upgrade would drop the policy. `namespaces` alone writes the omitted keys. */}}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace .Release.Name | dig "data" "config.yaml" "" | fromYaml }}
{{- if and (empty .Values.settings) (or (omit $installed "runtime" "functions") (omit (dig "functions" dict $installed) "kedaNamespace")) }}
  {{- fail "settings: are installed, and none are given; pass them again, add --reuse-values, or reset them with --set settings.policy.mode=enforce" }}
{{- end }}
{{- if and $installed.policy (not (dig "policy" nil (.Values.settings | default dict))) }}
  {{- fail "settings.policy: is installed, and none is given; pass it again, add --reuse-values, or reset it with --set settings.policy.mode=enforce" }}
{{- end }}
{{- if eq $webhookPort $adminPort }}
  {{- fail "webhookPort: is the same as adminPort; change one" }}
{{- end }}
{{- if and .Values.hostNetwork (has 10250 (list $webhookPort $adminPort)) }}
  {{- fail "hostNetwork: the kubelet has port 10250 there; choose another" }}
{{- end -}}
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
      {{- include "tollgate.selector" . | nindent 6 }}
  {{- if ne $settings "{}" }}
  {{- /* Time for the old pods to reload, as they admit for some seconds after they are replaced. */}}
  minReadySeconds: 2
  {{- end }}
  strategy:
    {{- /* On the host's network, a new pod may need the ports of an old one. */}}
    rollingUpdate: {maxUnavailable: {{ empty .Values.hostNetwork | ternary 0 1 }}, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "tollgate.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- if ne $settings "{}" }}
      {{- $_ := set $annotations "checksum/settings" (sha256sum $settings) }}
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
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "tollgate.selector" . | nindent 14 }}
      affinity: {{ merge (deepCopy (.Values.affinity | default dict)) (include "tollgate.zones" . | fromYaml) | toJson }}
      containers:
        - name: tollgate
          image: {{ include "tollgate.image" . | quote }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - serve
            - --config=/etc/tollgate/config.yaml
            {{- if ne .Release.Name "tollgate" }}
            - --name={{ .Release.Name }}
            {{- end }}
            {{- if ne $webhookPort 9443 }}
            - --webhook-port={{ $webhookPort }}
            {{- end }}
            {{- if ne $adminPort 8080 }}
            - --admin-port={{ $adminPort }}
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - --tls-cert=/etc/tollgate-tls/tls.crt
            - --tls-key=/etc/tollgate-tls/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $webhookPort }}}
            - {name: metrics, containerPort: {{ $adminPort }}}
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
    {{- include "tollgate.selector" . | nindent 4 }}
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
      {{- include "tollgate.selector" . | nindent 6 }}
