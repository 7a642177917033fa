apiVersion: v1
kind: Namespace
metadata:
  name: tollgate-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
