---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: clustertemplates.slipway.dev
spec:
  group: slipway.dev
  names:
    categories:
    - slipway
    kind: ClusterTemplate
    listKind: ClusterTemplateList
    plural: clustertemplates
    singular: clustertemplate
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.description
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ClusterTemplate describes a kind of cluster: its settings, and what is installed in it. One in the provider
          workspace is offered to all workspaces, and takes precedence over a workspace's own of the same name.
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
            description: spec is what each cluster of the template gets.
            properties:
              cluster:
                description: cluster holds fields of a Cluster's spec. It can refer
                  to parameters.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              content:
                description: content lists the charts and manifests to install, in
                  order.
                items:
                  description: TemplateContent is a chart or a set of manifests. It
                    becomes a Helm release.
                  properties:
                    chart:
                      description: chart is a Helm chart.
                      properties:
                        name:
                          description: name is the name of the chart in the repository.
                          maxLength: 253
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                          type: string
                        repository:
                          description: |-
                            repository is the URL of a chart repository (http:// or https://), or of the chart's folder in an OCI registry
                            (oci://). It must need no login.
                          maxLength: 2048
                          type: string
                          x-kubernetes-validations:
                          - message: must be an http://, https:// or oci:// URL with
                              no login, space or parameter
                            rule: self.matches('^(https?|oci)://[^/@]+(/.*)?$') &&
                              !self.matches('[[:space:]]|[$][(]')
                        skipHooks:
                          description: |-
                            skipHooks installs the chart without its hooks. Otherwise, a hook that is a Job or a Pod fails the install while
                            the cluster has no NodePool or JoinToken.
                          type: boolean
                        values:
                          description: values overrides the chart's values. It can
                            refer to parameters.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        version:
                          description: version is the version of the chart. It can
                            refer to parameters.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - name
                      - repository
                      - version
                      type: object
                    manifests:
                      description: manifests are Kubernetes objects. They can refer
                        to parameters.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 256
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    manifestsURL:
                      description: manifestsURL is the http:// or https:// URL of
                        a YAML file of Kubernetes objects.
                      maxLength: 2048
                      type: string
                      x-kubernetes-validations:
                      - message: must be an http:// or https:// URL with a path, and
                          with no login, space or parameter
                        rule: self.matches('^https?://[^/@]+/') && !self.matches('[[:space:]]|[$][(]')
                    name:
                      description: name is the name of the Helm release.
                      maxLength: 48
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    namespace:
                      description: |-
                        namespace holds the release, and its objects that name no namespace. It is created if it is missing. It can refer
                        to parameters. Defaults to default.
                      maxLength: 256
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: must have exactly one of chart, manifests and manifestsURL
                    rule: '[has(self.chart), has(self.manifests), has(self.manifestsURL)].exists_one(given,
                      given)'
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: each entry needs a name of its own
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              description:
                description: description tells users what the template is for.
                maxLength: 256
                type: string
              parameters:
                description: parameters are the values that a Cluster can give. The
                  template refers to one as $(params.NAME).
                items:
                  description: TemplateParameter declares a value that a Cluster can
                    give to its template.
                  properties:
                    default:
                      description: |-
                        default is the value if the Cluster gives none. Quote a number or a boolean. Without it, the parameter is
                        required.
                      maxLength: 4096
                      type: string
                    description:
                      description: description tells users what the parameter is for.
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
                      description: 'name is the name of the parameter: a letter, and
                        then letters, digits, - and _.'
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9_]*$
                      type: string
                    pattern:
                      description: pattern is a regular expression, in RE2 syntax,
                        that the whole value must match.
                      maxLength: 256
                      type: string
                    type:
                      description: type is the type that a field gets if it holds
                        nothing but a reference to the parameter. Defaults to String.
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
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be a DNS label: at most 63 lower-case letters,
            digits and hyphens, with no dots'
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources: {}
