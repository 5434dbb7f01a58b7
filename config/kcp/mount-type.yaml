# The type of mounts on a kcp that configures them by annotation, where a mount is also a real workspace.
# It has no default APIBindings. kcp would create them as the provider's virtual identity, which lacks permission,
# and the workspace would never become Ready.
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: slipway-mount
spec: {}
