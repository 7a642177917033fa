# Helm creates and deletes this before it uninstalls anything. The webhook refuses that while Sessions are live.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tollgate.named" (list $ "-uninstall") | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
automountServiceAccountToken: false
