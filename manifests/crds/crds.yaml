apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    tollgate.dev/revision: "3"
  name: proxies.ktunnels.int128.github.io
spec:
  group: ktunnels.int128.github.io
  names:
    categories:
    - tollgate
    kind: Proxy
    plural: proxies
    singular: proxy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.ready
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A Proxy is a Deployment of Envoy that carries the Tunnels which name it.
        properties:
          spec:
            description: How the Proxy's pods run, and where they may connect.
            properties:
              allowFrom:
                description: >-
                  The NetworkPolicy peers that may use the Tunnels' Services. Without any, Envoy
                  serves only port-forwards and exposed Tunnels.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              allowedDestinations:
                description: >-
                  If given, Tunnels may lead only to these destinations. This narrows the
                  cluster's policy and never widens it.
                items:
                  description: "A set of destinations: any of the hosts or ranges, on any of the ports."
                  properties:
                    cidrs:
                      description: Address ranges, such as `10.0.0.0/8`. A name matches by what it resolves to.
                      items:
                        type: string
                      nullable: true
                      type: array
                    hosts:
                      description: Host names, in which `*` stands for any characters.
                      items:
                        type: string
                      nullable: true
                      type: array
                    ports:
                      description: Ports, or ranges such as `5432-5439`. Defaults to all.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: array
                  type: object
                nullable: true
                type: array
              drainTimeout:
                description: >-
                  How long a pod that is being replaced keeps serving its open connections.
                  Defaults to 5s.
                type: string
              logins:
                description: >-
                  The database logins that its Tunnels can sign in with. With any, the pods get a
                  sidecar. Whoever sets them must be allowed to create pods or Deployments.
                items:
                  properties:
                    caSecretName:
                      description: Another Secret, from which only `ca.crt` is taken.
                      type: string
                    name:
                      description: What a Tunnel's `postgres.login` calls it. Required.
                      type: string
                    secretName:
                      description: >-
                        A Secret with `username`, `password`, `host` and `port`, and perhaps `dbname`,
                        `ca.crt` and `sslmode`. Required.
                      type: string
                  type: object
                type: array
              nodePool:
                description: >-
                  The NodePool whose nodes the pods run on. Whoever sets it must be allowed to
                  create pods or Deployments.
                type: string
              replicas:
                description: The number of Envoy pods. Defaults to 1.
                format: int32
                maximum: 100.0
                minimum: 0.0
                type: integer
              template:
                description: Changes to the pods.
                properties:
                  metadata:
                    description: >-
                      The pods' labels and annotations. Whoever sets them must be allowed to create
                      pods or Deployments.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the pods.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for the pods.
                        type: object
                    type: object
                  spec:
                    description: >-
                      The pods' spec. Whoever sets anything but `envoy.resources` must be allowed to
                      create pods or Deployments.
                    properties:
                      affinity:
                        description: As in a pod's spec.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      envoy:
                        description: The Envoy container.
                        properties:
                          image:
                            description: >-
                              The Envoy image. Defaults to Tollgate's own choice, which moves with upgrades.
                              Whoever sets it must be allowed to create pods or Deployments in the namespace.
                            type: string
                          resources:
                            description: CPU and memory. If given, it replaces the default as a whole.
                            properties:
                              claims:
                                description: "Must be empty: the pod declares no resource claims."
                                items:
                                  properties:
                                    name:
                                      description: The claim's name.
                                      type: string
                                    request:
                                      description: The request within the claim.
                                      type: string
                                  type: object
                                type: array
                              limits:
                                additionalProperties:
                                  x-kubernetes-preserve-unknown-fields: true
                                description: "The most that the container may use, such as `memory: 256Mi`."
                                type: object
                              requests:
                                additionalProperties:
                                  x-kubernetes-preserve-unknown-fields: true
                                description: "What the scheduler sets aside, such as `cpu: 100m`."
                                type: object
                            type: object
                        type: object
                      imagePullSecrets:
                        description: Secrets for pulling the image.
                        items:
                          description: An object in the same namespace.
                          properties:
                            name:
                              description: The object's name.
                              type: string
                          type: object
                          x-kubernetes-map-type: atomic
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Labels that a node must have to run the pods.
                        type: object
                      priorityClassName:
                        description: The pods' PriorityClass.
                        type: string
                      serviceAccountName:
                        description: >-
                          The pods' service account; its token is not mounted. Whoever sets it must be
                          allowed to create pods or Deployments.
                        type: string
                      tolerations:
                        description: As in a pod's spec.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      topologySpreadConstraints:
                        description: >-
                          As in a pod's spec. `labelSelector` defaults to the Proxy's own pods. Without
                          any, the pods spread over nodes and zones.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                    type: object
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: What Tollgate last saw of the Proxy.
            properties:
              conditions:
                description: Ready, Available and Progressing; and while a pod does not answer, Degraded.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last flipped.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word that programs can match.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              pods:
                description: >-
                  The pods that have started and are not known to have stopped, even if their
                  objects are gone.
                items:
                  properties:
                    address:
                      description: Its IP address.
                      type: string
                    name:
                      description: The pod's name.
                      type: string
                    node:
                      description: Its node.
                      type: string
                    terminationGracePeriodSeconds:
                      description: How long it may run once it is deleted.
                      format: int64
                      type: integer
                    uid:
                      description: Its uid.
                      type: string
                  type: object
                type: array
              ready:
                description: True when at least one Envoy pod is ready. The same as the Ready condition.
                type: boolean
              replicas:
                description: The pods that exist.
                format: int64
                type: integer
              selector:
                description: The label selector of the pods, for autoscalers.
                type: string
            type: object
        title: Proxy
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    tollgate.dev/revision: "3"
  name: tunnels.ktunnels.int128.github.io
spec:
  group: ktunnels.int128.github.io
  names:
    categories:
    - tollgate
    kind: Tunnel
    plural: tunnels
    singular: tunnel
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.ready
      name: Ready
      type: string
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .spec.port
      name: Port
      type: integer
    - jsonPath: .spec.proxy.name
      name: Proxy
      type: string
    - jsonPath: .status.transitPort
      name: Transit
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.sessions.requires
      name: Requires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A Tunnel is a Service that leads to a private host and port, for use with
          `kubectl port-forward`.
        properties:
          spec:
            description: Where the Tunnel leads, and through which Proxy.
            properties:
              connectTimeout:
                description: How long connecting to the destination may take. Defaults to 5s.
                type: string
              expose:
                description: >-
                  If given, even as `{}`, a second Service leads here from outside the cluster.
                  The settings must enable it.
                properties:
                  hostname:
                    description: A DNS name for external-dns to publish.
                    type: string
                  public:
                    description: Face the internet, which needs `sourceRanges`. Defaults to false.
                    type: boolean
                  sourceRanges:
                    description: >-
                      The address ranges that may connect, from outside the cluster or from a pod.
                      Port-forwards always may.
                    items:
                      type: string
                    nullable: true
                    type: array
                type: object
              healthCheck:
                description: >-
                  If given, even as `{}`, each pod connects to the destination regularly and the
                  Reachable condition gives the result. MySQL may block a host that does that.
                properties:
                  interval:
                    description: The time between checks. Defaults to 30s.
                    type: string
                type: object
              host:
                description: >-
                  The destination's DNS name or IP address, as the Proxy's pods see it, without
                  scheme or port. A final dot keeps a name off the search path. Required.
                maxLength: 1024
                minLength: 1
                type: string
              idleTimeout:
                description: >-
                  How long a connection may be silent before it is closed, such as `8h`. Defaults
                  to `0s`, which means for as long as both ends are alive. Changing it closes the
                  Tunnel's connections.
                type: string
              maxConnections:
                description: The most connections through each of the Proxy's pods. Defaults to 1024.
                format: int32
                minimum: 1.0
                type: integer
              port:
                description: >-
                  The destination's TCP port, which is also the port of the Tunnel's Service.
                  Required.
                format: int32
                maximum: 65535.0
                minimum: 1.0
                type: integer
              postgres:
                description: >-
                  Signs in to PostgreSQL for the holders of Sessions, and logs their statements.
                  Changing it ends the Sessions. Whoever sets it must be allowed to create pods or
                  Deployments.
                nullable: true
                properties:
                  login:
                    description: One of the Proxy's `logins`. Required.
                    type: string
                  memberOf:
                    description: >-
                      If given, each person gets a role of their own, in these groups. The first
                      group comes to own what they create.
                    items:
                      type: string
                    nullable: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              proxy:
                description: >-
                  The Proxy in this namespace that carries the traffic. Defaults to the one named
                  `default`.
                properties:
                  name:
                    description: The object's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              sessions:
                description: Access by Sessions, which name a person and expire.
                nullable: true
                properties:
                  approval:
                    description: "`required` makes everyone wait for another person's approval, whatever verbs they have, and ends the Sessions that have none. Defaults to `optional`."
                    enum:
                    - required
                    - optional
                    nullable: true
                    type: string
                  maxDuration:
                    description: >-
                      The longest Session, such as `1h`. It can only shorten `sessions.maxDuration`
                      in the settings.
                    nullable: true
                    type: string
                  reason:
                    description: "`required` refuses a Session without a reason. Defaults to `optional`."
                    enum:
                    - required
                    - optional
                    nullable: true
                    type: string
                  required:
                    description: >-
                      Whether only the holder of a Session gets through. Changing it closes the
                      Tunnel's connections. Required.
                    type: boolean
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: What Tollgate last saw of the Tunnel.
            properties:
              conditions:
                description: Ready; with a health check, Reachable; and with `expose`, Exposed.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last flipped.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word that programs can match.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              database:
                description: With `postgres`, the `dbname` in the login's Secret.
                type: string
              endpoints:
                description: With `expose`, the addresses to connect to, once they exist.
                items:
                  type: string
                type: array
              hostname:
                description: >-
                  With `expose.hostname`, the DNS name that the Tunnel holds. No other Tunnel can
                  take it.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              observedHost:
                description: The `spec.host` that `resolvedHost` was found for.
                type: string
              proxy:
                description: The Proxy that granted the transit port.
                type: string
              ready:
                description: >-
                  True when a port-forward opened now gets through Envoy. The same as the Ready
                  condition.
                type: boolean
              resolvedHost:
                description: >-
                  The full DNS name that `spec.host` first resolved as, and means until it is
                  edited. The policy judges its addresses, and Envoy dials it.
                type: string
              sessions:
                description: If Sessions are required, what the spec and the settings together ask of them.
                properties:
                  maxDuration:
                    description: The longest Session.
                    type: string
                  requires:
                    description: "`Approval` if everyone must wait for it, and otherwise `Session`."
                    enum:
                    - Session
                    - Approval
                    type: string
                  requiresReason:
                    description: Whether a Session must have a reason.
                    type: boolean
                required:
                - maxDuration
                - requires
                - requiresReason
                type: object
              transitPort:
                description: The port on the Proxy's pods that leads to the destination.
                format: int32
                type: integer
            type: object
        title: Tunnel
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    tollgate.dev/revision: "3"
  name: functions.tollgate.dev
spec:
  group: tollgate.dev
  names:
    categories:
    - tollgate
    kind: Function
    plural: functions
    singular: function
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.url
      name: URL
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .status.readyReplicas
      name: Pods
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A Function is a container that answers HTTP, with a Deployment, a Service and
          optionally a public URL.
        properties:
          spec:
            description: What the Function runs, how it scales, and who can reach it.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: Annotations for the Deployment, its pods and the Service.
                type: object
              args:
                description: Replaces the image's arguments.
                items:
                  type: string
                type: array
              command:
                description: Replaces the image's entrypoint.
                items:
                  type: string
                type: array
              deployer:
                description: "`raw` scales on CPU; `keda` scales on requests, down to zero, and needs KEDA's HTTP add-on. Defaults to `raw`."
                enum:
                - raw
                - keda
                type: string
              drainTimeout:
                description: >-
                  How long a pod that is stopping goes on with the requests that it has, from
                  `1s` to `1h`. Defaults to `5s`.
                type: string
              env:
                description: >-
                  Environment variables. Unless they are given, `PORT` is `port`, `ADDRESS` is
                  `0.0.0.0`, and `LISTEN_ADDRESS` follows a `port` other than 8080.
                items:
                  properties:
                    name:
                      description: The variable's name.
                      type: string
                    value:
                      description: Its value.
                      type: string
                    valueFrom:
                      description: Where its value comes from instead.
                      properties:
                        configMapKeyRef:
                          description: A key of a ConfigMap.
                          properties:
                            key:
                              description: The key in it.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            optional:
                              description: Start without it if it is missing.
                              type: boolean
                          type: object
                        fieldRef:
                          description: A field of the pod.
                          properties:
                            apiVersion:
                              description: Only `v1`, which is the default.
                              type: string
                            fieldPath:
                              description: Such as `metadata.name` or `status.podIP`.
                              type: string
                          type: object
                        resourceFieldRef:
                          description: A request or a limit of the container.
                          properties:
                            divisor:
                              description: The unit of the value, such as `1Mi`. Defaults to 1.
                              x-kubernetes-preserve-unknown-fields: true
                            resource:
                              description: Such as `limits.memory`.
                              type: string
                          type: object
                        secretKeyRef:
                          description: A key of a Secret.
                          properties:
                            key:
                              description: The key in it.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            optional:
                              description: Start without it if it is missing.
                              type: boolean
                          type: object
                      type: object
                  type: object
                type: array
              envFrom:
                description: Secrets and ConfigMaps whose keys all become environment variables.
                items:
                  properties:
                    configMapRef:
                      description: A ConfigMap.
                      properties:
                        name:
                          description: The object's name.
                          type: string
                        optional:
                          description: Start without it if it is missing.
                          type: boolean
                      type: object
                    prefix:
                      description: Put before each key to make the variable's name.
                      type: string
                    secretRef:
                      description: A Secret.
                      properties:
                        name:
                          description: The object's name.
                          type: string
                        optional:
                          description: Start without it if it is missing.
                          type: boolean
                      type: object
                  type: object
                type: array
              expose:
                description: How the Function is reached from outside the cluster. By default it is not.
                properties:
                  gateway:
                    description: "For `HTTPRoute`: the Gateway. Defaults to the one in the settings."
                    properties:
                      name:
                        description: The Gateway's name. Required.
                        type: string
                      namespace:
                        description: Its namespace. Defaults to the Function's.
                        type: string
                      sectionName:
                        description: One of its listeners. Defaults to all.
                        type: string
                    type: object
                  host:
                    description: The host name. Defaults to one under the domain in Tollgate's settings.
                    type: string
                  ingressClassName:
                    description: "For `Ingress`: the class. Defaults to the one in the settings, and then to the cluster's."
                    type: string
                  tlsSecretName:
                    description: "For `Ingress` with the `raw` deployer: a Secret with the host's certificate."
                    type: string
                  type:
                    description: The kind of object that exposes the Function.
                    enum:
                    - ClusterLocal
                    - HTTPRoute
                    - Ingress
                    - Route
                    type: string
                type: object
              health:
                description: How the kubelet probes the container.
                properties:
                  liveness:
                    description: >-
                      A path. With a `runtime` it defaults to `/health/liveness`; without one, only
                      the port is checked.
                    type: string
                  readiness:
                    description: >-
                      A path. With a `runtime` it defaults to `/health/readiness`; without one, only
                      the port is checked.
                    type: string
                  startupTimeout:
                    description: >-
                      How long the container may take to pass its first probe, from `1s` to `1h`.
                      Defaults to `5m`.
                    type: string
                  tcp:
                    description: >-
                      True only checks that the port is open, and false gives the default paths,
                      whatever the `runtime`.
                    type: boolean
                type: object
              image:
                description: The container image. Required, unless there is a `source`.
                type: string
              imagePullPolicy:
                description: >-
                  Defaults to `Always` for the tag `latest` or none, and otherwise to
                  `IfNotPresent`.
                enum:
                - Always
                - IfNotPresent
                - Never
                type: string
              imagePullSecrets:
                description: Secrets for pulling the image.
                items:
                  description: An object in the same namespace.
                  properties:
                    name:
                      description: The object's name.
                      type: string
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
              labels:
                additionalProperties:
                  type: string
                description: Labels for the Deployment, its pods and the Service.
                type: object
              nodePool:
                description: The NodePool whose nodes the pods and the builds run on.
                type: string
              port:
                description: The port that the container listens on. Defaults to 8080.
                format: int32
                maximum: 65535.0
                minimum: 1.0
                type: integer
              resources:
                description: >-
                  CPU and memory. A Function that scales on CPU and names no amount of it
                  requests 100m.
                properties:
                  claims:
                    description: "Must be empty: the pod declares no resource claims."
                    items:
                      properties:
                        name:
                          description: The claim's name.
                          type: string
                        request:
                          description: The request within the claim.
                          type: string
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: "The most that the container may use, such as `memory: 256Mi`."
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: "What the scheduler sets aside, such as `cpu: 100m`."
                    type: object
                type: object
              runAsUser:
                description: >-
                  The user and the group that the container runs as. Defaults to 1001. 0 is root,
                  which needs Pod Security `baseline`.
                format: int32
                minimum: 0.0
                type: integer
              runtime:
                description: >-
                  The language of a `func` image, such as `go` or `node`. It labels the children,
                  and selects `func`'s health paths.
                type: string
              scale:
                description: >-
                  How many pods run. Without it a `raw` Function starts one, and leaves the count
                  to you or your own autoscaler.
                properties:
                  max:
                    description: The most pods. Defaults to `min`, and with `keda` to at least 10.
                    format: int32
                    minimum: 0.0
                    type: integer
                  min:
                    description: The fewest pods. Defaults to 1, and with `keda` to 0.
                    format: int32
                    minimum: 0.0
                    type: integer
                type: object
              schedules:
                description: Calls that are made to the Function at set times. At most 20.
                items:
                  properties:
                    cron:
                      description: "When to call, as a CronJob writes it: five fields such as `30 2 * * mon-fri`, or a word such as `@daily`. Required."
                      type: string
                    name:
                      description: A name that no other schedule of the Function has. Required.
                      type: string
                    path:
                      description: The path, with any query, that gets a POST. Defaults to `/`.
                      type: string
                    timeZone:
                      description: A zone such as `Europe/Paris`. Defaults to UTC.
                      type: string
                    timeout:
                      description: How long the call may take, from `1s` to `24h`. Defaults to `5m`.
                      type: string
                  type: object
                type: array
              serviceAccountName:
                description: The service account that the pods run as. Without one, no token is mounted.
                type: string
              source:
                description: A repository to build the image from.
                properties:
                  buildRequest:
                    description: >-
                      Any text, such as a date. Changing it starts a new build, of the commit that
                      `git.ref` then points to.
                    type: string
                  contextDir:
                    description: The directory that holds the Dockerfile. Defaults to the top.
                    type: string
                  git:
                    description: The repository and its revision.
                    properties:
                      ref:
                        description: >-
                          A branch, a tag or a full commit id. A branch is built once, and not followed.
                          Defaults to `HEAD`.
                        type: string
                      url:
                        description: An https, http or git URL, without credentials. Required.
                        type: string
                    type: object
                  pushTo:
                    description: >-
                      The image repository that each build pushes to, under a tag of its own and any
                      that is given here. Required.
                    type: string
                  resources:
                    description: >-
                      The build's CPU, memory and disk. Unless they are given, it may use 4Gi of
                      `memory` and 20Gi of `ephemeral-storage`.
                    properties:
                      claims:
                        description: "Must be empty: the pod declares no resource claims."
                        items:
                          properties:
                            name:
                              description: The claim's name.
                              type: string
                            request:
                              description: The request within the claim.
                              type: string
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "The most that the container may use, such as `memory: 256Mi`."
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "What the scheduler sets aside, such as `cpu: 100m`."
                        type: object
                    type: object
                  secret:
                    description: >-
                      A Secret with `.dockerconfigjson` for the registry, `git-credentials` for the
                      repository, or both.
                    type: string
                type: object
              volumes:
                description: Volumes, each with a path and one source.
                items:
                  properties:
                    configMap:
                      description: The name of a ConfigMap.
                      type: string
                    emptyDir:
                      description: A scratch directory that lasts as long as the pod.
                      properties:
                        medium:
                          description: "`Memory` for a tmpfs. Defaults to the node's disk."
                          type: string
                        sizeLimit:
                          description: The most that it may hold.
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    path:
                      description: Where it is mounted. Required.
                      type: string
                    persistentVolumeClaim:
                      description: A PersistentVolumeClaim.
                      properties:
                        claimName:
                          description: The claim's name.
                          type: string
                        readOnly:
                          description: Mount it read-only.
                          type: boolean
                      type: object
                    secret:
                      description: The name of a Secret.
                      type: string
                  type: object
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            description: What Tollgate last saw of the Function.
            properties:
              address:
                description: Where it is reached from inside the cluster.
                type: string
              builtCommit:
                description: The commit that it was built from.
                type: string
              builtFrom:
                description: Fingerprints of parts of that `source`.
                properties:
                  commit:
                    description: Of the fields that decide which commit is built.
                    type: string
                  image:
                    description: Of the fields that decide which image a commit gives.
                    type: string
                type: object
              builtImage:
                description: With `source`, the last image that was built, by digest.
                type: string
              builtSource:
                description: A fingerprint of the `source` that it stands for, without `buildRequest`.
                type: string
              conditions:
                description: >-
                  Ready, Available, Progressing; with `expose`, Exposed; with `source`, Built;
                  with `schedules`, Scheduled; and with an autoscaler, ScalingActive.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last flipped.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word that programs can match.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fetched:
                description: >-
                  The commit of a build that is running or has failed. Any other try builds the
                  same.
                properties:
                  commit:
                    description: Its id.
                    type: string
                  from:
                    description: What `builtFrom.commit` will be.
                    type: string
                type: object
              host:
                description: With `expose`, the host that the Function holds. No other Function can take it.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              readyReplicas:
                description: The pods that are ready.
                format: int64
                type: integer
              readyTemplate:
                description: With `keda`, a fingerprint of the last pod template that had a ready pod.
                type: string
              replicas:
                description: The pods that exist.
                format: int64
                type: integer
              revisions:
                description: The last ten versions that were rolled out, oldest first.
                items:
                  properties:
                    builtFrom:
                      description: The `builtFrom.image` of that build.
                      type: string
                    commit:
                      description: The commit that the image was built from.
                      type: string
                    image:
                      description: The image that it runs.
                      type: string
                    name:
                      description: The ControllerRevision that holds its spec.
                      type: string
                    number:
                      description: It rises with each rollout.
                      format: int64
                      type: integer
                    time:
                      description: When its rollout began.
                      type: string
                  type: object
                type: array
              scaledByKeda:
                description: True from when KEDA may set the number of pods until its objects are gone.
                type: boolean
              schedules:
                description: How each schedule last ran.
                items:
                  properties:
                    failure:
                      description: Why the last run failed, if it did.
                      type: string
                    lastJob:
                      description: The Job of the last run that has ended.
                      type: string
                    lastRunTime:
                      description: When that run began.
                      type: string
                    lastSuccessfulTime:
                      description: When the last run that succeeded began.
                      type: string
                    name:
                      description: The schedule's name.
                      type: string
                  type: object
                type: array
              url:
                description: Where the Function is reached from outside, once a router has admitted it.
                type: string
              wake:
                description: With `keda`, the last request of `tollgate invoke` for a pod.
                properties:
                  request:
                    description: The value of the annotation `tollgate.dev/wake`.
                    type: string
                  until:
                    description: Until when a pod is kept for it.
                    type: string
                type: object
            type: object
        title: Function
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    tollgate.dev/revision: "3"
  name: nodepools.tollgate.dev
spec:
  group: tollgate.dev
  names:
    categories:
    - tollgate
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.instanceType
      name: Type
      type: string
    - jsonPath: .spec.size
      name: Size
      type: integer
    - jsonPath: .status.epochs[?(@.state=="Current")].number
      name: Epoch
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A NodePool is a few nodes that Proxies and Functions can be confined to, such
          as those that a database's firewall admits.
        properties:
          spec:
            description: Which machines, and how many.
            properties:
              instanceType:
                description: >-
                  The nodes' `node.kubernetes.io/instance-type`. Changing it starts the next
                  epoch. Required.
                type: string
              nodeClass:
                description: The EC2NodeClass, which `aws` requires. Changing it starts the next epoch.
                type: string
              size:
                description: The most nodes. Changing it scales the current epoch. Required.
                format: int32
                minimum: 0.0
                type: integer
            type: object
          status:
            default:
              observedGeneration: -1
            description: What Tollgate last saw of the NodePool.
            properties:
              conditions:
                description: Ready, with the reason when it is false.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last flipped.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word that programs can match.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              epochs:
                description: The generations of machines that exist, the current one last.
                items:
                  properties:
                    instanceType:
                      description: The epoch's instance type.
                      type: string
                    nodeClass:
                      description: Its node class.
                      type: string
                    number:
                      description: It counts up from 1.
                      format: int64
                      type: integer
                    readyNodes:
                      description: Its nodes that are ready.
                      format: int64
                      type: integer
                    size:
                      description: The most nodes that it may have.
                      format: int32
                      type: integer
                    state:
                      description: "`Current` takes new pods. `Retiring` goes once no pod uses it."
                      enum:
                      - Current
                      - Retiring
                      type: string
                  required:
                  - instanceType
                  - number
                  - readyNodes
                  - size
                  - state
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
            type: object
        title: NodePool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    tollgate.dev/revision: "3"
  name: sessions.tollgate.dev
spec:
  group: tollgate.dev
  names:
    kind: Session
    plural: sessions
    singular: session
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.stamp.user.username
      name: User
      type: string
    - jsonPath: .spec.tunnel
      name: Tunnel
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A Session is one person's access to one Tunnel, for a limited time. `tollgate
          connect` makes it.
        properties:
          spec:
            description: >-
              What is asked for. After the request it can only be approved, denied or ended,
              each once.
            properties:
              approvalNote:
                description: With `approved`, the approver's reason. At most 500 characters.
                type: string
              approved:
                description: An approver sets it to true, which starts a Session that waits for approval.
                type: boolean
              approvedDuration:
                description: With `approved`, a shorter time to grant than `duration`.
                type: string
              denied:
                description: >-
                  An approver sets it to true, which refuses a Session that waits for approval,
                  and sets `ended`.
                type: boolean
              duration:
                description: >-
                  How long the Session lasts once it is active, such as `2h`. Defaults to
                  `sessions.defaultDuration` in the settings.
                type: string
              endNote:
                description: With `denied` or `ended`, the reason for that. At most 500 characters.
                type: string
              ended:
                description: The holder or an approver sets it to true, which ends the Session.
                type: boolean
              publicKey:
                description: The P-256 public key, in PEM, whose private key opens connections. Required.
                type: string
              reason:
                description: Why access is needed, for the approver and the record. At most 500 characters.
                type: string
              stamp:
                description: What admission found out. Whatever a client sends here is replaced.
                properties:
                  approval:
                    description: Who approved the Session.
                    properties:
                      time:
                        description: When, in Unix seconds.
                        format: int64
                        type: integer
                      username:
                        description: The user's name.
                        type: string
                    type: object
                  destination:
                    description: The Tunnel's host and port. Changing either ends the Session.
                    type: string
                  end:
                    description: Who ended the Session.
                    properties:
                      time:
                        description: When, in Unix seconds.
                        format: int64
                        type: integer
                      username:
                        description: The user's name.
                        type: string
                    type: object
                  externalAuthorizer:
                    description: Whether another authorizer than RBAC gave the holder the verb.
                    type: boolean
                  needsApproval:
                    description: Whether the holder had only the verb `request`, or the Tunnel requires approval.
                    type: boolean
                  proxy:
                    description: The Tunnel's Proxy. Changing it ends the Session.
                    type: string
                  sealedExtra:
                    description: >-
                      What else the authenticator gave, encrypted, as it can hold credentials. Access
                      reviews need it.
                    type: string
                  signature:
                    description: Shows that the Session passed admission.
                    type: string
                  time:
                    description: When the request was made, in Unix seconds.
                    format: int64
                    type: integer
                  tunnelRevision:
                    description: >-
                      The Tunnel's annotation `tollgate.dev/sessions-revision`. A change that is
                      undone has still ended the Session.
                    format: int64
                    type: integer
                  tunnelUid:
                    description: The Tunnel's uid. A Tunnel that is created again inherits no Session.
                    type: string
                  user:
                    description: The holder, as the API server knew them.
                    properties:
                      extra:
                        additionalProperties:
                          items:
                            type: string
                          type: array
                        description: Only in a Session of format 2. See `sealedExtra`.
                        type: object
                      groups:
                        description: The groups at the time of the request.
                        items:
                          type: string
                        type: array
                      uid:
                        description: The uid, if the authenticator gives one.
                        type: string
                      username:
                        description: The name.
                        type: string
                    type: object
                type: object
              tunnel:
                description: The Tunnel in this namespace. Required.
                type: string
            type: object
          status:
            description: What Tollgate last saw of the Session.
            properties:
              closedAt:
                description: By when its last connection had closed.
                type: string
              conditions:
                description: Ready, whose reason says why a Session ended; and after the end, Closed.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last flipped.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word that programs can match.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endedAt:
                description: When it ended. It is deleted `sessions.retain` later.
                type: string
              expiresAt:
                description: When it expires, or would have.
                type: string
              logged:
                description: The events that are in Tollgate's log.
                items:
                  enum:
                  - requested
                  - approved
                  - denied
                  - started
                  - ended
                  - closed
                  type: string
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              pods:
                description: If its Tunnel signs in, the pods whose logs can have its statements.
                items:
                  type: string
                type: array
              startedAt:
                description: When the Session became active.
                type: string
              state:
                description: Pending, Active, Ending until every pod has confirmed the end, or Ended.
                enum:
                - Pending
                - Active
                - Ending
                - Ended
                type: string
              undelivered:
                description: The notices that an endpoint has yet to accept.
                items:
                  properties:
                    endpoint:
                      description: Its name in the settings.
                      type: string
                    event:
                      description: What has happened.
                      enum:
                      - requested
                      - approved
                      - denied
                      - started
                      - ended
                      - closed
                      type: string
                  required:
                  - endpoint
                  - event
                  type: object
                type: array
            type: object
        title: Session
        type: object
    served: true
    storage: true
    subresources:
      status: {}
