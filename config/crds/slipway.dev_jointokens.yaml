---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: jointokens.slipway.dev
spec:
  group: slipway.dev
  names:
    categories:
    - slipway
    kind: JoinToken
    listKind: JoinTokenList
    plural: jointokens
    singular: jointoken
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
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
        description: |-
          JoinToken lets the holder of a token join machines to a Cluster. It stores only the token's hash. Deleting it
          revokes the token, but nodes that have joined stay.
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
            description: spec is the desired state. Immutable.
            properties:
              clusterName:
                description: clusterName is the name of a Cluster in this workspace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              sha256:
                description: sha256 is the token's hash, in hex. A token is 6 random
                  lower-case letters or digits, a dot, and 16 more.
                maxLength: 64
                pattern: ^[0-9a-f]{64}$
                type: string
              ttl:
                default: 1h
                description: ttl is the lifetime, counted from creation, from 10s
                  to 720h. The JoinToken is then deleted.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 10s to 720h, such as 30m or 24h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('10s') && duration(self) <= duration('720h')
            required:
            - clusterName
            - sha256
            type: object
            x-kubernetes-validations:
            - message: 'is immutable: create another JoinToken'
              rule: self == oldSelf
          status:
            default: {}
            description: status is the observed state. Read-only.
            properties:
              conditions:
                description: conditions holds Ready, which is True while the token
                  can join nodes.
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
              expiresAt:
                description: expiresAt is the time at which the token expires.
                format: date-time
                type: string
              observedGeneration:
                default: 0
                description: observedGeneration is the generation that the status
                  describes.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              server:
                description: server is the URL for k3s agent --server.
                maxLength: 2048
                type: string
              tokenPrefix:
                description: tokenPrefix is the text to put before the token in k3s
                  agent --token. It pins the cluster's CA.
                maxLength: 256
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 200 characters
          rule: self.metadata.name.size() <= 200
    served: true
    storage: true
    subresources:
      status: {}
