---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: catalogs.slipway.dev
spec:
  group: slipway.dev
  names:
    kind: Catalog
    listKind: CatalogList
    plural: catalogs
    singular: catalog
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.channels[?(@.name=="stable")].version
      name: Stable
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Catalog lists the k3s versions, channels and node classes that
          the operator offers. Slipway creates it.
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
            description: status lists what the operator offers. Read-only.
            properties:
              channels:
                description: channels lists the valid values of a Cluster's spec.channel.
                items:
                  description: CatalogChannel is a name that points to a version.
                  properties:
                    name:
                      description: name is the name of the channel.
                      maxLength: 253
                      type: string
                    paused:
                      description: paused explains why updates are paused. Empty if
                        they are not.
                      maxLength: 4096
                      type: string
                    version:
                      description: version is the version for new clusters. Automatic
                        clusters of the same minor version update to it.
                      maxLength: 253
                      type: string
                  required:
                  - name
                  - version
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              nodeClasses:
                description: nodeClasses lists the valid values of a NodePool's spec.class.
                items:
                  description: CatalogNodeClass describes a type of machine.
                  properties:
                    cpu:
                      description: cpu is the CPU of each machine, as a quantity.
                      maxLength: 64
                      type: string
                    maxMachines:
                      description: maxMachines is the maximum number of machines,
                        across all workspaces.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    memory:
                      description: memory is the memory of each machine, as a quantity.
                      maxLength: 64
                      type: string
                    name:
                      description: name is the name of the class.
                      maxLength: 253
                      type: string
                    zones:
                      description: zones lists the valid values of a NodePool's spec.zone.
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 1024
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - cpu
                  - memory
                  - name
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              versions:
                description: versions lists the valid values of a Cluster's spec.version.
                items:
                  maxLength: 253
                  type: string
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be default: a workspace has one Catalog, which
            Slipway makes'
          rule: self.metadata.name == 'default'
    served: true
    storage: true
    subresources: {}
