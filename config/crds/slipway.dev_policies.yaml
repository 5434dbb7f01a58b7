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
    - jsonPath: .spec.scope
      name: Scope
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
    - jsonPath: .status.used.credentials
      name: Credentials
      priority: 1
      type: integer
    - jsonPath: .spec.maxCredentials
      name: Max credentials
      priority: 1
      type: integer
    - jsonPath: .status.used.diskMB
      name: Disk MB
      priority: 1
      type: integer
    - jsonPath: .spec.maxDiskMB
      name: Max disk MB
      priority: 1
      type: integer
    - jsonPath: .spec.maxVaultMB
      name: Max vault MB
      priority: 1
      type: integer
    - jsonPath: .spec.maxVaultSecrets
      name: Max vault secrets
      priority: 1
      type: integer
    - jsonPath: .spec.maxDatastoreMB
      name: Max datastore MB
      priority: 1
      type: integer
    - jsonPath: .spec.maxMemoryMB
      name: Max memory MB
      priority: 1
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Policy raises, lowers or adds limits for a tree of workspaces. It lives in the provider workspace. Every Policy that
          covers a workspace applies.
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
            description: spec holds the limits. An unset limit keeps its default,
              if it has one.
            properties:
              channels:
                description: channels lists the allowed channels. A pinned Cluster
                  must use the current version of one of them.
                items:
                  maxLength: 63
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              maxAwakeClusters:
                description: maxAwakeClusters limits the number of clusters running
                  at once.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxClusters:
                description: maxClusters limits the number of clusters, awake or not.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxCredentialLifetime:
                description: maxCredentialLifetime limits the lifetime of Credentials,
                  JoinTokens and admin kubeconfigs.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 10s to 87600h, such as 30m or 24h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('10s') && duration(self) <= duration('87600h')
              maxCredentials:
                description: maxCredentials limits the Credentials and JoinTokens
                  that are valid at once.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxDatastoreMB:
                description: |-
                  maxDatastoreMB limits the size of each cluster's objects, weighted by the memory that they take, in millions of
                  bytes. A new cluster uses almost 2 MB. Unless maxMemoryMB is set, the memory limit rises to what that size
                  needs.
                format: int32
                maximum: 2147483647
                minimum: 2
                type: integer
              maxDiskMB:
                description: |-
                  maxDiskMB limits the space that clusters, Snapshots and deleted clusters take, in millions of bytes. Each of
                  them counts as at least 5 MB.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxMemoryMB:
                description: maxMemoryMB limits the memory of each cluster's processes,
                  in MiB. The default of maxDatastoreMB follows it.
                format: int64
                maximum: 2147483647
                minimum: 512
                type: integer
              maxNodes:
                description: maxNodes limits the machines of NodePools. Nodes joined
                  with a JoinToken do not count.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxSnapshots:
                description: |-
                  maxSnapshots limits the Snapshots that have been taken. Those that restores take, and deleted clusters, do not
                  count.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxTTL:
                description: maxTTL limits a Cluster's spec.ttl, and makes it required
                  on new Clusters.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 10s to 87600h, such as 30m or 24h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('10s') && duration(self) <= duration('87600h')
              maxVaultMB:
                description: maxVaultMB limits the size of each workspace's Vault,
                  with all versions of its secrets, in millions of bytes.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              maxVaultSecrets:
                description: maxVaultSecrets limits the number of secrets in each
                  workspace's Vault, including deleted ones.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              nodeClasses:
                description: nodeClasses lists the allowed node classes. To allow
                  none, set maxNodes to 0.
                items:
                  maxLength: 63
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              scope:
                description: |-
                  scope says who shares each count. With Total, the default, that is the workspace and its descendants. With
                  EachChild, each child's subtree gets the counts to itself.
                enum:
                - Total
                - EachChild
                type: string
              setBy:
                description: setBy tells tenants whom to ask for a higher limit. Defaults
                  to "the operator".
                maxLength: 200
                type: string
              templates:
                description: templates lists ClusterTemplates of the provider workspace,
                  and requires each new Cluster to name one of them.
                items:
                  maxLength: 63
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              workspace:
                description: workspace is the full path of the workspace, such as
                  root:team. It need not exist yet.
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
            description: status is the current usage. Read-only.
            properties:
              hosts:
                additionalProperties:
                  description: Usage counts the resources that a Policy can limit.
                  properties:
                    awakeClusters:
                      description: awakeClusters counts toward maxAwakeClusters.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    clusters:
                      description: clusters counts toward maxClusters.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    credentials:
                      description: credentials counts toward maxCredentials.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    diskMB:
                      description: diskMB counts toward maxDiskMB.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    nodes:
                      description: nodes counts toward maxNodes.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    snapshots:
                      description: snapshots counts toward maxSnapshots.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    spares:
                      description: spares is how many of the clusters are prepared
                        spares.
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
                description: |-
                  hosts is the usage of each host, by name. A host raises its count before it uses more. It is empty with the
                  scope EachChild.
                maxProperties: 10000
                type: object
                x-kubernetes-validations:
                - message: a host's name has at most 253 characters
                  rule: self.all(k, k.size() <= 253)
              used:
                description: |-
                  used is the total usage across all hosts. With the scope EachChild, each figure is that of the child that uses
                  the most, among those that have no limit of their own. It lags by about a second.
                properties:
                  awakeClusters:
                    description: awakeClusters counts toward maxAwakeClusters.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  clusters:
                    description: clusters counts toward maxClusters.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  credentials:
                    description: credentials counts toward maxCredentials.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  diskMB:
                    description: diskMB counts toward maxDiskMB.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  nodes:
                    description: nodes counts toward maxNodes.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  snapshots:
                    description: snapshots counts toward maxSnapshots.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  spares:
                    description: spares is how many of the clusters are prepared spares.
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
