package v1alpha1

// ClusterURLPath returns the path of a Cluster's status.URL. The prefix must stay fixed, because kcp's front-proxy
// uses a mount's path to select an entry in the operator's mapping file.
func ClusterURLPath(logicalCluster, name string) string {
	return ClusterURLPrefix + logicalCluster + "/" + name
}

// VaultURLPath returns the path of a Vault's status.URL.
func VaultURLPath(logicalCluster string) string { return VaultURLPrefix + logicalCluster }

// MissingHostsHeader lists the hosts whose entries are missing from a response with a Vault's audit log.
const MissingHostsHeader = "Slipway-Missing-Hosts"

// The path prefixes of status.URL.
const (
	ClusterURLPrefix = "/services/slipway/cluster/"
	VaultURLPrefix   = "/services/slipway/vault/"
)

// DeletedParameter is a query parameter that filters a list at a Vault's URL. With true, the list has only secrets
// whose current version is deleted or destroyed. With false, it has only the other secrets. A folder is listed if it
// contains a matching secret.
const DeletedParameter = "deleted"
