# A lasting CA signs the serving certificate, so a renewal leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: tollgate-self-signed
  namespace: tollgate-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: tollgate-ca
  namespace: tollgate-system
spec:
  isCA: true
  commonName: Tollgate CA
  duration: 87600h
  secretName: tollgate-ca
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: tollgate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: tollgate-ca
  namespace: tollgate-system
spec:
  ca: {secretName: tollgate-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: tollgate
  namespace: tollgate-system
spec:
  dnsNames: [tollgate.tollgate-system.svc]
  secretName: tollgate-cert-manager
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: tollgate-ca}
