package peer

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

// bufferConn is a connection that reads what has been written to it.
type bufferConn struct {
	net.Conn
	bytes *bytes.Buffer
}

func (b bufferConn) Read(p []byte) (int, error)  { return b.bytes.Read(p) }
func (b bufferConn) Write(p []byte) (int, error) { return b.bytes.Write(p) }
func (bufferConn) SetDeadline(time.Time) error   { return nil }

func FuzzNothingIsReadPastARequest(f *testing.F) {
	for _, seed := range []string{
		`{"op":"direct","id":"abcdefghijklmnop","client":"192.0.2.1:1"}` + "\n\x16\x03\x01",
		`{"op":"fetch","epoch":2}`, "{\n}\n", strings.Repeat(" ", maxLine) + "{}\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		var got, want Request
		conn := bufferConn{bytes: bytes.NewBuffer(sent)}
		err := readLine(conn, &got)
		require.LessOrEqual(t, len(sent)-conn.bytes.Len(), maxLine)
		line, rest, whole := bytes.Cut(sent, []byte("\n"))
		if !whole || len(line) >= maxLine || json.Unmarshal(line, &want) != nil {
			require.Error(t, err)
		} else {
			require.NoError(t, err)
			require.Equal(t, want, got)
			require.Equal(t, string(rest), conn.bytes.String())
		}
	})
}

func FuzzARefusalArrivesAsOne(f *testing.F) {
	for _, seed := range []string{"no", "two\nlines", "\xff", strings.Repeat("<", maxLine)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, why string) {
		conn, refusal := bufferConn{bytes: &bytes.Buffer{}}, errors.New("refused: "+why)
		require.ErrorIs(t, Reply(conn, refusal), refusal)
		var got reply
		require.NoError(t, readLine(conn, &got))
		require.NotEmpty(t, got.Error)
		require.Zero(t, conn.bytes.Len())
	})
}

// The archive is built here, as tar's checksums would stop nearly every change to its bytes.
func FuzzAFolderArrivesWholeAndStaysInItsPlace(f *testing.F) {
	for _, name := range []string{
		"data/state.db", "../outside", "a/../../outside", "a/../b", "link/outside", ".", "", "a//b/",
	} {
		f.Add("link", byte(tar.TypeSymlink), name, []byte("content"), uint16(0))
	}
	f.Add("cluster.json", byte(tar.TypeReg), "cluster.json", []byte("twice"), uint16(0))
	f.Add("cluster.json", byte(tar.TypeReg), "keys.json", []byte("cut"), uint16(3*512))
	f.Fuzz(func(t *testing.T, first string, kind byte, name string, content []byte, cut uint16) {
		var sent bytes.Buffer
		archive := tar.NewWriter(&sent)
		err := errors.Join(
			archive.WriteHeader(&tar.Header{Name: first, Typeflag: kind, Linkname: ".."}),
			archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}),
		)
		_, writeErr := archive.Write(content)
		err = errors.Join(err, writeErr, archive.WriteHeader(&tar.Header{Name: endMarker}))
		if err != nil || first == endMarker || name == endMarker {
			t.Skip("it is not an archive of two entries")
		}
		sent.Truncate(max(0, sent.Len()-int(cut)))
		around := t.TempDir()
		into := filepath.Join(around, "cluster")
		require.NoError(t, os.Mkdir(into, 0o700))

		if err := ReceiveFolder(bufferConn{bytes: &sent}, state.ClusterDir(into)); err == nil {
			require.Zero(t, cut)
			if filepath.IsLocal(name) && !strings.HasSuffix(name, "/") {
				got, err := os.ReadFile(filepath.Join(into, name))
				require.NoError(t, err)
				require.Equal(t, string(content), string(got))
			}
		}
		beside, err := os.ReadDir(around)
		require.NoError(t, err)
		require.Len(t, beside, 1)
		root, err := os.OpenRoot(into)
		require.NoError(t, err)
		defer root.Close()
		// A name may be too long to walk.
		_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, _ error) error {
			require.Zero(t, entry.Type()&^fs.ModeDir, path)
			return nil
		})
	})
}
