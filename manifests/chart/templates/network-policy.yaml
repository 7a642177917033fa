{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tollgate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tollgate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: webhook}]
      {{- with .Values.networkPolicy.webhookFrom }}
      {{- /* The replicas check that each other's node answers. */}}
      from: {{ append . (dict "podSelector" (dict "matchLabels" (include "tollgate.selector" $ | fromYaml))) | toJson }}
      {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{protocol: TCP, port: metrics}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
