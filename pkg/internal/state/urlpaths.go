package state

import (
	"regexp"
	"strings"
)

// labelPattern matches the name of a logical cluster or a Cluster, which is then safe in any path.
var labelPattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9]{0,62}$`)

// virtualPrefix starts every virtual apiserver URL. Behind kcp's front-proxy, a mount's path picks
// an entry in the operator's mapping file, so it has to be fixed.
const virtualPrefix = "/services/slipway/cluster/"

// VirtualPath returns the path at which the front serves an object's cluster.
func VirtualPath(logicalCluster, name string) string {
	return virtualPrefix + logicalCluster + "/" + name
}

// SplitVirtualPath undoes VirtualPath, and returns what follows it.
func SplitVirtualPath(path string) (logicalCluster, name, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, virtualPrefix)
	logicalCluster, path, _ = strings.Cut(path, "/")
	name, rest, _ = strings.Cut(path, "/")
	return logicalCluster, name, "/" + rest, ok && labelPattern.MatchString(logicalCluster) && labelPattern.MatchString(name)
}

const vaultPrefix = "/services/slipway/vault/"

// VaultPath returns the path at which the front serves a workspace's vault.
func VaultPath(logicalCluster string) string { return vaultPrefix + logicalCluster }

// SplitVaultPath undoes VaultPath, and returns what follows it.
func SplitVaultPath(path string) (logicalCluster, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, vaultPrefix)
	logicalCluster, rest, _ = strings.Cut(path, "/")
	return logicalCluster, "/" + rest, ok && labelPattern.MatchString(logicalCluster)
}
