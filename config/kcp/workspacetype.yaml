# "slipway install" adds the path of the export.
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: slipway
spec:
  extend:
    with:
      - path: root
        name: universal
  defaultChildWorkspaceType:
    path: root
    name: universal
  defaultAPIBindings:
    - export: slipway.dev
