{{- /* Templates, as Helm never upgrades a crds/ directory. Their annotations keep them when the release goes. */}}
{{- if .Values.crds }}
---
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
