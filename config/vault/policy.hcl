# Everything that Slipway does on a vault server. Anyone who can write policies and logins can grant themselves
# any permission, so give Slipway a server that holds nothing else.

# A KV engine for each workspace, and two for copies of deleted versions and for sizes. Slipway reads an
# engine's config to check that the engine is ready.
path "sys/mounts/slipway/*" {
  capabilities = ["create", "update", "delete"]
}
path "slipway/+/config" {
  capabilities = ["read"]
}

# The policies of a workspace's users, and of each cluster.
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

# The server creates an entity at a cluster's first login, and never deletes it by itself.
path "identity/lookup/entity" {
  capabilities = ["update"]
}
path "identity/entity/id/*" {
  capabilities = ["delete"]
}
