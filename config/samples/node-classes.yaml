# For "slipway provider --node-classes". You supply the command: see docs/reference/node-classes.md.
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
