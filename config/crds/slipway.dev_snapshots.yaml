---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: snapshots.slipway.dev
spec:
  group: slipway.dev
  names:
    categories:
    - slipway
    kind: Snapshot
    listKind: SnapshotList
    plural: snapshots
    singular: snapshot
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.sizeBytes
      name: Bytes
      type: integer
    - jsonPath: .status.takenAt
      name: Taken
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Snapshot is a consistent copy of a Cluster's objects. It outlives
          its Cluster.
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
            description: spec is the desired state. Immutable.
            properties:
              clusterName:
                description: |-
                  clusterName is the name of an existing Cluster in this workspace. Taking a snapshot does not wake it.
                  Required unless imported is true.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              imported:
                description: imported means that the data comes from a file. kubectl
                  slipway snapshot import sets it.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: 'is immutable: create another Snapshot'
              rule: self == oldSelf
            - fieldPath: .clusterName
              message: give spec.clusterName, unless spec.imported is true
              rule: has(self.clusterName) != (has(self.imported) && self.imported)
          status:
            default: {}
            description: status is the observed state. Read-only.
            properties:
              URL:
                description: URL is where the data is exported or imported. It is
                  set only while a client has asked for that.
                maxLength: 2048
                type: string
              clusterID:
                description: clusterID is the status.id of the source cluster. An
                  imported Snapshot gets a new one, which no cluster has.
                maxLength: 64
                type: string
              conditions:
                description: conditions holds Ready, which is True once the whole
                  snapshot is in the store.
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
              expiresAt:
                description: expiresAt is the time at which Slipway deletes a Snapshot
                  taken before a restore.
                format: date-time
                type: string
              networking:
                description: networking is the source's spec.networking. A clone must
                  use the same values.
                properties:
                  cni:
                    description: cni is the pod network.
                    enum:
                    - Flannel
                    - None
                    type: string
                  dnsDomain:
                    description: dnsDomain is the DNS suffix of Services.
                    maxLength: 253
                    type: string
                  podCIDR:
                    description: podCIDR is the range for pods.
                    maxLength: 43
                    type: string
                  serviceCIDR:
                    description: serviceCIDR is the range for Services.
                    maxLength: 43
                    type: string
                type: object
              observedGeneration:
                default: 0
                description: observedGeneration is the generation that the status
                  describes.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              sha256:
                description: sha256 is the checksum of the file, in hex.
                maxLength: 64
                type: string
              sizeBytes:
                description: sizeBytes is the size of the file in the snapshot store.
                format: int64
                maximum: 9007199254740991
                minimum: 0
                type: integer
              takenAt:
                description: takenAt is the time at which the copy began. The copy
                  has every write acknowledged before then.
                format: date-time
                type: string
              urlCertificateAuthority:
                description: urlCertificateAuthority is the PEM CA that verifies URL,
                  with the server name slipway.internal.
                maxLength: 1048576
                type: string
              version:
                description: version is the k3s version that the cluster ran.
                maxLength: 253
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
