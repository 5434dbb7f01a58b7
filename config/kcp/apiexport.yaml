# "slipway install" adds the schemas, which it names by their content, and the identity of this
# kcp's tenancy API.
#
# A claim that is added or changed later hides the claimed objects until each workspace accepts it
# again, so all that Slipway will need are here.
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
