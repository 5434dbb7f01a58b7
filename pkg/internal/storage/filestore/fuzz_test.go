package filestore

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// newBucket makes no connection.
func FuzzABucketsURLHoldsNoPassword(f *testing.F) {
	for _, seed := range []string{
		"bucket", "bucket/a/?region=eu&endpoint=http://s3.example.test:9000/", "bucket?secret=1",
		"bucket?endpoint=s3.example.test", "b%", "",
	} {
		f.Add(seed)
	}
	credentials := filepath.Join(f.TempDir(), "credentials")
	require.NoError(f, os.WriteFile(credentials, []byte("AWS_ACCESS_KEY_ID=id\nAWS_SECRET_ACCESS_KEY=key\n"), 0o600))
	f.Fuzz(func(t *testing.T, rest string) {
		if b, err := newBucket("s3://"+rest, credentials); err == nil {
			require.Contains(t, []string{"http", "https"}, b.endpoint.Scheme)
			require.True(t, b.endpoint.User == nil && b.endpoint.Host != "" && !strings.Contains(b.name, "/"))
			require.False(t, strings.HasPrefix(b.prefix, "/") || strings.HasSuffix(b.prefix, "/"))
		}
		for _, start := range []string{"s3://me:hunter2@", "s3://bucket?endpoint=https://me:hunter2@"} {
			_, err := newBucket(start+rest, credentials)
			require.Error(t, err)
			if !strings.Contains(rest, "hunter2") {
				require.NotContains(t, err.Error(), "hunter2")
			}
		}
	})
}
