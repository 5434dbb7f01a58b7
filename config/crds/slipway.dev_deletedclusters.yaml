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
          DeletedCluster is a Cluster that has been deleted, and can be brought back until it expires. The provider makes
          it. To bring the cluster back, set the annotation slipway.dev/undelete-as to a name. Deleting a DeletedCluster
          destroys the cluster's data.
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
            description: status describes what is kept. It is output only.
            properties:
              clusterID:
                description: clusterID is the status.id that it had.
                maxLength: 64
                type: string
              clusterName:
                description: clusterName is the name that the Cluster had.
                maxLength: 63
                type: string
              deletedAt:
                description: deletedAt is when it was stopped.
                format: date-time
                type: string
              expiresAt:
                description: |-
                  expiresAt is when its data is destroyed. One that has come back with the operator's backup has none, and stays
                  until it is purged.
                format: date-time
                type: string
              sizeBytes:
                description: sizeBytes is what its data takes in the operator's store.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              undeleteError:
                description: undeleteError says why the last request to undelete it
                  was refused.
                maxLength: 1024
                type: string
              version:
                description: version is the k3s version that it ran.
                maxLength: 253
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
