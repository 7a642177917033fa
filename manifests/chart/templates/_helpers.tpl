{{- define "tollgate.labels" -}}
app.kubernetes.io/name: tollgate
{{- end }}

{{/* The name and labels of an object of the cluster. */}}
{{- define "tollgate.named" -}}
name: {{ . | quote }}
labels:
  {{- include "tollgate.labels" . | nindent 2 }}
{{- end }}

{{/* The metadata of the release's own object in its namespace. */}}
{{- define "tollgate.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "tollgate.named" .Release.Name }}
{{- end }}

{{- define "tollgate.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{/* The settings file. With `namespaces`, Tollgate must watch only where it has rights. */}}
{{- define "tollgate.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- with .Values.namespaces }}
  {{- range $kind := list "proxy" "function" "nodePool" }}
    {{- if dig "runtime" $kind "scope" nil $settings }}
      {{- fail (printf "settings.runtime.%s.scope: cannot be combined with namespaces; remove one of them" $kind) }}
    {{- end }}
  {{- end }}
  {{- if dig "runtime" "scope" "namespaces" nil $settings }}
    {{- fail "settings.runtime.scope.namespaces: is set from namespaces; remove it" }}
  {{- end }}
  {{- $noPool := dict "scope" (dict "labelSelector" "none,!none") }}
  {{- $scoped := dict "runtime" (dict "scope" (dict "namespaces" .) "nodePool" $noPool) }}
  {{- /* Routes are also watched beside KEDA, whose namespace may not exist. */}}
  {{- $_ := set $scoped "functions" (dict "kedaNamespace" $.Release.Namespace) }}
  {{- $settings = mergeOverwrite $scoped $settings }}
{{- end }}
{{- toYaml $settings }}
{{- end }}
