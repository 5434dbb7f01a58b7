# For mounts on a kcp that has only the annotation, where a mount is a real workspace too. It binds
# nothing: kcp would bind as the provider's stand-in, who may not, and never call the workspace Ready.
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: slipway-mount
spec: {}
