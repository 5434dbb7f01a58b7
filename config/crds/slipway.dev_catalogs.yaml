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
        description: Catalog lists the k3s versions, channels, node classes and templates
          that the operator offers. Slipway creates it.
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
              templateRequired:
                description: templateRequired is true if a Policy requires each new
                  Cluster to name one of templates.
                type: boolean
              templates:
                description: templates lists the operator's ClusterTemplates that
                  this workspace may use.
                items:
                  description: CatalogTemplate describes a ClusterTemplate, without
                    its settings and its content.
                  properties:
                    description:
                      description: description says what the template is for.
                      maxLength: 256
                      type: string
                    name:
                      description: name is the value for a Cluster's spec.template.name.
                      maxLength: 253
                      type: string
                    parameters:
                      description: parameters are the template's parameters.
                      items:
                        description: TemplateParameter declares a value that a Cluster
                          can give to its template.
                        properties:
                          default:
                            description: |-
                              default is the value if the Cluster gives none. Quote a number or a boolean. Without it, the parameter is
                              required.
                            maxLength: 4096
                            type: string
                          description:
                            description: description tells users what the parameter
                              is for.
                            maxLength: 256
                            type: string
                          enum:
                            description: enum lists the only values that are allowed.
                            items:
                              maxLength: 256
                              type: string
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          name:
                            description: 'name is the name of the parameter: a letter,
                              and then letters, digits, - and _.'
                            maxLength: 63
                            pattern: ^[A-Za-z][-A-Za-z0-9_]*$
                            type: string
                          pattern:
                            description: pattern is a regular expression, in RE2 syntax,
                              that the whole value must match.
                            maxLength: 256
                            type: string
                          type:
                            description: type is the type that a field gets if it
                              holds nothing but a reference to the parameter. Defaults
                              to String.
                            enum:
                            - String
                            - Integer
                            - Boolean
                            type: string
                        required:
                        - name
                        type: object
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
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
