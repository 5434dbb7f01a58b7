# For slipway provider --node-classes. The command is the operator's own: see docs/node-classes.md.
classes:
  - name: small
    driver: exec
    command: [/usr/local/bin/my-cloud, --size=small]
    cpu: 2
    memory: 4Gi
    maxMachines: 50
    region: north
    zones: [north-a, north-b]
    mirrors:
      registry.example.com: [https://mirror.example.com]
