package filestore

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABadBucketIsNamed(t *testing.T) {
	login := filepath.Join(t.TempDir(), "login")
	require.NoError(t, os.WriteFile(login, []byte("AWS_ACCESS_KEY_ID=a\nAWS_SECRET_ACCESS_KEY=b\n"), 0o600))
	for location, want := range map[string]string{
		"https://s3.example.com/bucket":            "a URL such as s3://",
		"s3://me:hunter2@bucket":                   "a URL such as s3://",
		"s3:///prefix":                             "not the name of a bucket",
		"s3://bucket?endpiont=http://127.0.0.1":    `"endpiont" is not known`,
		"s3://bucket?endpoint=127.0.0.1:9000":      "its endpoint",
		"s3://bucket?endpoint=http://127.0.0.1/to": "its endpoint",
	} {
		_, err := New(location, login)
		require.ErrorContains(t, err, want, location)
		require.NotContains(t, err.Error(), "hunter2")
	}
	for file, want := range map[string]string{
		"": "--snapshot-credentials-file", os.DevNull: "has to set AWS_ACCESS_KEY_ID",
	} {
		_, err := New("s3://bucket?endpoint=http://127.0.0.1:1", file)
		require.ErrorContains(t, err, want)
	}
}

func TestAFolderHoldsWholeFilesAndIsNeverTakenForEmpty(t *testing.T) {
	folder := Folder(t.TempDir())
	cut := errors.New("cut")
	require.ErrorIs(t, folder.Write("a", func(w io.Writer) error { _, _ = w.Write([]byte("half")); return cut }), cut)
	_, err := folder.Get(t.Context(), "a")
	require.ErrorIs(t, err, ErrNotFound)
	require.NoError(t, os.Remove(string(folder)), "a temporary file is left")

	_, err = folder.Get(t.Context(), "a")
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorIs(t, folder.Remove(t.Context(), "a"), ErrUnavailable)
}
