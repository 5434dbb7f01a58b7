# "slipway install" adds the schemas, named by a hash of their content, and the identity of this kcp's tenancy API.
#
# Adding or changing a claim hides the claimed objects until each workspace accepts the claim again. This list
# therefore has every claim that Slipway expects to need.
apiVersion: apis.kcp.io/v1alpha1
kind: APIExport
metadata:
  name: slipway.dev
spec:
  permissionClaims:
    - resource: secrets
      all: true
    - resource: events
      all: true
    - group: core.kcp.io
      resource: logicalclusters
      all: true
    - group: tenancy.kcp.io
      resource: workspaces
      all: true
