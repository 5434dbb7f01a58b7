# Apply this in the provider workspace. Every limit is optional, and keeps its default if it is unset.
apiVersion: slipway.dev/v1alpha1
kind: Policy
metadata:
  name: demo
spec:
  workspace: root:demo
  setBy: the platform team
  maxClusters: 20
  maxAwakeClusters: 5
  maxNodes: 10
  maxSnapshots: 50
  maxDiskMB: 50000
  maxVaultMB: 20
  maxDatastoreMB: 100
  maxCredentialLifetime: 720h
  channels: [stable]
