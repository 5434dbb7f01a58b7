package state

import (
	"regexp"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
)

// labelPattern matches the name of a logical cluster or a Cluster, which is then safe in any path.
var labelPattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9]{0,62}$`)

// SplitVirtualPath undoes v1alpha1.ClusterURLPath, and returns what follows it.
func SplitVirtualPath(path string) (logicalCluster, name, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, v1alpha1.ClusterURLPrefix)
	logicalCluster, path, _ = strings.Cut(path, "/")
	name, rest, _ = strings.Cut(path, "/")
	return logicalCluster, name, "/" + rest, ok && labelPattern.MatchString(logicalCluster) && labelPattern.MatchString(name)
}

// SplitVaultPath undoes v1alpha1.VaultURLPath, and returns what follows it.
func SplitVaultPath(path string) (logicalCluster, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, v1alpha1.VaultURLPrefix)
	logicalCluster, rest, _ = strings.Cut(path, "/")
	return logicalCluster, "/" + rest, ok && labelPattern.MatchString(logicalCluster)
}
