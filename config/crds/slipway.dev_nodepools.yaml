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
        description: NodePool adds nodes to a Cluster when pods need them, and removes
          nodes that are no longer needed.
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
            description: spec is the desired state. Nodes that no longer match it
              are replaced.
            properties:
              class:
                description: class is a node class from the Catalog.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              clusterName:
                description: clusterName is the name of a Cluster in this workspace.
                  Immutable.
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
                    description: maxPods is the maximum number of pods per node. Defaults
                      to 110.
                    format: int32
                    maximum: 250
                    minimum: 1
                    type: integer
                  podPIDsLimit:
                    description: podPIDsLimit is the maximum number of processes per
                      pod.
                    format: int32
                    maximum: 4194304
                    minimum: 16
                    type: integer
                  reservedMemoryMB:
                    description: reservedMemoryMB is the memory reserved for the node's
                      own processes.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  reservedMilliCPU:
                    description: reservedMilliCPU is the CPU reserved for the node's
                      own processes.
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
                description: labels are the labels to set on each node.
                maxProperties: 32
                type: object
                x-kubernetes-validations:
                - message: each key must be a label's name, such as team or example.com/team
                  rule: self.all(k, k.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                    && !k.matches('([.][-.]|-[.]).*/'))
              max:
                default: 3
                description: max is the maximum number of nodes. Replacing a node
                  can exceed it by one.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              min:
                default: 0
                description: min is the minimum number of nodes. If it is above zero,
                  the cluster never sleeps.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              scaleDownAfter:
                default: 2m
                description: scaleDownAfter is how long a node must be unneeded before
                  it is removed, from 1s to 720h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 720h, such as 30s or 10m
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('1s') && duration(self) <= duration('720h')
              taints:
                description: taints are the taints to set on each node.
                items:
                  description: Taint keeps pods off a node unless they tolerate it.
                  properties:
                    effect:
                      description: effect is the taint's effect on pods that do not
                        tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: key is the taint's key, in the format of a label
                        key.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: must have a DNS name before its slash
                        rule: '!self.matches(''([.][-.]|-[.]).*/'')'
                    value:
                      description: value is the taint's value. It may be empty.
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
                description: zone is one of the class's zones. Defaults to the first.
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
            default: {}
            description: status is the observed state. Read-only.
            properties:
              conditions:
                description: conditions holds Ready, which is True when the pool has
                  the nodes that it needs, or spec.max.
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
                description: machines is the number of machines in any phase except
                  Failed.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              observedGeneration:
                default: 0
                description: observedGeneration is the generation that the status
                  describes.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              readyNodes:
                description: readyNodes is the number of nodes that accept pods.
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
