package vault

import (
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAPolicyGrantsNothingBesideItsPath(f *testing.F) {
	for _, seed := range []string{
		"app", "app/", "app/*", "app*", "+/app", "{{identity.entity.id}}", "a/../b", "a\n", "*", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, requested string) {
		globs, _ := policyGlobs([]string{requested}) // an invalid path has none
		for _, glob := range globs {
			folder := strings.TrimSuffix(glob, "/*")
			require.Contains(t, []string{folder, folder + "/", folder + "/*"}, requested)
			require.Equal(t, "/"+folder, path.Clean("/"+folder))
			require.False(t, folder == "" || strings.ContainsAny(folder, "*+{"), glob)
		}
	})
}
