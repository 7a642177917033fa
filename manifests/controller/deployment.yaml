apiVersion: v1
kind: ConfigMap
metadata:
  name: tollgate
  namespace: tollgate-system
data:
  config.yaml: |
    # Every key is optional. See docs/settings.md.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tollgate
  namespace: tollgate-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tollgate
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tollgate
    spec:
      serviceAccountName: tollgate
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tollgate
      # The zones are an affinity, as the scheduler scores no constraint on a node that lacks the key of any.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                matchLabelKeys: [pod-template-hash]
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: tollgate
      containers:
        - name: tollgate
          image: tollgate
          args: [serve, --config=/etc/tollgate/config.yaml]
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/tollgate, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: tollgate}
---
apiVersion: v1
kind: Service
metadata:
  name: tollgate
  namespace: tollgate-system
spec:
  selector:
    app.kubernetes.io/name: tollgate
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tollgate
  namespace: tollgate-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tollgate
