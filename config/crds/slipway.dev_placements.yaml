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
          Placement says which of several hosts has a cluster. It lives in the provider's workspace, has the
          Cluster's UID as its name, and is written only by the providers.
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
            description: spec is where the cluster is.
            properties:
              clusterName:
                description: clusterName is the Cluster's name.
                maxLength: 63
                type: string
              datastore:
                description: datastore is the cluster's.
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
                description: epoch goes up with each change of host or movingTo. A
                  database refuses a host that comes with an older one.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              host:
                description: host has the cluster.
                maxLength: 253
                type: string
              id:
                description: id is the cluster's, once its data has been made.
                maxLength: 64
                type: string
              logicalCluster:
                description: logicalCluster holds the Cluster.
                maxLength: 253
                type: string
              movingTo:
                description: movingTo is a host that is fetching it from there.
                maxLength: 253
                type: string
              workspace:
                description: workspace is that one's path, if it is known.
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
