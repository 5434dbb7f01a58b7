# All that Slipway does on a vault server. Whoever may write a policy and a login can give themselves
# any right, so give Slipway a server that holds nothing else.

# A KV engine for each workspace, and one for copies of deleted versions. Slipway reads an engine's
# settings, to learn that it serves.
path "sys/mounts/slipway/*" {
  capabilities = ["create", "update", "delete"]
}
path "slipway/+/config" {
  capabilities = ["read"]
}

# What a workspace's users, and each cluster, may do in that engine.
path "sys/policies/acl/slipway-*" {
  capabilities = ["create", "update", "delete"]
}

# The short-lived tokens with which the front acts for a workspace's users.
path "auth/token/roles/slipway-users" {
  capabilities = ["create", "update"]
}
path "auth/token/create/slipway-users" {
  capabilities = ["update"]
}

# A JWT login for each cluster.
path "sys/auth/slipway/*" {
  capabilities = ["create", "read", "update", "delete", "sudo"]
}
path "auth/slipway/*" {
  capabilities = ["create", "update"]
}

# The server makes an entity at a cluster's first login, and would keep it for ever.
path "identity/lookup/entity" {
  capabilities = ["update"]
}
path "identity/entity/id/*" {
  capabilities = ["delete"]
}
