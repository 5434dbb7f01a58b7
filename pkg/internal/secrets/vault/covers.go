package vault

import (
	"slices"
	"strings"
)

// Covers reports whether a cluster with these spec.secrets.paths reaches the secret at path.
func Covers(paths []string, path string) bool {
	patterns, _ := globs(paths) // paths that no policy can name reach nothing
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, isWildcard := strings.CutSuffix(pattern, "*")
		return path == pattern || (isWildcard && strings.HasPrefix(path, prefix))
	})
}
