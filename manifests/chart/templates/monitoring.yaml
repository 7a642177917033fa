{{- define "tollgate.selectedMetadata" -}}
name: {{ .name | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (dict) .labels (include "tollgate.labels" (list .root dict) | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.serviceMonitor.enabled }}
{{- $labels := .Values.serviceMonitor.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tollgate.selectedMetadata" (dict "root" . "name" .Release.Name "labels" $labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tollgate.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tollgate.selectedMetadata" (dict "root" . "name" (print .Release.Name "-proxies") "labels" $labels) | nindent 2 }}
spec:
  namespaceSelector:
    {{- with .Values.namespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      tollgate.dev/owner-kind: Proxy
  podMetricsEndpoints:
    - port: admin
      path: /stats/prometheus
{{- end }}

{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tollgate.selectedMetadata" (dict "root" . "name" .Release.Name "labels" .Values.alerts.labels) | nindent 2 }}
spec:
  {{- /* Another release's leader must not hide that this one's pods are gone. */}}
  {{- $absent := printf "absent(tollgate_leader{namespace=%q})" .Release.Namespace }}
  {{- .Files.Get "files/alerts.yaml" | replace "absent(tollgate_leader)" $absent | trim | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tollgate.selectedMetadata" (dict "root" . "name" (print .Release.Name "-dashboard") "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  tollgate.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
