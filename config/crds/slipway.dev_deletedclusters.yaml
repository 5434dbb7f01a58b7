---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: deletedclusters.slipway.dev
spec:
  group: slipway.dev
  names:
    kind: DeletedCluster
    listKind: DeletedClusterList
    plural: deletedclusters
    singular: deletedcluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.sizeBytes
      name: Bytes
      type: integer
    - jsonPath: .status.deletedAt
      name: Deleted
      type: date
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.clusterID
      name: ID
      priority: 1
      type: string
    - jsonPath: .status.undeleteError
      name: Error
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          DeletedCluster is a deleted Cluster that can be undeleted until it expires. Slipway creates it. To undelete, set the
          annotation slipway.dev/undelete-as to a Cluster name. Deleting a DeletedCluster destroys the cluster's data.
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
            description: status describes the retained data. Read-only.
            properties:
              clusterID:
                description: clusterID is the status.id of the deleted Cluster.
                maxLength: 64
                type: string
              clusterName:
                description: clusterName is the name of the deleted Cluster.
                maxLength: 63
                type: string
              deletedAt:
                description: deletedAt is the time at which the cluster was stopped.
                format: date-time
                type: string
              expiresAt:
                description: |-
                  expiresAt is the time at which the data is destroyed. It is unset after the operator restores a backup, and the
                  data then stays until purged.
                format: date-time
                type: string
              sizeBytes:
                description: sizeBytes is the size of the data in the snapshot store.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              undeleteError:
                description: undeleteError explains why the last undelete request
                  was rejected.
                maxLength: 1024
                type: string
              version:
                description: version is the k3s version that the cluster ran.
                maxLength: 253
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
