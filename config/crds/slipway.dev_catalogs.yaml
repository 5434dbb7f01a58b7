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
        description: Catalog shows a workspace the k3s versions and channels that
          the operator offers. The provider makes it.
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
            description: status is the operator's catalogue. It is output only.
            properties:
              channels:
                description: channels are those that spec.channel can name.
                items:
                  description: CatalogChannel is a name for one of the versions.
                  properties:
                    name:
                      description: name is the channel's.
                      maxLength: 253
                      type: string
                    paused:
                      description: paused says why no cluster is moved to that version
                        now, if none is.
                      maxLength: 4096
                      type: string
                    version:
                      description: version is what a new cluster gets, and what an
                        Automatic one of the same minor version moves to.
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
                description: nodeClasses are those that a NodePool can name.
                items:
                  description: CatalogNodeClass is a size of machine.
                  properties:
                    cpu:
                      description: cpu is each machine's, as a quantity.
                      maxLength: 64
                      type: string
                    maxMachines:
                      description: maxMachines is how many there can be, in all workspaces
                        together.
                      format: int64
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    memory:
                      description: memory is each machine's, as a quantity.
                      maxLength: 64
                      type: string
                    name:
                      description: name is the class's.
                      maxLength: 253
                      type: string
                    zones:
                      description: zones are those that a NodePool can name.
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
                description: versions are those that spec.version can name.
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
