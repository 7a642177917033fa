{{- /* Templates, as Helm never upgrades a crds/ directory. Deleting a CRD would delete every object of its kind. */}}
{{- if .Values.crds }}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
