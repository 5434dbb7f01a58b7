---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: clusters.slipway.dev
spec:
  group: slipway.dev
  names:
    categories:
    - slipway
    kind: Cluster
    listKind: ClusterList
    plural: clusters
    singular: cluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.power
      name: Power
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.id
      name: ID
      priority: 1
      type: string
    - jsonPath: .status.host
      name: Host
      priority: 1
      type: string
    - jsonPath: .status.endpoint
      name: Endpoint
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Cluster is a k3s control plane with its own certificate authorities
          and datastore.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: spec is what the cluster should be. An empty spec is valid.
            properties:
              addons:
                description: addons are what it gets with its first NodePool or JoinToken.
                properties:
                  dns:
                    description: dns is CoreDNS.
                    properties:
                      enabled:
                        description: enabled is true by default. Turn it off to run
                          your own, at the tenth address of serviceCIDR.
                        type: boolean
                      image:
                        description: image replaces the one that k3s names.
                        maxLength: 512
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$
                        type: string
                      replicas:
                        description: replicas defaults to 1.
                        format: int32
                        maximum: 100
                        minimum: 1
                        type: integer
                    type: object
                  localPathStorage:
                    description: localPathStorage is a default StorageClass whose
                      volumes are folders on a node.
                    type: boolean
                  metricsServer:
                    description: metricsServer serves kubectl top and the horizontal
                      pod autoscaler.
                    type: boolean
                  networkPolicy:
                    description: networkPolicy has the nodes enforce NetworkPolicies.
                      A change replaces them.
                    type: boolean
                  serviceLB:
                    description: |-
                      serviceLB opens the ports of a Service of the type LoadBalancer on every node. A change rolls the
                      control plane, and replaces the nodes.
                    type: boolean
                type: object
              adminAccess:
                description: |-
                  adminAccess lists the address ranges from which clients may use the cluster, on every route but the nodes'.
                  Without it, they may from everywhere.
                items:
                  maxLength: 49
                  type: string
                  x-kubernetes-validations:
                  - message: must be an address range, such as 203.0.113.0/24 or 203.0.113.7/32
                    rule: isCIDR(self)
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              apiServer:
                description: apiServer configures the cluster's kube-apiserver.
                properties:
                  apiAudiences:
                    description: |-
                      apiAudiences are the audiences of which a service-account token needs one. They default to the
                      issuers, and https://kubernetes.default.svc.<dnsDomain>.
                    items:
                      maxLength: 1024
                      pattern: ^[^\s,"\x00]+$
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: set
                  audit:
                    description: audit configures the audit log, which is on by default.
                    properties:
                      level:
                        description: level defaults to Metadata. Secrets and tokens
                          are never logged above that.
                        enum:
                        - None
                        - Metadata
                        - Request
                        - RequestResponse
                        type: string
                      maxAgeDays:
                        description: maxAgeDays is how long a rotated file is kept.
                          It defaults to 7.
                        format: int32
                        maximum: 36500
                        minimum: 1
                        type: integer
                      maxBackups:
                        description: maxBackups is how many rotated files are kept.
                          It defaults to 7.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      maxSizeMB:
                        description: maxSizeMB is the size at which a file is rotated.
                          It defaults to 10.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                    type: object
                  disableAdmissionPlugins:
                    description: disableAdmissionPlugins are turned off.
                    items:
                      maxLength: 64
                      pattern: ^[A-Za-z0-9]+$
                      type: string
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  enableAdmissionPlugins:
                    description: enableAdmissionPlugins are turned on besides the
                      default ones and NodeRestriction.
                    items:
                      maxLength: 64
                      pattern: ^[A-Za-z0-9]+$
                      type: string
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  featureGates:
                    additionalProperties:
                      type: boolean
                    description: featureGates turns Kubernetes features on or off,
                      in the whole control plane.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a feature gate's name holds only letters and digits
                      rule: self.all(k, k.matches('^[A-Za-z0-9]{1,100}$'))
                  oidc:
                    description: oidc makes the cluster accept the ID tokens of an
                      OpenID Connect issuer, on the direct route.
                    properties:
                      certificateAuthority:
                        description: certificateAuthority, in PEM, verifies the issuer
                          in place of the host's authorities.
                        maxLength: 65536
                        type: string
                        x-kubernetes-validations:
                        - message: must be a certificate in PEM, not base64 of one
                          rule: self.contains('-----BEGIN CERTIFICATE-----')
                      clientID:
                        description: clientID is the audience that a token has to
                          name.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      groupsClaim:
                        description: groupsClaim holds the user's groups. Without
                          it, users have none.
                        maxLength: 256
                        type: string
                      groupsPrefix:
                        default: 'oidc:'
                        description: groupsPrefix goes before each group.
                        maxLength: 256
                        type: string
                      issuerURL:
                        description: |-
                          issuerURL is where the issuer's discovery document is found. It is reached through the
                          operator's egress policy.
                        maxLength: 1024
                        pattern: ^https://[^\s?#]+$
                        type: string
                      requiredClaims:
                        additionalProperties:
                          type: string
                        description: requiredClaims have to be in a token, with these
                          values.
                        maxProperties: 16
                        type: object
                        x-kubernetes-validations:
                        - message: a claim's name has at most 256 characters, and
                            its value at most 1024
                          optionalOldSelf: true
                          rule: self.all(k, k.size() <= 256 && self[k].size() <= 1024)
                            || (oldSelf.hasValue() && self == oldSelf.value())
                      usernameClaim:
                        default: sub
                        description: usernameClaim holds the user's name.
                        maxLength: 256
                        minLength: 1
                        type: string
                      usernamePrefix:
                        default: 'oidc:'
                        description: usernamePrefix goes before the user's name.
                        maxLength: 256
                        type: string
                    required:
                    - clientID
                    - issuerURL
                    type: object
                  runtimeConfig:
                    additionalProperties:
                      type: boolean
                    description: runtimeConfig turns APIs on or off, by group/version
                      or group/version/resource.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key is group/version or group/version/resource, such
                        as storage.k8s.io/v1beta1
                      rule: self.all(k, k.matches('^[a-z0-9./-]{1,200}$'))
                    - message: turns off an API that the control plane cannot run
                        without
                      rule: '[''api/all'', ''api/ga'', ''api/v1'', ''v1'', ''admissionregistration.k8s.io/v1'',
                        ''apiextensions.k8s.io/v1'', ''apiregistration.k8s.io/v1'',
                        ''authentication.k8s.io/v1'', ''authorization.k8s.io/v1'',
                        ''coordination.k8s.io/v1'', ''discovery.k8s.io/v1'', ''networking.k8s.io/v1'',
                        ''rbac.authorization.k8s.io/v1'', ''scheduling.k8s.io/v1''].all(api,
                        !(api in self) || self[api])'
                  serviceAccountIssuer:
                    description: |-
                      serviceAccountIssuer is the issuer of new service-account tokens. The default,
                      https://<id>.slipway.internal, is unique to the cluster, and its tokens are always accepted.
                    maxLength: 1024
                    pattern: ^https://[^\s,?#"]+$
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .disableAdmissionPlugins
                  message: a plugin cannot be both enabled and disabled
                  rule: '!has(self.enableAdmissionPlugins) || !has(self.disableAdmissionPlugins)
                    || !self.enableAdmissionPlugins.exists(p, p in self.disableAdmissionPlugins)'
              channel:
                default: stable
                description: |-
                  channel names the channel of the operator's catalogue that picks the version of a cluster
                  that is not pinned.
                maxLength: 63
                minLength: 1
                type: string
              controllerManager:
                description: controllerManager configures its kube-controller-manager.
                properties:
                  autoscalerDownscaleStabilization:
                    description: autoscalerDownscaleStabilization is how long one
                      waits before it removes pods. It defaults to 5m.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 24h, such as 30s or 10m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                        && duration(self) >= duration('1s') && duration(self) <= duration('24h')
                  autoscalerSyncPeriod:
                    description: autoscalerSyncPeriod is how often a HorizontalPodAutoscaler
                      is looked at. It defaults to 15s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 1h, such as 5s or 1m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                        && duration(self) >= duration('1s') && duration(self) <= duration('1h')
                  nodeMonitorGracePeriod:
                    description: nodeMonitorGracePeriod is how long a node may be
                      silent before it is NotReady. It defaults to 50s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 20s to 1h, such as 30s or 2m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                        && duration(self) >= duration('20s') && duration(self) <=
                        duration('1h')
                  terminatedPodGCThreshold:
                    description: terminatedPodGCThreshold is how many finished pods
                      are kept. It defaults to 12500.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                type: object
              datastore:
                description: datastore is SQLite or Postgres. Without it, the operator's
                  default applies. It is immutable.
                enum:
                - SQLite
                - Postgres
                type: string
              from:
                description: 'from starts the cluster as a clone: with a snapshot''s
                  objects, and its own identity.'
                properties:
                  snapshot:
                    description: snapshot names a Snapshot of this workspace.
                    maxLength: 200
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - snapshot
                type: object
              hostSelector:
                additionalProperties:
                  description: LabelValue is the value of a label or a taint.
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: hostSelector holds labels, such as a zone, that the cluster's
                  host must carry. A change can move the cluster.
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: must hold only label keys, of at most 317 characters
                  rule: self.all(key, key.size() <= 317)
              idleTimeout:
                default: 15m
                description: idleTimeout is how long an Auto cluster stays awake with
                  no request and no open watch.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 87600h, such as 15m or 2h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('1s') && duration(self) <= duration('87600h')
              inheritAccess:
                description: |-
                  inheritAccess has a clone take what its spec leaves out of secrets, adminAccess, nodeAccess and apiServer
                  from its source. With false, what is left out has its usual default. It defaults to true.
                type: boolean
              issueKubeconfig:
                default: true
                description: |-
                  issueKubeconfig makes Slipway keep a self-renewing admin kubeconfig in that Secret.
                  Turning it off deletes the Secret and revokes the kubeconfig.
                type: boolean
              kubeProxy:
                description: kubeProxy configures kube-proxy on its nodes.
                properties:
                  mode:
                    description: mode is IPTables, which is the default, or NFTables,
                      or Disabled for a CNI that does its work.
                    enum:
                    - IPTables
                    - NFTables
                    - Disabled
                    type: string
                type: object
              kubeconfigSecretRef:
                description: |-
                  kubeconfigSecretRef names the Secret, in this workspace, that gets the admin kubeconfig.
                  It defaults to <cluster name>-kubeconfig in the namespace "default".
                properties:
                  name:
                    description: name has a default that is made from the name of
                      the Secret's owner.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: namespace must exist. It defaults to "default".
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                type: object
              mount:
                default: true
                description: mount makes a child workspace of the same name that leads
                  into the cluster.
                type: boolean
              networking:
                default: {}
                description: networking holds the cluster's address ranges and DNS
                  domain. It is immutable.
                properties:
                  cni:
                    default: Flannel
                    description: cni is Flannel, or None to install your own.
                    enum:
                    - Flannel
                    - None
                    type: string
                    x-kubernetes-validations:
                    - message: is immutable
                      rule: self == oldSelf
                  dnsDomain:
                    default: cluster.local
                    description: dnsDomain is the DNS suffix of the cluster's Services.
                    maxLength: 120
                    type: string
                    x-kubernetes-validations:
                    - message: must be a lower-case DNS name, such as cluster.local
                      rule: self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?([.][a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$')
                    - message: is immutable
                      rule: self == oldSelf
                  podCIDR:
                    default: 10.42.0.0/16
                    description: podCIDR is the IPv4 range of the pods, from /8 to
                      /24. Each node takes a /24 of it.
                    maxLength: 43
                    type: string
                    x-kubernetes-validations:
                    - message: must be an IPv4 range with no host bits set, such as
                        10.42.0.0/16
                      rule: isCIDR(self) && cidr(self).ip().family() == 4 && self
                        == string(cidr(self).masked())
                    - message: must be a unicast range from /8 to /24
                      rule: '!isCIDR(self) || (cidr(self).prefixLength() >= 8 && cidr(self).prefixLength()
                        <= 24 && cidr(self).ip().isGlobalUnicast())'
                    - message: is immutable
                      rule: self == oldSelf
                  serviceCIDR:
                    default: 10.43.0.0/16
                    description: serviceCIDR is the IPv4 range of the Services, from
                      /12 to /28.
                    maxLength: 43
                    type: string
                    x-kubernetes-validations:
                    - message: must be an IPv4 range with no host bits set, such as
                        10.43.0.0/16
                      rule: isCIDR(self) && cidr(self).ip().family() == 4 && self
                        == string(cidr(self).masked())
                    - message: must be a unicast range from /12 to /28
                      rule: '!isCIDR(self) || (cidr(self).prefixLength() >= 12 &&
                        cidr(self).prefixLength() <= 28 && cidr(self).ip().isGlobalUnicast())'
                    - message: is immutable
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - fieldPath: .serviceCIDR
                  message: podCIDR and serviceCIDR must not overlap
                  rule: '!has(self.podCIDR) || !has(self.serviceCIDR) || !isCIDR(self.podCIDR)
                    || !isCIDR(self.serviceCIDR) || !(cidr(self.podCIDR).containsIP(cidr(self.serviceCIDR).ip())
                    || cidr(self.serviceCIDR).containsIP(cidr(self.podCIDR).ip()))'
              nodeAccess:
                description: |-
                  nodeAccess lists the address ranges from which nodes and pods may use the cluster's node port.
                  Without it, they may from everywhere.
                items:
                  maxLength: 49
                  type: string
                  x-kubernetes-validations:
                  - message: must be an address range, such as 203.0.113.0/24 or 203.0.113.7/32
                    rule: isCIDR(self)
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              power:
                default: Auto
                description: power is Auto, to sleep when idle and wake on a request,
                  or On, or Off.
                enum:
                - Auto
                - "On"
                - "Off"
                type: string
              restartedAt:
                description: restartedAt rolls the control plane to its other slot
                  whenever it changes. It is meant for a time.
                maxLength: 64
                type: string
              restore:
                description: restore replaces the cluster's objects with a snapshot's,
                  at most once for each value that it is given.
                properties:
                  requestedAt:
                    description: requestedAt restores the same snapshot again whenever
                      it gets a new value. It is meant for a time.
                    maxLength: 64
                    type: string
                  snapshot:
                    description: snapshot names a Snapshot of this workspace.
                    maxLength: 200
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - snapshot
                type: object
              scheduler:
                description: scheduler configures its kube-scheduler.
                properties:
                  scoringStrategy:
                    description: |-
                      scoringStrategy is LeastAllocated, which spreads pods and is the default, or MostAllocated, which
                      packs them onto few nodes.
                    enum:
                    - LeastAllocated
                    - MostAllocated
                    type: string
                type: object
              secrets:
                default: {}
                description: secrets bridges the cluster to this workspace's Vault.
                properties:
                  access:
                    description: access is ReadOnly, which is the default, or ReadWrite
                      for PushSecrets.
                    enum:
                    - ReadOnly
                    - ReadWrite
                    type: string
                  enabled:
                    description: |-
                      enabled gives the cluster the kinds of External Secrets, and the ClusterSecretStore "workspace".
                      Turning it off removes that store and Slipway's webhook, and leaves everything else.
                      It defaults to true.
                    type: boolean
                  paths:
                    description: |-
                      paths are the only parts of the Vault that the cluster reaches. "app" is the secret app and all
                      under app/, and "app/" or "app/*" is only what is under it. Without paths, it reaches all.
                    items:
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: 'must be a path such as app or team/app/*, of letters,
                          digits and -_.@=: with no . or .. part'
                        rule: self.matches('^[-A-Za-z0-9_.@=:]+(/[-A-Za-z0-9_.@=:]+)*(/[*]?)?$')
                          && !self.matches('(^|/)[.][.]?(/|$)')
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                type: object
              snapshots:
                description: snapshots takes Snapshots on a schedule.
                properties:
                  keep:
                    default: 7
                    description: keep is how many of them are kept.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  schedule:
                    description: |-
                      schedule is in cron's five fields, in UTC, or one of @hourly, @daily, @weekly, @monthly and
                      "@every DURATION". A cluster that has not changed since the last one is skipped.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: must be five cron fields, such as '0 3 * * *', or @hourly,
                        @daily, @weekly, @monthly or '@every 6h'
                      rule: self.matches('^(@(hourly|daily|weekly|monthly)|@every
                        ([0-9]{1,6}(h|m|s)){1,3}|[-0-9*/,]+( +[-0-9A-Za-z*?/,]+){4})$')
                required:
                - schedule
                type: object
              tlsSANs:
                description: |-
                  tlsSANs are more DNS names and IP addresses for the serving certificate. A client that asks the
                  endpoint for one of these names reaches this cluster, so a name can be only one cluster's.
                items:
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - message: must be an IP address, or a lower-case DNS name with
                      no wildcard
                    rule: isIP(self) || self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?([.][a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$')
                maxItems: 32
                type: array
                x-kubernetes-list-type: set
              ttl:
                description: |-
                  ttl has the Cluster deleted this long after its creation. It can be changed: a value that has already
                  run out counts from the change.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 10s to 87600h, such as 30m or 24h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('10s') && duration(self) <= duration('87600h')
              updatePolicy:
                default: Automatic
                description: |-
                  updatePolicy is for a cluster that is not pinned. Automatic follows its channel's patch releases,
                  and External stays on the version that the channel first picked.
                enum:
                - Automatic
                - External
                type: string
              version:
                description: |-
                  version pins the cluster to a k3s version from the operator's catalogue, such as
                  v1.35.1+k3s1. Without it, the channel picks. A change rolls the control plane.
                maxLength: 64
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .from
              message: 'can be set only at creation: use spec.restore'
              rule: '!has(self.from) || (has(oldSelf.from) && self.from == oldSelf.from)'
            - fieldPath: .datastore
              message: 'is immutable: clone the cluster instead'
              rule: has(self.datastore) == has(oldSelf.datastore) && (!has(self.datastore)
                || self.datastore == oldSelf.datastore)
          status:
            description: status is what the provider last saw. It is output only.
            properties:
              URL:
                description: URL is where the cluster's API takes a kcp bearer token.
                  It is what kcp mounts.
                maxLength: 2048
                type: string
              activeSlot:
                description: 'activeSlot is the slot that serves: a or b.'
                maxLength: 32
                type: string
              audit:
                description: audit is how much of the audit log is kept, within the
                  operator's caps.
                properties:
                  maxAgeDays:
                    description: maxAgeDays is how long a rotated file is kept. It
                      defaults to 7.
                    format: int32
                    maximum: 36500
                    minimum: 1
                    type: integer
                  maxBackups:
                    description: maxBackups is how many rotated files are kept. It
                      defaults to 7.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  maxSizeMB:
                    description: maxSizeMB is the size at which a file is rotated.
                      It defaults to 10.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                type: object
              conditions:
                description: conditions are Ready, KubeconfigReady, Mounted, SecretsReady,
                  UpToDate, Placed, WithinPolicy, AddonsReady, Restored and SnapshotsScheduled.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              datastore:
                description: datastore is the one that the cluster has been given.
                enum:
                - SQLite
                - Postgres
                type: string
              endpoint:
                description: endpoint is where the cluster's API takes the cluster's
                  own credentials.
                maxLength: 2048
                type: string
              expiresAt:
                description: expiresAt is when spec.ttl runs out.
                format: date-time
                type: string
              host:
                description: host is the name of the host that has the cluster.
                maxLength: 253
                type: string
              id:
                description: id is the cluster's random identifier. A cluster that
                  is deleted and created again has a new one.
                maxLength: 64
                type: string
              inherited:
                description: inherited is what a clone has from its source. It applies
                  wherever the spec leaves a field out.
                properties:
                  adminAccess:
                    description: adminAccess is as in a Cluster's spec.
                    items:
                      maxLength: 49
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  apiServer:
                    description: apiServer is as in a Cluster's spec.
                    properties:
                      apiAudiences:
                        description: |-
                          apiAudiences are the audiences of which a service-account token needs one. They default to the
                          issuers, and https://kubernetes.default.svc.<dnsDomain>.
                        items:
                          maxLength: 1024
                          pattern: ^[^\s,"\x00]+$
                          type: string
                        maxItems: 16
                        type: array
                        x-kubernetes-list-type: set
                      audit:
                        description: audit configures the audit log, which is on by
                          default.
                        properties:
                          level:
                            description: level defaults to Metadata. Secrets and tokens
                              are never logged above that.
                            enum:
                            - None
                            - Metadata
                            - Request
                            - RequestResponse
                            type: string
                          maxAgeDays:
                            description: maxAgeDays is how long a rotated file is
                              kept. It defaults to 7.
                            format: int32
                            maximum: 36500
                            minimum: 1
                            type: integer
                          maxBackups:
                            description: maxBackups is how many rotated files are
                              kept. It defaults to 7.
                            format: int32
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          maxSizeMB:
                            description: maxSizeMB is the size at which a file is
                              rotated. It defaults to 10.
                            format: int32
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                        type: object
                      disableAdmissionPlugins:
                        description: disableAdmissionPlugins are turned off.
                        items:
                          maxLength: 64
                          pattern: ^[A-Za-z0-9]+$
                          type: string
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: set
                      enableAdmissionPlugins:
                        description: enableAdmissionPlugins are turned on besides
                          the default ones and NodeRestriction.
                        items:
                          maxLength: 64
                          pattern: ^[A-Za-z0-9]+$
                          type: string
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: set
                      featureGates:
                        additionalProperties:
                          type: boolean
                        description: featureGates turns Kubernetes features on or
                          off, in the whole control plane.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: a feature gate's name holds only letters and digits
                          rule: self.all(k, k.matches('^[A-Za-z0-9]{1,100}$'))
                      oidc:
                        description: oidc makes the cluster accept the ID tokens of
                          an OpenID Connect issuer, on the direct route.
                        properties:
                          certificateAuthority:
                            description: certificateAuthority, in PEM, verifies the
                              issuer in place of the host's authorities.
                            maxLength: 65536
                            type: string
                            x-kubernetes-validations:
                            - message: must be a certificate in PEM, not base64 of
                                one
                              rule: self.contains('-----BEGIN CERTIFICATE-----')
                          clientID:
                            description: clientID is the audience that a token has
                              to name.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          groupsClaim:
                            description: groupsClaim holds the user's groups. Without
                              it, users have none.
                            maxLength: 256
                            type: string
                          groupsPrefix:
                            default: 'oidc:'
                            description: groupsPrefix goes before each group.
                            maxLength: 256
                            type: string
                          issuerURL:
                            description: |-
                              issuerURL is where the issuer's discovery document is found. It is reached through the
                              operator's egress policy.
                            maxLength: 1024
                            pattern: ^https://[^\s?#]+$
                            type: string
                          requiredClaims:
                            additionalProperties:
                              type: string
                            description: requiredClaims have to be in a token, with
                              these values.
                            maxProperties: 16
                            type: object
                            x-kubernetes-validations:
                            - message: a claim's name has at most 256 characters,
                                and its value at most 1024
                              optionalOldSelf: true
                              rule: self.all(k, k.size() <= 256 && self[k].size()
                                <= 1024) || (oldSelf.hasValue() && self == oldSelf.value())
                          usernameClaim:
                            default: sub
                            description: usernameClaim holds the user's name.
                            maxLength: 256
                            minLength: 1
                            type: string
                          usernamePrefix:
                            default: 'oidc:'
                            description: usernamePrefix goes before the user's name.
                            maxLength: 256
                            type: string
                        required:
                        - clientID
                        - issuerURL
                        type: object
                      runtimeConfig:
                        additionalProperties:
                          type: boolean
                        description: runtimeConfig turns APIs on or off, by group/version
                          or group/version/resource.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: a key is group/version or group/version/resource,
                            such as storage.k8s.io/v1beta1
                          rule: self.all(k, k.matches('^[a-z0-9./-]{1,200}$'))
                        - message: turns off an API that the control plane cannot
                            run without
                          rule: '[''api/all'', ''api/ga'', ''api/v1'', ''v1'', ''admissionregistration.k8s.io/v1'',
                            ''apiextensions.k8s.io/v1'', ''apiregistration.k8s.io/v1'',
                            ''authentication.k8s.io/v1'', ''authorization.k8s.io/v1'',
                            ''coordination.k8s.io/v1'', ''discovery.k8s.io/v1'', ''networking.k8s.io/v1'',
                            ''rbac.authorization.k8s.io/v1'', ''scheduling.k8s.io/v1''].all(api,
                            !(api in self) || self[api])'
                      serviceAccountIssuer:
                        description: |-
                          serviceAccountIssuer is the issuer of new service-account tokens. The default,
                          https://<id>.slipway.internal, is unique to the cluster, and its tokens are always accepted.
                        maxLength: 1024
                        pattern: ^https://[^\s,?#"]+$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .disableAdmissionPlugins
                      message: a plugin cannot be both enabled and disabled
                      rule: '!has(self.enableAdmissionPlugins) || !has(self.disableAdmissionPlugins)
                        || !self.enableAdmissionPlugins.exists(p, p in self.disableAdmissionPlugins)'
                  nodeAccess:
                    description: nodeAccess is as in a Cluster's spec.
                    items:
                      maxLength: 49
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  secrets:
                    description: secrets is as in a Cluster's spec.
                    properties:
                      access:
                        description: access is ReadOnly, which is the default, or
                          ReadWrite for PushSecrets.
                        enum:
                        - ReadOnly
                        - ReadWrite
                        type: string
                      enabled:
                        description: |-
                          enabled gives the cluster the kinds of External Secrets, and the ClusterSecretStore "workspace".
                          Turning it off removes that store and Slipway's webhook, and leaves everything else.
                          It defaults to true.
                        type: boolean
                      paths:
                        description: |-
                          paths are the only parts of the Vault that the cluster reaches. "app" is the secret app and all
                          under app/, and "app/" or "app/*" is only what is under it. Without paths, it reaches all.
                        items:
                          maxLength: 256
                          type: string
                          x-kubernetes-validations:
                          - message: 'must be a path such as app or team/app/*, of
                              letters, digits and -_.@=: with no . or .. part'
                            rule: self.matches('^[-A-Za-z0-9_.@=:]+(/[-A-Za-z0-9_.@=:]+)*(/[*]?)?$')
                              && !self.matches('(^|/)[.][.]?(/|$)')
                        maxItems: 64
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: set
                    type: object
                type: object
              lastUsed:
                description: lastUsed is the last request or open watch that counted
                  as use. It lags by up to a minute.
                properties:
                  time:
                    description: time is when it ended, or was last seen open.
                    format: date-time
                    type: string
                  user:
                    description: user is who made it, as the cluster knows them, or
                      the subject of their token.
                    maxLength: 1024
                    type: string
                required:
                - time
                - user
                type: object
              nodeEndpoint:
                description: nodeEndpoint is where nodes and pods reach the cluster,
                  once it has had a NodePool or a JoinToken.
                maxLength: 2048
                type: string
              observedGeneration:
                description: observedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              phase:
                description: phase is Pending, Provisioning, Ready, Unavailable, Off
                  or Deleting. A sleeping cluster is Ready.
                maxLength: 32
                type: string
              power:
                description: power is Awake, or Asleep while the cluster runs no control
                  plane.
                maxLength: 32
                type: string
              tlsServerName:
                description: tlsServerName is the name that a client must ask for
                  in its TLS handshake with the endpoint.
                maxLength: 253
                type: string
              urlCertificateAuthority:
                description: |-
                  urlCertificateAuthority, in PEM, verifies URL, unless the operator serves a certificate of
                  their own there. It always verifies the TLS server name slipway.internal.
                maxLength: 1048576
                type: string
              version:
                description: version is the k3s version that last served.
                maxLength: 253
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be a DNS label: at most 63 lower-case letters,
            digits and hyphens, with no dots'
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
