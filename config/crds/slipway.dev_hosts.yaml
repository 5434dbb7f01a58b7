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
          Host is a machine that runs a provider and a front, and its labels are what spec.hostSelector chooses by.
          It lives in the provider's workspace, where its provider makes it.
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
            description: spec is the operator's.
            properties:
              drain:
                description: drain keeps new clusters off the host, and moves those
                  that it has to others.
                type: boolean
            type: object
          status:
            description: status is what the providers say of the host.
            properties:
              capacity:
                description: capacity is what its provider's flags allow.
                properties:
                  awakeClusters:
                    description: awakeClusters bounds those that run at once. Clusters
                      are spread over the hosts in proportion to it.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  clusters:
                    description: clusters bounds those that are placed on it. Without
                      it, nothing does.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                type: object
              clusters:
                description: clusters is how many are placed on it. It lags by a few
                  seconds.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              datastores:
                description: datastores are those that it can run a cluster on. The
                  first is its default.
                items:
                  description: Datastore is where a cluster's objects are kept.
                  enum:
                  - SQLite
                  - Postgres
                  type: string
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
              peerAddress:
                description: peerAddress is where the other hosts reach its front.
                  A host without one is its installation's only one.
                maxLength: 2048
                type: string
              phase:
                description: phase is Ready or Lost.
                maxLength: 32
                type: string
              postgresError:
                description: postgresError says why it cannot use its PostgreSQL server.
                  Clusters that need that then go to a host that can.
                maxLength: 4096
                type: string
              versions:
                description: versions are those of its catalogue.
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
