# For --config. Each key is a flag of slipway up, provider or front. A command uses the keys that it has flags for.
# The command line overrides this file. Relative paths start at this file's folder.

# The state folder. status, doctor, down and backup also read this key.
state-dir: /var/lib/slipway

# The kubeconfig that slipway install wrote.
kubeconfig: provider.kubeconfig

# Where users and kcp reach the front.
public-address: slipway.example.com:7443

# Where the front listens, unless systemd passes it a socket.
listen: ":7443"

# The number of pre-booted clusters, and the memory limit of each cluster.
spares: 1
cluster-memory-mb: 2048

# How long deleted data is kept. The default is 168h.
retention: 72h

# A repeatable flag takes a list. This one lets every tenant's cluster reach these private ranges.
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
