---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: hosts.slipway.dev
spec:
  group: slipway.dev
  names:
    kind: Host
    listKind: HostList
    plural: hosts
    singular: host
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.drain
      name: Drain
      type: boolean
    - jsonPath: .status.clusters
      name: Clusters
      type: integer
    - jsonPath: .status.capacity.awakeClusters
      name: Max awake
      type: integer
    - jsonPath: .status.peerAddress
      name: Peer address
      type: string
    - jsonPath: .status.postgresError
      name: PostgreSQL error
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Host is a machine that runs a provider and a front. A Cluster's spec.hostSelector matches its labels. The host's
          provider creates it in the provider workspace.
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
            description: spec is the desired state, set by the operator.
            properties:
              drain:
                description: drain keeps new clusters off the host, and moves its
                  clusters to other hosts.
                type: boolean
            type: object
          status:
            description: status is the state that the providers report.
            properties:
              capacity:
                description: capacity holds the limits set by the provider's flags.
                properties:
                  awakeClusters:
                    description: awakeClusters is the value of --max-awake. Clusters
                      are spread across hosts in proportion to it.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  clusters:
                    description: clusters is the value of --max-clusters. If unset,
                      there is no limit.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                type: object
              clusters:
                description: clusters is the number of clusters placed on the host.
                  It lags by a few seconds.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              conditions:
                description: conditions holds Ready, which is True while the phase
                  is Ready, and Stalled while it is Lost.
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
              datastores:
                description: datastores lists the datastores that the host supports.
                  The first is its default.
                items:
                  description: Datastore selects where a cluster's objects are stored.
                  enum:
                  - SQLite
                  - Postgres
                  type: string
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
              peerAddress:
                description: peerAddress is the address at which other hosts reach
                  this host's front. Empty in a single-host installation.
                maxLength: 2048
                type: string
              phase:
                description: phase is Ready, or Lost from when the host's Lease expires
                  until its provider returns.
                maxLength: 32
                type: string
              postgresError:
                description: postgresError explains why the host cannot use PostgreSQL.
                  Other hosts are then preferred for Postgres clusters.
                maxLength: 4096
                type: string
              versions:
                description: versions lists the k3s versions in the host's catalog.
                items:
                  maxLength: 253
                  type: string
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
