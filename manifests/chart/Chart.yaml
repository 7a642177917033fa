apiVersion: v2
name: tollgate
description: Tunnels to private databases through Kubernetes, without a bastion.
type: application
version: 0.1.0
appVersion: 0.1.0
# Pods drain with a preStop sleep.
kubeVersion: ">=1.30.0-0"
keywords: [tunnel, envoy, webhook, operator]
