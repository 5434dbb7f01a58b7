---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodepools.slipway.dev
spec:
  group: slipway.dev
  names:
    categories:
    - slipway
    kind: NodePool
    listKind: NodePoolList
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.class
      name: Class
      type: string
    - jsonPath: .spec.min
      name: Min
      type: integer
    - jsonPath: .spec.max
      name: Max
      type: integer
    - jsonPath: .status.readyNodes
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodePool gives a Cluster nodes when its pods need them, and takes
          them away when they do not.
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
            description: spec is what the pool's nodes should be. A node that no longer
              matches it is replaced.
            properties:
              class:
                description: class names one of the operator's node classes, which
                  the Catalog lists.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              clusterName:
                description: clusterName names a Cluster of this workspace. It is
                  immutable.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: is immutable
                  rule: self == oldSelf
              kubelet:
                description: kubelet configures each node's kubelet.
                properties:
                  containerLogMaxSizeMB:
                    description: containerLogMaxSizeMB is the size at which a container's
                      log is rotated.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  maxPods:
                    description: maxPods is how many pods a node takes. It defaults
                      to 110.
                    format: int32
                    maximum: 250
                    minimum: 1
                    type: integer
                  podPIDsLimit:
                    description: podPIDsLimit is how many processes one pod may have.
                    format: int32
                    maximum: 4194304
                    minimum: 16
                    type: integer
                  reservedMemoryMB:
                    description: reservedMemoryMB is kept from pods in the same way.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  reservedMilliCPU:
                    description: reservedMilliCPU is kept from pods, for the node's
                      own programs.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                type: object
              labels:
                additionalProperties:
                  description: LabelValue is the value of a label or a taint.
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: labels are put on each node.
                maxProperties: 32
                type: object
                x-kubernetes-validations:
                - message: each key must be a label's name, such as team or example.com/team
                  rule: self.all(k, k.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                    && !k.matches('([.][-.]|-[.]).*/'))
              max:
                default: 3
                description: max is how many nodes it may have. While one is being
                  replaced, there is one more.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              min:
                default: 0
                description: min is how many nodes the pool has with no demand. Above
                  zero, its cluster never sleeps.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              scaleDownAfter:
                default: 2m
                description: scaleDownAfter is how long a node has to be unneeded
                  before it goes.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 720h, such as 30s or 10m
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('1s') && duration(self) <= duration('720h')
              taints:
                description: taints are put on each node.
                items:
                  description: Taint keeps the pods that do not tolerate it off a
                    node.
                  properties:
                    effect:
                      description: effect is NoSchedule, PreferNoSchedule or NoExecute.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: key is written like a label's.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: must have a DNS name before its slash
                        rule: '!self.matches(''([.][-.]|-[.]).*/'')'
                    value:
                      description: value may be empty.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
              zone:
                description: zone is one of the class's zones. It defaults to the
                  first.
                maxLength: 63
                type: string
            required:
            - class
            - clusterName
            type: object
            x-kubernetes-validations:
            - fieldPath: .min
              message: must not be above max
              rule: '!has(self.min) || !has(self.max) || self.min <= self.max'
          status:
            description: status is what the provider last saw. It is output only.
            properties:
              conditions:
                description: conditions holds Ready.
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
              machines:
                description: machines is how many the pool has, in any phase but Failed.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              readyNodes:
                description: readyNodes is how many of them are nodes that take pods.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be a DNS label: at most 63 lower-case letters,
            digits and hyphens, with no dots'
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
