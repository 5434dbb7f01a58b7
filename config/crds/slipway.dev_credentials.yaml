---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: credentials.slipway.dev
spec:
  group: slipway.dev
  names:
    categories:
    - slipway
    kind: Credential
    listKind: CredentialList
    plural: credentials
    singular: credential
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.role
      name: Role
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Credential is an expiring client certificate for a Cluster. Deleting
          it revokes the certificate.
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
            description: spec is the desired state. Only secretLabels can be changed.
            properties:
              certificateRequest:
                description: |-
                  certificateRequest is a PEM PKCS #10 request to sign into status.certificate, instead of writing a Secret. The
                  private key stays with you. The subject is ignored.
                maxLength: 16384
                type: string
                x-kubernetes-validations:
                - message: must be a certificate request in PEM, not base64 of one,
                    and hold no private key
                  rule: self.contains('CERTIFICATE REQUEST-----') && !self.contains('PRIVATE
                    KEY')
              clusterName:
                description: clusterName is the name of a Cluster in this workspace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              renew:
                description: |-
                  renew issues a new certificate whenever two thirds of the last one's ttl have passed, until the Credential is
                  deleted. The earlier certificate works until it expires. The ttl has to be at least 1m.
                type: boolean
              role:
                description: role is the holder's role in the cluster.
                enum:
                - admin
                - edit
                - view
                type: string
              secretFormat:
                description: |-
                  secretFormat is Kubeconfig, which Flux and Cluster API read, or ArgoCD for one of Argo CD's cluster Secrets.
                  Defaults to Kubeconfig.
                enum:
                - Kubeconfig
                - ArgoCD
                type: string
              secretLabels:
                additionalProperties:
                  description: LabelValue is the value of a label or a taint.
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: secretLabels are labels to keep on the Secret.
                maxProperties: 32
                type: object
                x-kubernetes-validations:
                - message: each key must be a label's name, such as team or example.com/team
                  rule: self.all(k, k.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                    && !k.matches('([.][-.]|-[.]).*/'))
                - message: the labels under kcp.io are kcp's own
                  rule: self.all(k, !k.matches('(^|[.])kcp[.]io/'))
              secretRef:
                description: |-
                  secretRef is the Secret in this workspace that receives the kubeconfig. Defaults to default/<name>-credential,
                  unless certificateRequest is set.
                properties:
                  name:
                    description: name is the name of the Secret. The default is derived
                      from the owner's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: namespace is an existing namespace. Defaults to "default".
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                type: object
              ttl:
                default: 24h
                description: |-
                  ttl is the lifetime, from 10s to 8760h. It counts from the Credential's creation or, with renew, from each
                  certificate's.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 10s to 8760h, such as 90m or 24h
                  rule: self.matches('^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$')
                    && duration(self) >= duration('10s') && duration(self) <= duration('8760h')
            required:
            - clusterName
            - role
            type: object
            x-kubernetes-validations:
            - message: 'is immutable, except for secretLabels: create another Credential'
              rule: self.clusterName == oldSelf.clusterName && self.role == oldSelf.role
                && duration(self.ttl) == duration(oldSelf.ttl) && (has(self.renew)
                && self.renew) == (has(oldSelf.renew) && oldSelf.renew) && has(self.secretRef)
                == has(oldSelf.secretRef) && (!has(self.secretRef) || self.secretRef
                == oldSelf.secretRef) && has(self.secretFormat) == has(oldSelf.secretFormat)
                && (!has(self.secretFormat) || self.secretFormat == oldSelf.secretFormat)
                && has(self.certificateRequest) == has(oldSelf.certificateRequest)
                && (!has(self.certificateRequest) || self.certificateRequest == oldSelf.certificateRequest)
            - message: secretRef and certificateRequest exclude each other
              rule: '!has(self.secretRef) || !has(self.certificateRequest)'
            - fieldPath: .ttl
              message: must be at least 1m, with renew
              rule: '!has(self.renew) || !self.renew || !has(self.ttl) || !self.ttl.matches(''^([0-9]{1,6}([.][0-9]{1,9})?(h|m|s)){1,3}$'')
                || duration(self.ttl) >= duration(''1m'')'
            - message: 'a Credential with a certificateRequest has no Secret: leave
                secretFormat and secretLabels out'
              rule: '!has(self.certificateRequest) || (!has(self.secretFormat) &&
                !has(self.secretLabels))'
          status:
            default: {}
            description: status is the observed state. Read-only.
            properties:
              certificate:
                description: certificate is the PEM client certificate.
                maxLength: 65536
                type: string
              certificateAuthority:
                description: certificateAuthority holds the PEM CAs that verify the
                  endpoint, with and without tlsServerName.
                maxLength: 1048576
                type: string
              conditions:
                description: conditions holds Ready, which is True while the delivered
                  certificate works.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endpoint:
                description: endpoint is the URL of the cluster's API.
                maxLength: 2048
                type: string
              expiresAt:
                description: expiresAt is the time at which the newest certificate
                  expires.
                format: date-time
                type: string
              observedGeneration:
                default: 0
                description: observedGeneration is the generation that the status
                  describes.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              tlsServerName:
                description: tlsServerName is the TLS server name that clients should
                  send to the endpoint.
                maxLength: 253
                type: string
              user:
                description: 'user is the holder''s name in the cluster: slipway:credential:<name>.'
                maxLength: 1024
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 200 characters
          rule: self.metadata.name.size() <= 200
    served: true
    storage: true
    subresources:
      status: {}
