# For "slipway provider --catalog" and "slipway up --catalog".
versions:
  - version: v1.35.1+k3s1
    binary: bin/k3s # relative to this file
channels:
  - name: stable
    version: v1.35.1+k3s1
