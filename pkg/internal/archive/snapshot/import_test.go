package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/client/exportfile"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const configMapKey = "/registry/configmaps/default/app"

var importer = Importer{
	LogicalCluster: "target",
	Quota:          datastore.Quota{Bytes: 10e6, Reason: "the limit is 10 MB"},
	Versions:       []string{"v1.35.4+k3s1"},
	Complete: func(_ context.Context, spec *v1alpha1.ClusterSpec) error {
		if slices.Contains(spec.AdminAccess, "anywhere") {
			return errors.New("spec.adminAccess is invalid")
		}
		return nil
	},
}

// importAll imports an export, and returns the snapshot that it has become.
func importAll(t *testing.T, export io.Reader) (header Header, all []datastore.Entry, _ error) {
	_, key := fixture(t)
	var stored bytes.Buffer
	contents, err := importer.Import(t.Context(), &stored, key, export)
	if err != nil {
		return header, nil, err
	}
	require.NoError(t, Read(&stored, key, func(h Header, entries Entries) error {
		header = h
		return collect(&all)(h, entries)
	}))
	require.Equal(t, contents.Cluster, header.Cluster)
	return header, all, nil
}

func compress(t *testing.T, write func(io.Writer) error) []byte {
	var export bytes.Buffer
	require.NoError(t, agestream.Compress(&export, write))
	return export.Bytes()
}

func compressText(t *testing.T, text string) []byte {
	return compress(t, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

// forge returns an export with a valid checksum, and any header and entries. edit may be nil.
func forge(t *testing.T, edit func(*exportHeader), entries ...datastore.Entry) []byte {
	header := exportHeader{Version: "v1.35.1+k3s1", SecretsKey: make([]byte, state.SecretsKeySize)}
	if edit != nil {
		edit(&header)
	}
	return compress(t, func(w io.Writer) error {
		return exportLayout.write(w, header, func(put func(datastore.Entry) error) (err error) {
			for _, e := range entries {
				err = cmp.Or(err, put(e))
			}
			return err
		})
	})
}

func keysOf(entries []datastore.Entry) (keys []string) {
	for _, e := range entries {
		keys = append(keys, e.Key)
	}
	return keys
}

func TestAnExportHasTheObjectsAndNothingOfTheIdentity(t *testing.T) {
	content, key := fixture(t)
	source, _, err := Check(bytes.NewReader(content), key)
	require.NoError(t, err)
	var original, exported []datastore.Entry
	require.NoError(t, Read(bytes.NewReader(content), key, collect(&original)))

	var export, plain bytes.Buffer
	require.NoError(t, Export(t.Context(), &export, bytes.NewReader(content), key, nil))
	require.NoError(t, agestream.Decompress(&export, func(r io.Reader) error {
		line, entries, err := exportLayout.open(io.TeeReader(r, &plain))
		require.NoError(t, err)
		header, err := decodeExportHeader(line)
		require.NoError(t, err)
		require.NotEqual(t, source.SecretsKey, header.SecretsKey)
		return collect(&exported)(Header{}, entries)
	}))

	for _, secret := range []string{"/bootstrap/", "/registry/secrets/kube-system/k3s-serving"} {
		has := func(e datastore.Entry) bool { return strings.HasPrefix(e.Key, secret) }
		require.True(t, slices.ContainsFunc(original, has), secret)
		require.False(t, slices.ContainsFunc(exported, has), secret)
	}
	require.Contains(t, keysOf(exported), "/registry/namespaces/default")
	require.NotContains(t, plain.String(), source.LogicalCluster)
}

// The file is an export of the snapshot beside it, as the plugin encrypts it. It must never be edited.
func TestAFileOfFormat1IsImported(t *testing.T) {
	file, err := os.Open("testdata/format1/export.age")
	require.NoError(t, err)
	defer file.Close()
	export, err := exportfile.Decrypt(file, nil, func() (string, error) { return "format 1", nil })
	require.NoError(t, err)
	header, imported, err := importAll(t, export)
	require.NoError(t, err)

	content, key := fixture(t)
	source, _, err := Check(bytes.NewReader(content), key)
	require.NoError(t, err)
	require.Equal(t, state.Contents{
		LogicalCluster: "target", Cluster: header.Cluster, Taken: source.Taken, Version: source.Version,
		Network: source.Network, CNI: source.CNI, Access: &v1alpha1.Access{AdminAccess: []string{"203.0.113.0/24"}},
	}, header.Contents)
	require.NotEqual(t, source.Cluster, header.Cluster)
	require.Contains(t, keysOf(imported), "/registry/namespaces/default")

	// A Secret can be cloned only if it is encrypted under the key in the header.
	clone, err := k3s.CloneFilter(t.Context(), header.SecretsKey, source.SecretsKey)
	require.NoError(t, err)
	secrets := slices.DeleteFunc(imported, func(e datastore.Entry) bool {
		return !strings.HasPrefix(e.Key, "/registry/secrets/")
	})
	require.NotEmpty(t, secrets)
	for _, e := range secrets {
		_, err := clone(&e)
		require.NoError(t, err)
	}
}

func TestAnImportDropsWhatBelongsToAClustersIdentity(t *testing.T) {
	var entries []datastore.Entry
	for _, key := range []string{
		"/registry/minions/node", "/registry/masterleases/192.0.2.1", configMapKey,
		"/registry/leases/kube-system/kube-controller-manager", "/registry/configmaps/default/kube-root-ca.crt",
	} {
		entries = append(entries, datastore.Entry{Key: key, Value: []byte("value")})
	}
	inTheFuture := func(h *exportHeader) { h.Taken = time.Now().Add(time.Hour) }
	header, imported, err := importAll(t, bytes.NewReader(forge(t, inTheFuture, entries...)))
	require.NoError(t, err)
	require.Equal(t, []string{configMapKey}, keysOf(imported))
	require.False(t, header.Taken.After(time.Now()))
}

// podWithOwners returns a stored pod with empty owner references, in the second of two metadata fields.
func podWithOwners(count int) []byte {
	field := func(number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	pod := slices.Concat(field(1, nil), field(1, bytes.Repeat(field(13, nil), count)))
	return slices.Concat([]byte("k8s\x00"), field(2, pod))
}

func TestWhyAnImportIsRefused(t *testing.T) {
	entry := func(key string, value []byte) []byte { return forge(t, nil, datastore.Entry{Key: key, Value: value}) }
	version := func(v string) []byte { return forge(t, func(h *exportHeader) { h.Version = v }) }
	many := func(count, size int, format string) []byte {
		value, entries := make([]byte, size), make([]datastore.Entry, count)
		for i := range entries {
			entries[i] = datastore.Entry{Key: fmt.Sprintf(format, i), Value: value}
		}
		return forge(t, nil, entries...)
	}
	good := entry(configMapKey, []byte("value"))
	flipped := slices.Clone(good)
	flipped[len(flipped)/2] ^= 1
	const skippableFrame = "\x50\x2a\x4d\x18\x00\x00\x00\x00"

	for name, test := range map[string]struct {
		export []byte
		want   string
	}{
		"empty":              {nil, "not an export"},
		"not compressed":     {[]byte("slipway export 1\n"), "not an export"},
		"a snapshot":         {compressText(t, "slipway snapshot 1\n{}\n"), "is not an export of a Snapshot"},
		"a newer format":     {compressText(t, "slipway export 2\n"), "in format 2: ask the operator to upgrade"},
		"truncated":          {good[:len(good)-1], "cut short or damaged"},
		"a flipped bit":      {flipped, "cut short or damaged"},
		"more after the end": {slices.Concat(good, good), "cut short or damaged"},

		"a long header": {compressText(t, "slipway export 1\n"+strings.Repeat(" ", 1<<20)+"{}\n"), "damaged"},
		"a cluster's id": {
			compressText(t, "slipway export 1\n"+`{"cluster":"abcdefghijklmnop"}`+"\n"), `unknown field "cluster"`,
		},
		"a path as version": {version("../v1.35.1"), "is not a version"},
		"a newer version":   {version("v1.36.0+k3s1"), "has only v1.35.4+k3s1"},
		"too old a version": {version("v1.33.0+k3s1"), "has only v1.35.4+k3s1"},
		"a short key":       {forge(t, func(h *exportHeader) { h.SecretsKey = []byte{1} }), "32 bytes"},
		"invalid settings": {
			forge(t, func(h *exportHeader) { h.Access = &v1alpha1.Access{AdminAccess: []string{"anywhere"}} }),
			"spec.adminAccess is invalid",
		},
		"many add-ons": {forge(t, func(h *exportHeader) { h.Addons = make([]baseline.Ref, 1001) }), "over 1000"},
		"a path as an add-on's API": {
			forge(t, func(h *exportHeader) { h.Addons = []baseline.Ref{{APIVersion: "../metrics"}} }), "apiVersion",
		},

		"k3s's bootstrap row": {entry("/bootstrap/abc", nil), "not a Kubernetes object"},
		"kine's own row":      {entry("compact_rev_key", nil), "not a Kubernetes object"},
		"a restore's mark":    {entry(k3s.LoadedKey, nil), "not a Kubernetes object"},
		"a long key":          {entry(configMapKey+strings.Repeat("a", 2000), nil), "key of over 2000 bytes"},
		"a NUL in a key":      {entry(configMapKey+"\x00", nil), "not text"},
		"a key in Latin-1":    {entry(configMapKey+"\xe9", nil), "not text"},
		"a large value":       {entry(configMapKey, make([]byte, 4<<20)), "entry of over 3 MiB"},
		"a plain Secret":      {entry("/registry/secrets/default/db", []byte("k8s\x00")), "cannot be decrypted"},
		"a pod in JSON":       {entry("/registry/pods/default/app", []byte("{}")), "not in the form"},
		"bloated metadata":    {entry("/registry/pods/default/app", podWithOwners(10_001)), "over 10000 fields"},
		"a key twice":         {forge(t, nil, slices.Repeat([]datastore.Entry{{Key: configMapKey}}, 2)...), "twice"},
		"a late expiry":       {forge(t, nil, datastore.Entry{Key: configMapKey, TTL: math.MaxInt64}), "expiry"},

		"large objects":   {many(20, 1<<20, configMapKey+"%d"), "the limit is 10 MB"},
		"many objects":    {many(20_000, 0, configMapKey+"%d"), "the limit is 10 MB"},
		"dropped objects": {many(20, 1<<20, "/registry/minions/%d"), "the limit is 10 MB"},
		"empty frames":    {slices.Concat(good, bytes.Repeat([]byte(skippableFrame), 3e6)), "the limit is 10 MB"},
	} {
		t.Run(name, func(t *testing.T) {
			_, _, err := importAll(t, bytes.NewReader(test.export))
			require.ErrorAs(t, err, new(*RefusedError))
			require.ErrorContains(t, err, test.want)
		})
	}
}

func TestAnImportFailsIfItsStreamDoesAtTheVeryEnd(t *testing.T) {
	broken := errors.New("the connection broke")
	_, _, err := importAll(t, io.MultiReader(bytes.NewReader(forge(t, nil)), iotest.ErrReader(broken)))
	require.ErrorIs(t, err, broken)
}

// The input is a decompressed export without its checksum, which no mutation would get right.
func FuzzAnImportIsRefusedOrCanBeCloned(f *testing.F) {
	const start = "slipway export 1\n" + `{"version":"v1.35.1+k3s1","addons":[{"apiVersion":"apps/v1"}],` +
		`"access":{"adminAccess":["::/0"]},"secretsKey":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="}` + "\n"
	pod := string(podWithOwners(2))
	for _, seed := range []string{
		start + "\x00", start + "\x0b/registry/a\x00\x05value\x0b/registry/b\xac\x02\x00\x00",
		start + "\x10/registry/pods/a\x00" + string(rune(len(pod))) + pod + "\x00",
		start + "\x13/registry/secrets/a\x00\x04k8s\x00\x00", start + "\x0c/bootstrap/a\x00\x00\x00",
		start + "\x0b/registry/a\x00\xff\xff\xff\xff\x0f", "slipway export 2\n", "slipway export 1\nnull\n\x00", "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		// The same bytes also serve as a compressed stream.
		if _, _, err := importAll(t, bytes.NewReader(body)); err != nil {
			require.ErrorAs(t, err, new(*RefusedError))
		}

		var (
			sum     = sha256.Sum256(body)
			export  = compressText(t, string(body)+string(sum[:]))
			header  Header
			entries []datastore.Entry
			err     error
		)
		allocated := allocatedBy(func() { header, entries, err = importAll(t, bytes.NewReader(export)) })
		require.Less(t, allocated, uint64(48<<20+1000*len(body)), "a length is trusted before its bytes have arrived")
		if err != nil {
			require.ErrorAs(t, err, new(*RefusedError))
			return
		}
		require.Nil(t, header.Keys)
		clone, err := k3s.CloneFilter(t.Context(), header.SecretsKey, newSecretsKey())
		require.NoError(t, err)
		for _, e := range entries {
			require.True(t, k3s.IsPortableKey(e.Key), e.Key)
			_, err := clone(&e)
			require.NoError(t, err)
		}
	})
}
