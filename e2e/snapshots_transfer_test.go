//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const snapshotReaderYAML = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules:
  - {nonResourceURLs: [/], verbs: [access]}
  - {apiGroups: [slipway.dev], resources: [snapshots], verbs: [get, list, watch]}
  - {apiGroups: [slipway.dev], resources: [snapshots/status], verbs: [get, patch]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader},
  roleRef: {kind: ClusterRole, name: reader}, subjects: [{kind: User, name: bob}]}
`

func TestExportAndImport(t *testing.T) {
	parallel(t, 60*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	source := w.Create(t, "dev", "--mount=false", "--service-cidr=10.96.0.0/20", "--secrets-paths=app")
	w.Patch(t, "dev", `{"secrets":{"access":"ReadWrite"}}`)
	source.Apply(t, widgetCRD, sourceObjects,
		secretYAML("db", "password", "hunter2"), tokenSecretYAML("robot", "default"), bootstrapTokenYAML("abcdef"))
	secretData(t, source.Login, "robot", "token")
	w.Plugin("snapshot", "dev", "golden").Run(t)

	cloneImported := func(t *testing.T, target stack.Workspace) stack.Cluster {
		target.Plugin("clone", "moved", "dev", "--mount=false").Run(t)
		clone := target.Connect(t, "dev")
		clone.Kubectl("get", "widget", "first").Run(t)
		waitForSecretValue(t, clone, "db", "password", "hunter2")
		requireControllersAct(t, clone, "new")
		assert.Equal(t, "10.96.0.1", jsonPath(t, clone.Login, "{.spec.clusterIP}", "service", "kubernetes"))
		assert.Equal(t, []string{"app"}, clone.Status.Inherited.Secrets.Paths)
		assert.Empty(t, clone.Status.Inherited.Secrets.Access, "a file must not grant writes to the Vault")
		testCloneIdentity(t, source, clone)
		return clone
	}

	t.Run("a cluster moves to another workspace, under a passphrase", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "dev.age")
		passphrase := "--passphrase-file=" + stack.File(t, "passphrase", "\ufeffcorrect horse\r\n")
		w.Plugin("snapshot", "export", "dev", file).Fails(t, "give --passphrase-file")
		w.Plugin("snapshot", "export", "dev", file, passphrase).Run(t)
		w.Plugin("snapshot", "export", "dev", file, passphrase).Fails(t, "give --overwrite")
		require.Len(t, w.Snapshots(t), 1, "the temporary Snapshot is left")

		target := shared.Workspace(t, stack.Bound, "bob")
		command := target.Plugin("snapshot", "import", file, "moved")
		command.Env = append(command.Env, "SLIPWAY_PASSPHRASE=correct horse")
		command.Run(t)
		clone := cloneImported(t, target)

		target.Secret("put", "app", "password=theirs").Run(t)
		clone.Apply(t, stack.ExternalSecretYAML("synced", "app", "1h"))
		waitForSecretValue(t, clone, "synced", "password", "theirs")
	})

	key := newAgeKey(t)
	t.Run("a Snapshot moves to another installation, for a recipient", func(t *testing.T) {
		other := stack.StartStandalone(t, shared)
		target := other.Workspace(t)
		file := key.export(w, "snapshot/golden").Run(t)
		key.importFrom(target, file).Run(t)
		require.NotEqual(t, readFile(t, shared.Dir, "snapshot.key"), readFile(t, other.Dir, "snapshot.key"))
		assert.Equal(t, w.Snapshot(t, "golden").Status.TakenAt, target.Snapshot(t, "moved").Status.TakenAt)
		clone := cloneImported(t, target)

		clone.Kubectl("delete", "widget", "first").Run(t)
		target.Plugin("restore", "dev", "moved").Run(t)
		clone.Kubectl("get", "widget", "first").Retry(t)
	})
	t.Run("the file has nothing of the source's identity", func(t *testing.T) {
		content := key.open(t, key.export(w, "golden").Run(t))
		require.Contains(t, content, "/registry/secrets/default/db")
		for _, secret := range []string{"/bootstrap/", "kube-system/k3s-serving", "bootstrap-token-", "node-password"} {
			assert.False(t, strings.Contains(content, secret), secret)
		}
		w.Kubectl("get", "events", "--field-selector=reason=Exported").Retry(t, "snapshot/golden")
	})
	t.Run("to read a Snapshot and to write its status is not enough to export it", func(t *testing.T) {
		w.Apply(t, snapshotReaderYAML)
		bob := w.As(t, "bob")
		bob.Kubectl("get", "snapshot", "golden").Retry(t)
		key.export(bob, "golden").Fails(t, `cannot patch resource "snapshots"`)
		key.importFrom(bob, key.forge(t, 1, 1)).Fails(t, `cannot create resource "snapshots"`)

		patch := `{"metadata":{"annotations":{"` + v1alpha1.TicketAnnotationPrefix + `mine":""}}}`
		patched := bob.Kubectl("patch", "snapshot", "golden", "--subresource=status", "--type=merge", "-p", patch,
			"-o", "jsonpath={.metadata.annotations}").Run(t)
		assert.NotContains(t, patched, v1alpha1.TicketAnnotationPrefix)
	})
}

// ageKey is a user's age key. It costs no processor time, unlike a passphrase.
type ageKey struct {
	*age.X25519Identity
	file string
}

func newAgeKey(t *testing.T) ageKey {
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	return ageKey{identity, stack.File(t, "key.txt", identity.String())}
}

// export returns a command that writes a file to its standard output.
func (k ageKey) export(w stack.Workspace, source string) stack.Command {
	return w.Plugin("snapshot", "export", source, "-", "--recipient", k.Recipient().String())
}

// importFrom returns a command that imports a file's content as the Snapshot "moved".
func (k ageKey) importFrom(w stack.Workspace, file string) stack.Command {
	return w.Plugin("snapshot", "import", "-", "moved", "--identity-file", k.file).WithStdin(file)
}

// open decrypts and decompresses a file, as age and zstd would.
func (k ageKey) open(t *testing.T, file string) string {
	decrypted, err := age.Decrypt(strings.NewReader(file), k)
	require.NoError(t, err)
	decompressed, err := zstd.NewReader(decrypted)
	require.NoError(t, err)
	defer decompressed.Close()
	content, err := io.ReadAll(decompressed)
	require.NoError(t, err)
	return string(content)
}

// forge returns a valid file with ConfigMaps of random bytes.
func (k ageKey) forge(t *testing.T, count, size int) string {
	return forgeExport(t, k.Recipient(), exportHeader(stable, "{}"), count, func() []byte {
		value := make([]byte, size)
		rand.Read(value)
		return value
	})
}

func exportHeader(version, access string) string {
	return fmt.Sprintf(`{"version":%q,"access":%s,"secretsKey":"%s="}`, version, access, strings.Repeat("A", 43))
}

// forgeExport writes a file by the description of its format, with count entries.
func forgeExport(t *testing.T, recipient age.Recipient, header string, count int, value func() []byte) string {
	var file bytes.Buffer
	encrypted, err := age.Encrypt(&file, recipient)
	require.NoError(t, err)
	compressed, err := zstd.NewWriter(encrypted, zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	sum := sha256.New()
	write := func(parts ...[]byte) {
		for _, part := range parts {
			_, err := io.MultiWriter(compressed, sum).Write(part)
			require.NoError(t, err)
		}
	}
	length := func(field []byte) []byte { return binary.AppendUvarint(nil, uint64(len(field))) }

	write([]byte("slipway export 1\n" + header + "\n"))
	for i := range count {
		key, value := fmt.Append(nil, "/registry/configmaps/default/", i), value()
		write(length(key), key, []byte{0}, length(value), value)
	}
	write([]byte{0})
	write(sum.Sum(nil))
	require.NoError(t, compressed.Close())
	require.NoError(t, encrypted.Close())
	return file.String()
}

// transferFaults is a host that stores its snapshots in a bucket, and a workspace whose clusters may hold 8 MB. It
// boots no cluster.
type transferFaults struct {
	ageKey
	host   *stack.Standalone
	bucket *stack.Bucket
	w      stack.Workspace
	// good is a file of 6 MB that can be imported.
	good string
}

func TestTransferFaults(t *testing.T) {
	parallel(t, 110*time.Second)
	bucket := stack.StartBucket(t)
	host := stack.StartStandalone(t, shared, bucket.Flags...)
	f := transferFaults{ageKey: newAgeKey(t), host: host, bucket: bucket, w: host.Workspace(t)}
	f.good = f.forge(t, 6, 1e6)
	host.Operator(t).Apply(t, policyYAML("team", f.w.Path, "maxDatastoreMB: 8, maxSnapshots: 4"))
	host.Operator(t).Wait(t, "jsonpath={.status.used.clusters}=0", "policy", "team")

	t.Run("imports at the same time count, go to the bucket, and can be exported", f.testConcurrentTransfers)
	t.Run("a bad file", f.testBadFiles)
	t.Run("a forged status gets no data", f.testForgedStatus)
	t.Run("a killed export", f.testKilledExport)
	t.Run("a killed plugin", func(t *testing.T) {
		require.NoError(t, f.beginImport(t).Process.Kill())
		f.requireNothingLeft(t)
	})
	t.Run("a killed plugin and a killed provider", func(t *testing.T) {
		plugin := f.beginImport(t)
		stack.Freeze(t, plugin.Process.Pid)
		host.KillProvider(t)
		require.NoError(t, plugin.Process.Kill())
		require.Len(t, f.w.Snapshots(t), 1)
		host.StartProvider(t)
		f.requireNothingLeft(t)
	})
}

func (f transferFaults) files(t *testing.T) []string {
	files, err := filepath.Glob(filepath.Join(f.host.Dir, "snapshots", "*"))
	require.NoError(t, err)
	return files
}

func (f transferFaults) requireNothingLeft(t *testing.T) {
	t.Helper()
	stack.Eventually(t, "nothing to be left", func() error {
		objects, files := f.w.Snapshots(t), slices.Concat(f.files(t), f.bucket.Names(t))
		return stack.Expect(len(objects)+len(files) == 0, "there are %v and %v", objects, files)
	})
	f.w.WaitForUsage(t, v1alpha1.LimitSnapshots, 0, 0)
	f.w.WaitForUsage(t, v1alpha1.LimitDiskMB, 0, 0)
}

func (f transferFaults) testConcurrentTransfers(t *testing.T) {
	fourTimes := func(command stack.Command) {
		var all errgroup.Group
		for range 4 {
			all.Go(func() error { return command.Try(t.Context()).Err() })
		}
		require.NoError(t, all.Wait())
	}
	fourTimes(f.w.Plugin("snapshot", "import", stack.File(t, "good.age", f.good), "--identity-file", f.file))
	require.Len(t, f.bucket.Names(t), 4)
	f.w.WaitForUsage(t, v1alpha1.LimitDiskMB, 24, 28)
	f.importFrom(f.w, f.good).Fails(t, "at most 4 snapshots (maxSnapshots")

	export := f.export(f.w, f.w.Snapshots(t)[0].Name)
	fourTimes(export)
	entries := func(file string) string {
		content := f.open(t, file)
		return content[strings.Index(content, "/registry/") : len(content)-sha256.Size]
	}
	require.True(t, entries(f.good) == entries(export.Run(t)), "the entries have changed")
	f.w.Kubectl("delete", "snapshots", "--all").Run(t)
	f.requireNothingLeft(t)
}

func (f transferFaults) testBadFiles(t *testing.T) {
	flipped := []byte(f.good)
	flipped[len(flipped)-1e6] ^= 1
	zeros := func() []byte { return make([]byte, 1<<20) }
	locked, err := age.NewScryptRecipient("right")
	require.NoError(t, err)
	locked.SetWorkFactor(10)
	withHeader := func(version, access string) string {
		return forgeExport(t, f.Recipient(), exportHeader(version, access), 1, zeros)
	}

	for _, bad := range []struct{ name, file, want string }{
		{"truncated", f.good[:len(f.good)/2], "cut short or damaged"},
		{"a flipped bit", string(flipped), "cut short or damaged"},
		{"a wrong passphrase", forgeExport(t, locked, exportHeader(stable, "{}"), 1, zeros), "passphrase is wrong"},
		{"not an export", "apiVersion: v1\n", "not from kubectl slipway snapshot export"},
		{"oversized", f.forge(t, 30, 1e6), "at most 8 MB"},
		{"a decompression bomb", forgeExport(t, f.Recipient(), exportHeader(stable, "{}"), 500, zeros), "at most 8 MB"},
		{"an unknown version", withHeader("v1.99.0+k3s1", "{}"), "this installation has only " + stable},
		{"invalid settings", withHeader(stable, `{"secrets":{"paths":["../other"]}}`), "spec.secrets.paths[0]"},
	} {
		t.Run(bad.name, func(t *testing.T) {
			command := f.importFrom(f.w, bad.file)
			command.Env = append(command.Env, "SLIPWAY_PASSPHRASE=wrong")
			t.Log(command.Fails(t, "was not imported", bad.want))
			f.requireNothingLeft(t)
		})
	}
}

// testForgedStatus answers an import in the provider's place, as a tenant who can write the status could.
func (f transferFaults) testForgedStatus(t *testing.T) {
	stranger := startRecordingServer(t, "127.0.0.1", func(http.ResponseWriter, *http.Request) {})
	f.host.StopProvider(t)
	defer f.host.StartProvider(t)
	result := make(chan stack.Result, 1)
	go func() { result <- f.importFrom(f.w, f.good).Try(t.Context()) }()
	f.w.Wait(t, "create", "snapshot/moved")

	object := f.w.Snapshot(t, "moved")
	url := stranger.url + v1alpha1.SnapshotURLPath(object.Annotations["kcp.io/cluster"], "moved", object.UID)
	f.w.Kubectl("patch", "snapshot", "moved", "--subresource=status", "--type=merge", "-p",
		fmt.Sprintf(`{"status":{"URL":%q,"urlCertificateAuthority":%q}}`, url, stranger.ca)).Run(t)
	for annotation := range object.Annotations {
		if strings.HasPrefix(annotation, v1alpha1.TicketAnnotationPrefix) {
			f.w.Kubectl("annotate", "--overwrite", "snapshot", "moved", annotation+"=accepted").Run(t)
		}
	}
	stack.Contains(t, (<-result).Stderr, "not using the status.URL", "has published no such front")
	assert.Empty(t, stranger.recorded())
	assert.Empty(t, f.w.Snapshots(t))
}

// testKilledExport kills the provider while the plugin's reader holds the download up.
func (f transferFaults) testKilledExport(t *testing.T) {
	f.host.Operator(t).Apply(t, policyYAML("team", f.w.Path, "maxDatastoreMB: 40, maxSnapshots: 4"))
	f.importFrom(f.w, f.forge(t, 30, 1e6)).Retry(t) // more than the buffers on the way hold
	var stderr bytes.Buffer
	plugin := f.export(f.w, "moved").Cmd(t.Context())
	plugin.Stderr = &stderr
	stdout, err := plugin.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, plugin.Start())
	var part bytes.Buffer
	_, err = io.CopyN(&part, stdout, 1e6)
	require.NoError(t, err)

	f.host.KillProvider(t)
	_, err = io.Copy(&part, stdout)
	require.NoError(t, err)
	require.Error(t, plugin.Wait())
	stack.Contains(t, stderr.String(), "moved was not exported", "broken off")

	f.host.StartProvider(t)
	f.w.Kubectl("delete", "snapshot", "moved").Run(t)
	f.importFrom(f.w, part.String()).Fails(t, "cut short or damaged")
	f.requireNothingLeft(t)
}

// beginImport returns a plugin that has sent half a file, once the host has written some of that.
func (f transferFaults) beginImport(t *testing.T) *exec.Cmd {
	plugin := f.importFrom(f.w, "").Cmd(t.Context())
	plugin.Stdin = nil
	stdin, err := plugin.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, plugin.Start())
	t.Cleanup(func() { _ = plugin.Wait() }) // it is killed
	_, err = io.WriteString(stdin, f.good[:len(f.good)/2])
	require.NoError(t, err)
	stack.Eventually(t, "a part of the file", func() error {
		return stack.Expect(slices.ContainsFunc(f.files(t), func(file string) bool {
			info, err := os.Stat(file)
			return err == nil && info.Size() > 0
		}), "the host has none")
	})
	return plugin
}
