{{- define "tollgate.selector" -}}
app.kubernetes.io/name: tollgate
{{- end }}

{{/* Takes the root and a map of more labels. Nothing can replace the selector's. */}}
{{- define "tollgate.labels" -}}
{{ merge (include "tollgate.selector" . | fromYaml) (index . 1 | default dict) ((first .).Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* The name and labels of an object of the cluster. Takes the root and what follows the release's name. */}}
{{- define "tollgate.named" -}}
name: {{ print (first .).Release.Name (index . 1) | quote }}
labels:
  {{- include "tollgate.labels" (list (first .) dict) | nindent 2 }}
{{- end }}

{{/* The metadata of the release's own object in its namespace. */}}
{{- define "tollgate.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "tollgate.named" (list . "") }}
{{- end }}

{{- define "tollgate.image" -}}
{{- with .Values.image }}
{{- $repository := required "image.repository: is required; give the repository that you pushed the image to" .repository }}
{{- /* Helm reads a number in a file as a float, and would print a long one with an exponent. */}}
{{- $tag := kindIs "float64" .tag | ternary (int64 .tag) (.tag | default "") | toString | default $.Chart.AppVersion }}
{{- if .digest }}{{ $repository }}:{{ splitList "@" $tag | first }}@{{ .digest }}{{ else }}{{ $repository }}:{{ $tag }}{{ end }}
{{- end }}
{{- end }}

{{/* The zones are an affinity, as the scheduler scores no constraint on a node that lacks the key of any. */}}
{{- define "tollgate.zones" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 1
      podAffinityTerm:
        topologyKey: topology.kubernetes.io/zone
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: tollgate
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
