---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: placements.slipway.dev
spec:
  group: slipway.dev
  names:
    kind: Placement
    listKind: PlacementList
    plural: placements
    singular: placement
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workspace
      name: Workspace
      type: string
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.id
      name: ID
      type: string
    - jsonPath: .spec.datastore
      name: Datastore
      type: string
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .spec.movingTo
      name: Moving to
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Placement records which host a cluster is on. It lives in the provider workspace and is named after the Cluster's
          UID. Only providers write it.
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
            description: spec identifies the cluster and its host.
            properties:
              clusterName:
                description: clusterName is the Cluster's name.
                maxLength: 63
                type: string
              datastore:
                description: datastore is the cluster's datastore.
                enum:
                - SQLite
                - Postgres
                type: string
              endpoint:
                description: endpoint is the virtual workspace that last served the
                  Cluster.
                maxLength: 2048
                type: string
              epoch:
                description: epoch increases whenever host or movingTo changes. The
                  cluster's database rejects a host with an older epoch.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              host:
                description: host is the host that the cluster is on.
                maxLength: 253
                type: string
              id:
                description: id is the cluster's id, set once its data exists.
                maxLength: 64
                type: string
              logicalCluster:
                description: logicalCluster is the kcp logical cluster that holds
                  the Cluster.
                maxLength: 253
                type: string
              movingTo:
                description: movingTo is the target host during a move.
                maxLength: 253
                type: string
              workspace:
                description: workspace is the path of that logical cluster, if known.
                maxLength: 32768
                type: string
            required:
            - clusterName
            - datastore
            - endpoint
            - epoch
            - host
            - logicalCluster
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
