# Writes a read-only kubeconfig for the cluster "dev", valid for eight hours, to the Secret default/dashboard-credential.
apiVersion: slipway.dev/v1alpha1
kind: Credential
metadata:
  name: dashboard
spec:
  clusterName: dev
  role: view
  ttl: 8h
