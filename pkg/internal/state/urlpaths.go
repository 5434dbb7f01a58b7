package state

import (
	"regexp"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
)

// labelPattern matches the name of a logical cluster or a Cluster, which is then safe in any path.
var labelPattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9]{0,62}$`)

// SplitVirtualPath is the inverse of v1alpha1.ClusterURLPath. rest is the remainder of the path.
func SplitVirtualPath(path string) (logicalCluster, name, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, v1alpha1.ClusterURLPrefix)
	logicalCluster, path, _ = strings.Cut(path, "/")
	name, rest, _ = strings.Cut(path, "/")
	validNames := labelPattern.MatchString(logicalCluster) && labelPattern.MatchString(name)
	return logicalCluster, name, "/" + rest, ok && validNames
}

// SplitEndpointPath is the inverse of v1alpha1.EndpointPath. rest is the remainder of the path.
func SplitEndpointPath(path string) (id ID, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, v1alpha1.EndpointPrefix)
	text, rest, _ := strings.Cut(path, "/")
	id, err := ParseID(text)
	return id, "/" + rest, ok && err == nil
}

// IsDiscoveryPath reports whether a path in a cluster is that of its issuer's discovery document. It allows a final
// slash, as the apiserver does.
func IsDiscoveryPath(path string) bool {
	return strings.TrimSuffix(path, "/") == v1alpha1.IssuerDiscoveryPath
}

// IsIssuerPath reports whether a path in a cluster needs no login if the issuer is published.
func IsIssuerPath(path string) bool { return IsDiscoveryPath(path) || path == v1alpha1.IssuerKeysPath }

// SplitVaultPath is the inverse of v1alpha1.VaultURLPath. rest is the remainder of the path.
func SplitVaultPath(path string) (logicalCluster, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, v1alpha1.VaultURLPrefix)
	logicalCluster, rest, _ = strings.Cut(path, "/")
	return logicalCluster, "/" + rest, ok && labelPattern.MatchString(logicalCluster)
}
