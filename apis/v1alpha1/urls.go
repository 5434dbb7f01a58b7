package v1alpha1

// ClusterURLPath returns the path of a Cluster's status.URL. The prefix must stay fixed, because kcp's front-proxy
// uses a mount's path to select an entry in the operator's mapping file.
func ClusterURLPath(logicalCluster, name string) string {
	return ClusterURLPrefix + logicalCluster + "/" + name
}

// EndpointPath returns the path of a Cluster's status.endpoint. It gives each cluster a URL of its own, and selects the
// cluster for a client that does not send status.tlsServerName.
func EndpointPath(id string) string { return EndpointPrefix + id }

// VaultURLPath returns the path of a Vault's status.URL.
func VaultURLPath(logicalCluster string) string { return VaultURLPrefix + logicalCluster }

// MissingHostsHeader lists the hosts whose entries are missing from a response with a Vault's audit log.
const MissingHostsHeader = "Slipway-Missing-Hosts"

// The path prefixes of status.URL.
const (
	ClusterURLPrefix = "/services/slipway/cluster/"
	VaultURLPrefix   = "/services/slipway/vault/"
)

// EndpointPrefix is the path prefix of status.endpoint. With "/clusters/" in it, tools would take that for a
// workspace of kcp.
const EndpointPrefix = "/slipway/cluster/"

// The paths at which a cluster serves its service account issuer's discovery document and keys.
const (
	IssuerDiscoveryPath = "/.well-known/openid-configuration"
	IssuerKeysPath      = "/openid/v1/jwks"
)

// DeletedParameter is a query parameter that filters a list at a Vault's URL. With true, the list has only secrets
// whose current version is deleted or destroyed. With false, it has only the other secrets. A folder is listed if it
// contains a matching secret.
const DeletedParameter = "deleted"
