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
    - jsonPath: .status.conditions[?(@.type=="Stalled")].reason
      name: Stalled
      priority: 1
      type: string
    - jsonPath: .status.id
      name: ID
      priority: 1
      type: string
    - jsonPath: .spec.template.name
      name: Template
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
            description: spec is the desired state. An empty spec is valid.
            properties:
              addons:
                description: addons configures the add-ons installed with the first
                  NodePool or JoinToken.
                properties:
                  dns:
                    description: dns configures CoreDNS.
                    properties:
                      enabled:
                        description: |-
                          enabled runs CoreDNS at the tenth address of serviceCIDR. Set it to false to run your own DNS there. Defaults to
                          true.
                        type: boolean
                      image:
                        description: image overrides k3s's CoreDNS image.
                        maxLength: 512
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$
                        type: string
                      replicas:
                        description: replicas is the number of CoreDNS pods. Defaults
                          to 1.
                        format: int32
                        maximum: 100
                        minimum: 1
                        type: integer
                    type: object
                  localPathStorage:
                    description: localPathStorage adds the default StorageClass local-path,
                      whose volumes are directories on a node.
                    type: boolean
                  metricsServer:
                    description: |-
                      metricsServer adds the metrics API, for kubectl top and autoscaling. The API is registered only while the
                      cluster has a node.
                    type: boolean
                  networkPolicy:
                    description: networkPolicy makes the nodes enforce NetworkPolicies.
                      Changing it replaces the nodes.
                    type: boolean
                  serviceLB:
                    description: |-
                      serviceLB opens the ports of LoadBalancer Services on every node. Changing it rolls the control plane and
                      replaces the nodes.
                    type: boolean
                type: object
              adminAccess:
                description: |-
                  adminAccess lists the CIDR ranges that clients may connect from. It does not cover the node port. If unset, all
                  addresses are allowed.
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
                description: apiServer configures kube-apiserver. Any change except
                  to audit retention rolls the control plane.
                properties:
                  apiAudiences:
                    description: |-
                      apiAudiences lists the accepted audiences of service account tokens. Defaults to the issuers and
                      https://kubernetes.default.svc.<dnsDomain>.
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
                        description: level is the audit level. Secrets and tokens
                          are never logged above Metadata. Defaults to Metadata.
                        enum:
                        - None
                        - Metadata
                        - Request
                        - RequestResponse
                        type: string
                      maxAgeDays:
                        description: maxAgeDays is how long rotated files are kept.
                          Defaults to 7.
                        format: int32
                        maximum: 36500
                        minimum: 1
                        type: integer
                      maxBackups:
                        description: maxBackups is the number of rotated files to
                          keep. Defaults to 7.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      maxSizeMB:
                        description: maxSizeMB is the size at which the log is rotated.
                          Defaults to 10.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                    type: object
                  disableAdmissionPlugins:
                    description: disableAdmissionPlugins lists plugins to disable.
                    items:
                      maxLength: 64
                      pattern: ^[A-Za-z0-9]+$
                      type: string
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  enableAdmissionPlugins:
                    description: enableAdmissionPlugins lists plugins to enable in
                      addition to the Kubernetes defaults and NodeRestriction.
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
                    description: featureGates turns Kubernetes features on or off
                      for the whole control plane.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a feature gate's name holds only letters and digits
                      rule: self.all(k, k.matches('^[A-Za-z0-9]{1,100}$'))
                  oidc:
                    description: oidc makes the cluster accept ID tokens from an OpenID
                      Connect issuer at status.endpoint.
                    properties:
                      certificateAuthority:
                        description: certificateAuthority is the PEM CA bundle that
                          verifies the issuer. Defaults to the host's CAs.
                        maxLength: 65536
                        type: string
                        x-kubernetes-validations:
                        - message: must be a certificate in PEM, not base64 of one
                          rule: self.contains('-----BEGIN CERTIFICATE-----')
                      clientID:
                        description: clientID is the audience that a token must have.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      groupsClaim:
                        description: groupsClaim is the claim that holds the groups.
                          If unset, users have no groups.
                        maxLength: 256
                        type: string
                      groupsPrefix:
                        default: 'oidc:'
                        description: groupsPrefix is prepended to each group.
                        maxLength: 256
                        type: string
                      issuerURL:
                        description: issuerURL is the URL of the issuer. The operator's
                          egress policy must allow its address.
                        maxLength: 1024
                        pattern: ^https://[^\s?#]+$
                        type: string
                      requiredClaims:
                        additionalProperties:
                          type: string
                        description: |-
                          requiredClaims lists claims that a token must have, with their values. Names can have 256 characters, and values
                          1024.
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
                        description: usernameClaim is the claim that holds the user
                          name.
                        maxLength: 256
                        minLength: 1
                        type: string
                      usernamePrefix:
                        default: 'oidc:'
                        description: usernamePrefix is prepended to the user name.
                        maxLength: 256
                        type: string
                    required:
                    - clientID
                    - issuerURL
                    type: object
                  publishIssuer:
                    description: |-
                      publishIssuer lets anyone fetch the issuer's discovery document and public keys, with no login and from any
                      address. Unless serviceAccountIssuer is set, the issuer becomes the URL that serves them.
                    type: boolean
                  runtimeConfig:
                    additionalProperties:
                      type: boolean
                    description: |-
                      runtimeConfig turns APIs on or off, by group/version or group/version/resource. APIs that the control plane
                      needs cannot be turned off.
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
                      serviceAccountIssuer is the issuer of new service account tokens. Defaults to https://<id>.slipway.internal,
                      whose tokens are always accepted.
                    maxLength: 1024
                    pattern: ^https://[^\s,?#"]+$
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .disableAdmissionPlugins
                  message: a plugin cannot be both enabled and disabled
                  rule: '!has(self.enableAdmissionPlugins) || !has(self.disableAdmissionPlugins)
                    || !self.enableAdmissionPlugins.exists(p, p in self.disableAdmissionPlugins)'
              certificatesRevokedAt:
                description: |-
                  certificatesRevokedAt revokes the client certificates that the cluster's own CertificateSigningRequests have
                  issued so far, whenever it gets a new value. Typically a timestamp. Nodes keep theirs.
                maxLength: 64
                type: string
              channel:
                default: stable
                description: channel is the Catalog channel that selects the version
                  if spec.version is unset.
                maxLength: 63
                minLength: 1
                type: string
              controllerManager:
                description: controllerManager configures kube-controller-manager.
                  A change rolls the control plane.
                properties:
                  autoscalerDownscaleStabilization:
                    description: |-
                      autoscalerDownscaleStabilization is how long an autoscaler waits before scaling down, from 1s to 24h. Defaults
                      to 5m.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 24h, such as 30s or 10m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                        && duration(self) >= duration('1s') && duration(self) <= duration('24h')
                  autoscalerSyncPeriod:
                    description: autoscalerSyncPeriod is how often HorizontalPodAutoscalers
                      are evaluated, from 1s to 1h. Defaults to 15s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 1h, such as 5s or 1m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                        && duration(self) >= duration('1s') && duration(self) <= duration('1h')
                  nodeMonitorGracePeriod:
                    description: |-
                      nodeMonitorGracePeriod is how long a node may be unresponsive before it is NotReady, from 20s to 1h. Defaults to
                      50s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 20s to 1h, such as 30s or 2m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                        && duration(self) >= duration('20s') && duration(self) <=
                        duration('1h')
                  terminatedPodGCThreshold:
                    description: terminatedPodGCThreshold is the number of terminated
                      pods to keep. Defaults to 12500.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                type: object
              datastore:
                description: datastore selects where objects are stored. Defaults
                  to the operator's choice. Immutable.
                enum:
                - SQLite
                - Postgres
                type: string
              from:
                description: from creates the cluster as a clone of a Snapshot. It
                  can be set only at creation.
                properties:
                  snapshot:
                    description: snapshot is the name of a Snapshot in this workspace.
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
                description: hostSelector lists labels, such as a zone, that the cluster's
                  host must have. Changing it can move the cluster.
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: must hold only label keys, of at most 317 characters
                  rule: self.all(key, key.size() <= 317)
              idleTimeout:
                default: 5m
                description: idleTimeout is how long an Auto cluster stays awake with
                  no request and no open watch, from 1s to 87600h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 87600h, such as 15m or 2h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('1s') && duration(self) <= duration('87600h')
              inheritAccess:
                description: |-
                  inheritAccess makes a clone copy the unset fields of secrets, adminAccess, nodeAccess and apiServer from its
                  source. If false, the usual defaults apply. Defaults to true.
                type: boolean
              issueKubeconfig:
                default: true
                description: |-
                  issueKubeconfig makes Slipway write and renew the admin kubeconfig. Setting it to false deletes the Secret and
                  revokes the kubeconfig.
                type: boolean
              kubeProxy:
                description: kubeProxy configures kube-proxy. A change replaces the
                  nodes.
                properties:
                  mode:
                    description: mode selects the proxy backend. Use Disabled if your
                      CNI replaces kube-proxy. Defaults to IPTables.
                    enum:
                    - IPTables
                    - NFTables
                    - Disabled
                    type: string
                type: object
              kubeconfigSecretRef:
                description: |-
                  kubeconfigSecretRef is the Secret in this workspace that receives the admin kubeconfig. Defaults to
                  default/<name>-kubeconfig.
                properties:
                  name:
                    description: name is the name of the Secret. The default is derived
                      from the owner's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: namespace is an existing namespace. Defaults to "default".
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                type: object
              mount:
                default: true
                description: mount creates a child workspace with the same name that
                  serves the cluster's API.
                type: boolean
              networking:
                default: {}
                description: networking configures the cluster network. Immutable.
                properties:
                  cni:
                    default: Flannel
                    description: cni selects the pod network. Use None to install
                      your own.
                    enum:
                    - Flannel
                    - None
                    type: string
                  dnsDomain:
                    default: cluster.local
                    description: dnsDomain is the DNS suffix of Services.
                    maxLength: 120
                    type: string
                    x-kubernetes-validations:
                    - message: must be a lower-case DNS name, such as cluster.local
                      rule: self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?([.][a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$')
                  podCIDR:
                    default: 10.42.0.0/16
                    description: podCIDR is the IPv4 range for pods, from /8 to /24.
                      Each node gets a /24.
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
                  serviceCIDR:
                    default: 10.43.0.0/16
                    description: serviceCIDR is the IPv4 range for Services, from
                      /12 to /28. It must not overlap podCIDR.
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
                type: object
                x-kubernetes-validations:
                - fieldPath: .serviceCIDR
                  message: podCIDR and serviceCIDR must not overlap
                  rule: '!has(self.podCIDR) || !has(self.serviceCIDR) || !isCIDR(self.podCIDR)
                    || !isCIDR(self.serviceCIDR) || !(cidr(self.podCIDR).containsIP(cidr(self.serviceCIDR).ip())
                    || cidr(self.serviceCIDR).containsIP(cidr(self.podCIDR).ip()))'
              nodeAccess:
                description: nodeAccess lists the CIDR ranges that may connect to
                  the node port. If unset, all addresses are allowed.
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
                description: |-
                  power controls when the cluster runs. Auto sleeps when idle and wakes on a request. "On" never sleeps, and "Off"
                  runs nothing. Quote both in YAML.
                enum:
                - Auto
                - "On"
                - "Off"
                type: string
              restartedAt:
                description: restartedAt rolls the control plane whenever its value
                  changes. Typically a timestamp.
                maxLength: 64
                type: string
              restore:
                description: restore replaces the cluster's objects with those of
                  a Snapshot, at most once per distinct value.
                properties:
                  requestedAt:
                    description: requestedAt restores the same Snapshot again when
                      set to a new value. Typically a timestamp.
                    maxLength: 64
                    type: string
                  snapshot:
                    description: snapshot is the name of a Snapshot in this workspace.
                    maxLength: 200
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - snapshot
                type: object
              scheduler:
                description: scheduler configures kube-scheduler. A change rolls the
                  control plane.
                properties:
                  scoringStrategy:
                    description: |-
                      scoringStrategy spreads pods (LeastAllocated) or packs them onto few nodes (MostAllocated). Defaults to
                      LeastAllocated.
                    enum:
                    - LeastAllocated
                    - MostAllocated
                    type: string
                type: object
              secrets:
                default: {}
                description: secrets configures access to this workspace's Vault.
                  A change needs no roll.
                properties:
                  access:
                    description: access is the level of access to the Vault. PushSecrets
                      need ReadWrite. Defaults to ReadOnly.
                    enum:
                    - ReadOnly
                    - ReadWrite
                    type: string
                  enabled:
                    description: |-
                      enabled installs External Secrets and the ClusterSecretStore "workspace". Setting it to false removes the store
                      and the webhook, and leaves the CRDs. Defaults to true.
                    type: boolean
                  paths:
                    description: |-
                      paths restricts the cluster to parts of the Vault. "app" matches the secret app and everything under app/.
                      "app/" or "app/*" matches only what is under it. If unset, all paths are allowed.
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
                    description: keep is the number of scheduled Snapshots to keep.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  schedule:
                    description: |-
                      schedule is a five-field cron expression in UTC, @hourly, @daily, @weekly, @monthly, or "@every DURATION" (at
                      least 10s). A run is skipped if the cluster is unchanged.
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
              template:
                description: |-
                  template gives the cluster the settings and the content of a ClusterTemplate. Slipway writes those settings into
                  this spec. Any change here updates the cluster to the template as it is then.
                properties:
                  name:
                    description: name is the name of a ClusterTemplate of the operator's,
                      or else of this workspace's.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  parameters:
                    additionalProperties:
                      description: ParameterValue is the value of a template's parameter.
                      maxLength: 4096
                      type: string
                    description: parameters are the values of the template's parameters.
                      Quote a number or a boolean.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: must hold only names of at most 63 characters
                      rule: self.all(key, key.size() <= 63)
                  updatedAt:
                    description: updatedAt updates the cluster to the template as
                      it is now, whenever its value changes. Typically a timestamp.
                    maxLength: 64
                    type: string
                required:
                - name
                type: object
              tlsSANs:
                description: |-
                  tlsSANs lists extra DNS names and IP addresses for the serving certificate. The endpoint routes these names to
                  this cluster, so a name belongs to the first cluster that lists it.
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
                  ttl deletes the Cluster this long after its creation, from 10s to 87600h. If you change it to a value that has
                  already passed, it counts from the change.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 10s to 87600h, such as 30m or 24h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('10s') && duration(self) <= duration('87600h')
              updatePolicy:
                default: Automatic
                description: |-
                  updatePolicy applies if spec.version is unset. Automatic follows the channel's patch releases. External stays on
                  the first version selected.
                enum:
                - Automatic
                - External
                type: string
              version:
                description: |-
                  version pins the cluster to a k3s version from the Catalog, such as v1.35.1+k3s1. If unset, the channel selects
                  the version. Changing it rolls the control plane.
                maxLength: 64
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .from
              message: 'can be set only at creation: use spec.restore'
              rule: '!has(self.from) || (has(oldSelf.from) && self.from == oldSelf.from)'
          status:
            default: {}
            description: status is the observed state. Read-only.
            properties:
              URL:
                description: URL is the API address that accepts kcp bearer tokens.
                  The mount points here.
                maxLength: 2048
                type: string
              activeSlot:
                description: 'activeSlot is the slot that serves requests: a or b.'
                maxLength: 32
                type: string
              audit:
                description: audit is the audit log retention in effect, after the
                  operator's caps.
                properties:
                  maxAgeDays:
                    description: maxAgeDays is how long rotated files are kept. Defaults
                      to 7.
                    format: int32
                    maximum: 36500
                    minimum: 1
                    type: integer
                  maxBackups:
                    description: maxBackups is the number of rotated files to keep.
                      Defaults to 7.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  maxSizeMB:
                    description: maxSizeMB is the size at which the log is rotated.
                      Defaults to 10.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                type: object
              conditions:
                description: |-
                  conditions can hold Ready, KubeconfigReady, Mounted, SecretsReady, UpToDate, Placed, WithinPolicy, NearLimit,
                  AddonsReady, TemplateReady, Restored, SnapshotsScheduled, Stalled and Reconciling.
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
                description: datastore is the datastore in use.
                enum:
                - SQLite
                - Postgres
                type: string
              endpoint:
                description: endpoint is the API address that accepts the cluster's
                  own credentials. Each cluster has its own.
                maxLength: 2048
                type: string
              expiresAt:
                description: expiresAt is the time at which spec.ttl expires.
                format: date-time
                type: string
              host:
                description: host is the name of the host that the cluster is placed
                  on.
                maxLength: 253
                type: string
              id:
                description: id is the cluster's random identifier. A recreated Cluster
                  gets a new id.
                maxLength: 64
                type: string
              inherited:
                description: |-
                  inherited holds the settings that a clone copied from its source. They apply to fields that the spec leaves
                  unset.
                properties:
                  adminAccess:
                    description: adminAccess is the source's spec.adminAccess.
                    items:
                      maxLength: 49
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  apiServer:
                    description: apiServer is the source's spec.apiServer.
                    properties:
                      apiAudiences:
                        description: |-
                          apiAudiences lists the accepted audiences of service account tokens. Defaults to the issuers and
                          https://kubernetes.default.svc.<dnsDomain>.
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
                            description: level is the audit level. Secrets and tokens
                              are never logged above Metadata. Defaults to Metadata.
                            enum:
                            - None
                            - Metadata
                            - Request
                            - RequestResponse
                            type: string
                          maxAgeDays:
                            description: maxAgeDays is how long rotated files are
                              kept. Defaults to 7.
                            format: int32
                            maximum: 36500
                            minimum: 1
                            type: integer
                          maxBackups:
                            description: maxBackups is the number of rotated files
                              to keep. Defaults to 7.
                            format: int32
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          maxSizeMB:
                            description: maxSizeMB is the size at which the log is
                              rotated. Defaults to 10.
                            format: int32
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                        type: object
                      disableAdmissionPlugins:
                        description: disableAdmissionPlugins lists plugins to disable.
                        items:
                          maxLength: 64
                          pattern: ^[A-Za-z0-9]+$
                          type: string
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: set
                      enableAdmissionPlugins:
                        description: enableAdmissionPlugins lists plugins to enable
                          in addition to the Kubernetes defaults and NodeRestriction.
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
                          off for the whole control plane.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: a feature gate's name holds only letters and digits
                          rule: self.all(k, k.matches('^[A-Za-z0-9]{1,100}$'))
                      oidc:
                        description: oidc makes the cluster accept ID tokens from
                          an OpenID Connect issuer at status.endpoint.
                        properties:
                          certificateAuthority:
                            description: certificateAuthority is the PEM CA bundle
                              that verifies the issuer. Defaults to the host's CAs.
                            maxLength: 65536
                            type: string
                            x-kubernetes-validations:
                            - message: must be a certificate in PEM, not base64 of
                                one
                              rule: self.contains('-----BEGIN CERTIFICATE-----')
                          clientID:
                            description: clientID is the audience that a token must
                              have.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          groupsClaim:
                            description: groupsClaim is the claim that holds the groups.
                              If unset, users have no groups.
                            maxLength: 256
                            type: string
                          groupsPrefix:
                            default: 'oidc:'
                            description: groupsPrefix is prepended to each group.
                            maxLength: 256
                            type: string
                          issuerURL:
                            description: issuerURL is the URL of the issuer. The operator's
                              egress policy must allow its address.
                            maxLength: 1024
                            pattern: ^https://[^\s?#]+$
                            type: string
                          requiredClaims:
                            additionalProperties:
                              type: string
                            description: |-
                              requiredClaims lists claims that a token must have, with their values. Names can have 256 characters, and values
                              1024.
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
                            description: usernameClaim is the claim that holds the
                              user name.
                            maxLength: 256
                            minLength: 1
                            type: string
                          usernamePrefix:
                            default: 'oidc:'
                            description: usernamePrefix is prepended to the user name.
                            maxLength: 256
                            type: string
                        required:
                        - clientID
                        - issuerURL
                        type: object
                      publishIssuer:
                        description: |-
                          publishIssuer lets anyone fetch the issuer's discovery document and public keys, with no login and from any
                          address. Unless serviceAccountIssuer is set, the issuer becomes the URL that serves them.
                        type: boolean
                      runtimeConfig:
                        additionalProperties:
                          type: boolean
                        description: |-
                          runtimeConfig turns APIs on or off, by group/version or group/version/resource. APIs that the control plane
                          needs cannot be turned off.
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
                          serviceAccountIssuer is the issuer of new service account tokens. Defaults to https://<id>.slipway.internal,
                          whose tokens are always accepted.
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
                    description: nodeAccess is the source's spec.nodeAccess.
                    items:
                      maxLength: 49
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  secrets:
                    description: secrets is the source's spec.secrets.
                    properties:
                      access:
                        description: access is the level of access to the Vault. PushSecrets
                          need ReadWrite. Defaults to ReadOnly.
                        enum:
                        - ReadOnly
                        - ReadWrite
                        type: string
                      enabled:
                        description: |-
                          enabled installs External Secrets and the ClusterSecretStore "workspace". Setting it to false removes the store
                          and the webhook, and leaves the CRDs. Defaults to true.
                        type: boolean
                      paths:
                        description: |-
                          paths restricts the cluster to parts of the Vault. "app" matches the secret app and everything under app/.
                          "app/" or "app/*" matches only what is under it. If unset, all paths are allowed.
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
                description: lastUsed is the last request or open watch that kept
                  the cluster awake. It lags by up to a minute.
                properties:
                  time:
                    description: time is when the request ended, or was last seen
                      open.
                    format: date-time
                    type: string
                  user:
                    description: user is the caller's name in the cluster, or the
                      subject of their token.
                    maxLength: 1024
                    type: string
                required:
                - time
                - user
                type: object
              nodeEndpoint:
                description: nodeEndpoint is the API address for nodes and pods. It
                  is set by the first NodePool or JoinToken.
                maxLength: 2048
                type: string
              observedGeneration:
                default: 0
                description: |-
                  observedGeneration is the last generation that was applied. It does not advance while the host fails to apply a
                  newer spec.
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
                description: power is Awake, or Asleep while the control plane is
                  frozen or stopped. An Off cluster is Asleep.
                maxLength: 32
                type: string
              serviceAccountIssuer:
                description: serviceAccountIssuer is the issuer of new service account
                  tokens.
                maxLength: 2048
                type: string
              tlsServerName:
                description: tlsServerName is the TLS server name with which the cluster's
                  own CA verifies the endpoint.
                maxLength: 253
                type: string
              urlCertificateAuthority:
                description: |-
                  urlCertificateAuthority is the PEM CA that verifies URL, unless the operator serves their own certificate. It
                  always verifies the server name slipway.internal.
                maxLength: 1048576
                type: string
              usage:
                description: usage is the size of the cluster's objects, and the limits
                  in effect.
                properties:
                  datastoreMB:
                    description: |-
                      datastoreMB is the weighted size of the cluster's objects, in millions of bytes. It is updated when it has
                      changed by about a fiftieth of the limit.
                    format: int64
                    maximum: 9007199254740991
                    minimum: 0
                    type: integer
                  maxDatastoreMB:
                    description: maxDatastoreMB is the limit on datastoreMB.
                    format: int64
                    maximum: 9007199254740991
                    minimum: 0
                    type: integer
                  maxMemoryMB:
                    description: maxMemoryMB is the limit on the memory of the cluster's
                      processes, in MiB.
                    format: int64
                    maximum: 9007199254740991
                    minimum: 0
                    type: integer
                type: object
              version:
                description: version is the k3s version that last served requests.
                maxLength: 253
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be a DNS label: at most 63 lower-case letters,
            digits and hyphens, with no dots'
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
        - fieldPath: .spec.networking.podCIDR
          message: is immutable
          rule: self.spec.networking.podCIDR == oldSelf.spec.networking.podCIDR ||
            (has(self.spec.template) && !(has(oldSelf.status) && has(oldSelf.status.id)))
        - fieldPath: .spec.networking.serviceCIDR
          message: is immutable
          rule: self.spec.networking.serviceCIDR == oldSelf.spec.networking.serviceCIDR
            || (has(self.spec.template) && !(has(oldSelf.status) && has(oldSelf.status.id)))
        - fieldPath: .spec.networking.dnsDomain
          message: is immutable
          rule: self.spec.networking.dnsDomain == oldSelf.spec.networking.dnsDomain
            || (has(self.spec.template) && !(has(oldSelf.status) && has(oldSelf.status.id)))
        - fieldPath: .spec.networking.cni
          message: is immutable
          rule: self.spec.networking.cni == oldSelf.spec.networking.cni || (has(self.spec.template)
            && !(has(oldSelf.status) && has(oldSelf.status.id)))
        - fieldPath: .spec.datastore
          message: 'is immutable: clone the cluster instead'
          rule: '(has(self.spec.datastore) ? has(oldSelf.spec.datastore) && self.spec.datastore
            == oldSelf.spec.datastore : !has(oldSelf.spec.datastore)) || (has(self.spec.template)
            && !(has(oldSelf.status) && has(oldSelf.status.id)))'
    served: true
    storage: true
    subresources:
      status: {}
