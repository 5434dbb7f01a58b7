package baseline

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAManifestGivesEachObjectOnceAndByName(f *testing.F) {
	const object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	for _, seed := range []string{
		"---\n" + object + "\n---\n# none\n---\n" + object,
		"kind: List\nitems: [" + object + ", 1]",
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"}}`, "null", "- a", "metadata: 1",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var all objectList
		if err := all.addFile("own.yaml", text); err != nil {
			require.ErrorContains(t, err, "own.yaml")
			return
		}
		seen := map[Ref]bool{}
		for _, o := range all {
			ref := RefOf(o)
			require.False(t, seen[ref] || ref.APIVersion == "" || ref.Kind == "" || ref.Name == "", ref)
			require.False(t, ref.APIVersion == "v1" && ref.Kind == "Pod")
			seen[ref] = true
			_, err := json.Marshal(o.DeepCopy().Object)
			require.NoError(t, err)
		}
		require.NoError(t, all.addFile("own.yaml", text))
		require.Len(t, all, len(seen))
	})
}
