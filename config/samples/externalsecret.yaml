# Apply this in a cluster. First store the secret in the cluster's workspace:
#
#   kubectl slipway secret put app/db user=app password=hunter2
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata:
  name: db
spec:
  refreshInterval: 1m
  secretStoreRef: {kind: ClusterSecretStore, name: workspace}
  dataFrom:
    - extract: {key: app/db}
