# Every field here has its default value, so an empty spec creates the same cluster.
apiVersion: slipway.dev/v1alpha1
kind: Cluster
metadata:
  name: dev
spec:
  channel: stable
  updatePolicy: Automatic
  power: Auto # or "On" or "Off", in quotes
  idleTimeout: 5m
  networking:
    podCIDR: 10.42.0.0/16
    serviceCIDR: 10.43.0.0/16
    dnsDomain: cluster.local
  kubeconfigSecretRef:
    namespace: default
    name: dev-kubeconfig
  issueKubeconfig: true
  mount: true
  apiServer:
    audit:
      level: Metadata
      maxSizeMB: 10
      maxAgeDays: 7
      maxBackups: 7
  secrets:
    enabled: true
    access: ReadOnly
