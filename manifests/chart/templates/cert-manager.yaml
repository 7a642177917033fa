{{- if .Values.certManager.enabled }}
# A lasting CA signs the serving certificate, so a renewal leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ .Release.Name }}-self-signed
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.commonLabels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ .Release.Name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.commonLabels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  isCA: true
  commonName: Tollgate CA
  duration: 87600h
  secretName: {{ .Release.Name }}-ca
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ .Release.Name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ .Release.Name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.commonLabels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  ca: {secretName: {{ .Release.Name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.commonLabels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  dnsNames: ["{{ .Release.Name }}.{{ .Release.Namespace }}.svc"]
  secretName: {{ .Release.Name }}-cert-manager
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: {{ .Release.Name }}-ca}
{{- end }}
