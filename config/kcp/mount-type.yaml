# The type of mounts on a kcp that configures them by annotation, where every workspace needs a type.
# It has no default APIBindings. A kcp without Slipway's patch would create them as the provider's virtual identity,
# which lacks permission, and the workspace would never become Ready.
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: slipway-mount
spec: {}
