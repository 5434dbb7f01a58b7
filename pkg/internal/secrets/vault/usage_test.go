package vault

import (
	"crypto/sha256"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const totalPath = "/v1/slipway/_usage/ws/total"

var sizesOfA = fmt.Sprintf("/v1/slipway/_usage/ws/%x", sha256.Sum256([]byte("a")))

func TestMeasureCountsDeletedVersionsAndDestroyedSecrets(t *testing.T) {
	_, client := newFakeServer(t, withDeletedVersion)
	usage, err := client.Engine("ws").Measure(t.Context())
	require.NoError(t, err)
	paths, data := len("a")+len("b"), 2*len(`{"k":"3"}`)
	require.Equal(t, Usage{Bytes: int64(paths + 3*versionOverhead + data), Secrets: 2}, usage)
}

func TestRecordChange(t *testing.T) {
	const before = `{"metadataBytes": 201, "versionBytes": {"1": 5000, "2": 300}}`
	for name, c := range map[string]struct {
		reads          map[string]string
		bytes, secrets int
	}{
		"a version pushes one out, and one in between has expired": {map[string]string{
			"metadata/a":       `{"current_version": 3, "versions": {"2": {}, "3": {}}}`,
			"data/a?version=3": `{"data": {"k":"3"}}`,
		}, 10_000 - 5000 + len(`{"k":"3"}`), 7},
		"the new version has expired at once": {map[string]string{
			"metadata/a": `{"current_version": 3, "versions": {"2": {}, "3": {}}}`,
		}, 10_000 - 5000 + MaxBodyBytes, 7},
		"a version is destroyed": {map[string]string{
			"metadata/a": `{"current_version": 2, "versions": {"1": {"destroyed": true}, "2": {}}}`,
		}, 10_000 - 5000, 7},
		"the secret is destroyed": {map[string]string{}, 10_000 - 5501, 6},
	} {
		t.Run(name, func(t *testing.T) {
			c.reads[sizesOfA], c.reads[totalPath] = before, `{"bytes": 10000, "secrets": 7}`
			fake, client := newFakeServer(t, c.reads)
			require.NoError(t, client.Engine("ws").RecordChange(t.Context(), "a"))
			require.Len(t, fake.writes, 2)
			require.Equal(t, fmt.Sprintf(`PUT %s {"bytes":%d,"secrets":%d,"changes":1}`, totalPath, c.bytes, c.secrets),
				fake.writes[1])
		})
	}
}

func TestWhatAWriteAdds(t *testing.T) {
	for request, want := range map[string]int{
		`PUT data/a {"data":{}}`:                                   len(`{"data":{}}`) + versionOverhead,
		`PUT metadata/a {"custom_metadata":{"k":"v"}}`:             len(`{"k":"v"}`),
		`PUT metadata/a {"custom_metadata":["k=v"]}`:               len(`["k=v"]`),
		`PATCH metadata/a {"custom_metadata":{"managed-by":null}}`: 0,
		`PUT metadata/a {"max_versions":1}`:                        0,
	} {
		words := strings.Fields(request)
		r := httptest.NewRequestWithContext(t.Context(), words[0], "/", strings.NewReader(words[2]))
		kv, err := Workspace("ws").ParseKV(r, words[1])
		require.NoError(t, err)
		require.Equal(t, want, kv.AddedBytes, request)
	}
}
