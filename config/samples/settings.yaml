# For --config. Each key is a flag of slipway up, provider or front, and each command takes those that it has.
# The command line wins. A relative path starts at this file's folder.

# Where everything is kept. status, doctor, down and backup take it from here too.
state-dir: /var/lib/slipway

# What slipway install wrote.
kubeconfig: provider.kubeconfig

# Where users, and kcp, reach the front.
public-address: slipway.example.com:7443

# Where the front listens, unless systemd passes it a socket.
listen: ":7443"

# Clusters to keep booted ahead, and the memory limit of each cluster.
spares: 1
cluster-memory-mb: 2048

# How long what was deleted can be brought back. The default is 168h.
retention: 72h

# A flag that may be repeated takes a list. These are private ranges that every tenant's cluster may then reach.
# egress-allow:
#   - 10.1.0.0/16
#   - 10.2.0.7

# Labels take a mapping.
# host-labels:
#   zone: a
#   disk: ssd

# k3s versions and channels, and a certificate for status.URL:
# catalog: catalog.yaml
# tls-cert-file: tls.crt
# tls-private-key-file: tls.key
