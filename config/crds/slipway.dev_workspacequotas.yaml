---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: workspacequotas.slipway.dev
spec:
  group: slipway.dev
  names:
    kind: WorkspaceQuota
    listKind: WorkspaceQuotaList
    plural: workspacequotas
    singular: workspacequota
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="NearLimit")].status
      name: Near limit
      type: string
    - jsonPath: .status.conditions[?(@.type=="NearLimit")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: WorkspaceQuota shows a workspace's limits, and its usage of them.
          Slipway creates it. Changing it changes no limit.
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
          status:
            description: status holds the limits and the usage. Read-only.
            properties:
              conditions:
                description: conditions holds NearLimit.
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
              limits:
                description: |-
                  limits lists the limits that are numbers. A name appears once for each Policy that sets it, and all of them
                  apply.
                items:
                  description: QuotaLimit is one limit, and the workspace's usage
                    of it.
                  properties:
                    max:
                      description: max is the limit.
                      format: int64
                      maximum: 9007199254740991
                      minimum: 0
                      type: integer
                    name:
                      description: name is the field of a Policy that sets the limit,
                        such as maxClusters.
                      maxLength: 63
                      type: string
                    policy:
                      description: policy is the name of the Policy that sets the
                        limit. It is empty for a default.
                      maxLength: 253
                      type: string
                    setBy:
                      description: setBy is whom to ask for a higher limit.
                      maxLength: 200
                      type: string
                    sharedBy:
                      description: |-
                        sharedBy is the workspace that shares the limit with its descendants. It is empty if this workspace has the limit
                        to itself.
                      maxLength: 1024
                      type: string
                    state:
                      description: state is BelowLimits, AlmostFull or LimitReached.
                        It ignores prepared spares, and is absent when used is absent.
                      enum:
                      - BelowLimits
                      - AlmostFull
                      - LimitReached
                      type: string
                    used:
                      description: |-
                        used is this workspace's usage, rounded up. For maxDatastoreMB, it is that of the largest cluster. It lags by a
                        few seconds. It is absent for maxMemoryMB, for a limit on each of several hosts, and while the Vault has not been
                        measured.
                      format: int64
                      maximum: 9007199254740991
                      minimum: 0
                      type: integer
                    usedByOthers:
                      description: |-
                        usedByOthers is the usage of the other workspaces that share the limit. Until the limit is reached, it is rounded
                        down to a multiple of 5% of the limit.
                      format: int64
                      maximum: 9007199254740991
                      minimum: 0
                      type: integer
                    usedBySpares:
                      description: |-
                        usedBySpares is the part of used that prepared spares take. They give way to new clusters. It is only for
                        maxClusters.
                      format: int64
                      maximum: 9007199254740991
                      minimum: 0
                      type: integer
                  required:
                  - max
                  - name
                  - setBy
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              restrictions:
                description: restrictions lists the limits that are durations or lists.
                items:
                  description: QuotaRestriction is a limit that is a duration or a
                    list.
                  properties:
                    allowed:
                      description: allowed is the longest duration, or the allowed
                        names, separated by commas.
                      maxLength: 4200
                      type: string
                    name:
                      description: name is the field of a Policy that sets the limit,
                        such as maxClusters.
                      maxLength: 63
                      type: string
                    policy:
                      description: policy is the name of the Policy that sets the
                        limit. It is empty for a default.
                      maxLength: 253
                      type: string
                    setBy:
                      description: setBy is whom to ask for a higher limit.
                      maxLength: 200
                      type: string
                  required:
                  - allowed
                  - name
                  - setBy
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be default: a workspace has one WorkspaceQuota,
            which Slipway makes'
          rule: self.metadata.name == 'default'
    served: true
    storage: true
    subresources:
      status: {}
