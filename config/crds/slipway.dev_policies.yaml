---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: policies.slipway.dev
spec:
  group: slipway.dev
  names:
    kind: Policy
    listKind: PolicyList
    plural: policies
    singular: policy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workspace
      name: Workspace
      type: string
    - jsonPath: .status.used.clusters
      name: Clusters
      type: integer
    - jsonPath: .spec.maxClusters
      name: Max clusters
      type: integer
    - jsonPath: .status.used.awakeClusters
      name: Awake
      type: integer
    - jsonPath: .spec.maxAwakeClusters
      name: Max awake
      type: integer
    - jsonPath: .status.used.nodes
      name: Nodes
      type: integer
    - jsonPath: .spec.maxNodes
      name: Max nodes
      type: integer
    - jsonPath: .status.used.snapshots
      name: Snapshots
      type: integer
    - jsonPath: .spec.maxSnapshots
      name: Max snapshots
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Policy bounds what a workspace, and all those under it, use together. It lives in the provider's
          workspace. Every Policy that covers a workspace applies.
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
            description: spec holds the limits. One that is left out is none.
            properties:
              channels:
                description: channels are the only ones that a Cluster may follow,
                  or be pinned to the version of.
                items:
                  maxLength: 63
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              maxAwakeClusters:
                description: maxAwakeClusters bounds those that run at once.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxClusters:
                description: maxClusters bounds the clusters, awake or not.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxCredentialLifetime:
                description: maxCredentialLifetime is the longest life of a Credential,
                  a JoinToken, and the certificate in a Cluster's kubeconfig.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 10s to 87600h, such as 30m or 24h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('10s') && duration(self) <= duration('87600h')
              maxDatastoreMB:
                description: maxDatastoreMB bounds each cluster's objects, as they
                  are stored. Over it, the cluster refuses writes.
                format: int32
                maximum: 2147483647
                minimum: 2
                type: integer
              maxNodes:
                description: maxNodes bounds the machines of NodePools.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxSnapshots:
                description: maxSnapshots bounds the Snapshots that have been taken.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxTTL:
                description: maxTTL is the longest spec.ttl. With it, every new Cluster
                  needs one.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 10s to 87600h, such as 30m or 24h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('10s') && duration(self) <= duration('87600h')
              nodeClasses:
                description: nodeClasses are the only ones that a NodePool may name.
                  To allow none, set maxNodes to 0.
                items:
                  maxLength: 63
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              setBy:
                description: setBy tells tenants whom to ask for more. It defaults
                  to the operator.
                maxLength: 200
                type: string
              workspace:
                description: workspace is a whole path, such as root:team.
                maxLength: 1024
                type: string
                x-kubernetes-validations:
                - message: must be a whole workspace path, such as root or root:team
                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    && (self == 'root' || self.startsWith('root:') || self.startsWith('user:'))
            required:
            - workspace
            type: object
          status:
            description: status is what the workspaces use. It is output only.
            properties:
              hosts:
                additionalProperties:
                  description: Usage counts what a Policy can bound.
                  properties:
                    awakeClusters:
                      description: awakeClusters counts for maxAwakeClusters.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    clusters:
                      description: clusters counts for maxClusters.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    nodes:
                      description: nodes counts for maxNodes.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    snapshots:
                      description: snapshots counts for maxSnapshots.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                  required:
                  - awakeClusters
                  - clusters
                  - nodes
                  - snapshots
                  type: object
                description: hosts holds each host's part, by its name. A host adds
                  to that before it takes more.
                maxProperties: 10000
                type: object
                x-kubernetes-validations:
                - message: a host's name has at most 253 characters
                  rule: self.all(k, k.size() <= 253)
              used:
                description: used is the sum of hosts.
                properties:
                  awakeClusters:
                    description: awakeClusters counts for maxAwakeClusters.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  clusters:
                    description: clusters counts for maxClusters.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  nodes:
                    description: nodes counts for maxNodes.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  snapshots:
                    description: snapshots counts for maxSnapshots.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                required:
                - awakeClusters
                - clusters
                - nodes
                - snapshots
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
