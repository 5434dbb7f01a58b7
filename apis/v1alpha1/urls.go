package v1alpha1

// ClusterURLPath returns the path of a Cluster's status.URL. Behind kcp's front-proxy, a mount's path picks an entry
// in the operator's mapping file, so its start has to be fixed.
func ClusterURLPath(logicalCluster, name string) string {
	return ClusterURLPrefix + logicalCluster + "/" + name
}

// VaultURLPath returns the path of a Vault's status.URL.
func VaultURLPath(logicalCluster string) string { return VaultURLPrefix + logicalCluster }

// MissingHostsHeader names the hosts whose entries are missing from an answer with a Vault's audit log.
const MissingHostsHeader = "Slipway-Missing-Hosts"

// The starts of the paths of status.URL.
const (
	ClusterURLPrefix = "/services/slipway/cluster/"
	VaultURLPrefix   = "/services/slipway/vault/"
)

// DeletedParameter filters a list at a Vault's URL. With true, the list has only the secrets whose current version is
// deleted or destroyed, and with false only the others. A folder is listed if it holds such a secret.
const DeletedParameter = "deleted"
