package stack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/internal/ports"
)

const (
	bucketName           = "snapshots"
	accessKey, secretKey = "slipway", "not/a+real=secret"
)

// Bucket is a bucket on a real S3 server, SeaweedFS.
type Bucket struct {
	// Flags make a provider use the bucket.
	Flags []string

	dir    string
	args   []string
	client *minio.Client
	server *exec.Cmd
}

// StartBucket starts a server for one test.
func StartBucket(t *testing.T) *Bucket {
	t.Helper()
	b := &Bucket{dir: t.TempDir()}
	users := File(t, "s3.json", fmt.Sprintf(`{"identities": [{"name": "slipway",
  "credentials": [{"accessKey": %q, "secretKey": %q}],
  "actions": ["Admin", "Read", "Write", "List"]}]}`, accessKey, secretKey))
	b.args = []string{
		"-logtostderr", "server", "-s3", "-s3.config=" + users, "-dir=.", "-ip=" + ports.IP, "-ip.bind=" + ports.IP,
		"-master.telemetry=false", "-s3.port.iceberg=0",
		"-master.volumeSizeLimitMB=256", "-volume.max=30", "-volume.minFreeSpace=1MiB", "-master.electionTimeout=1s",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	var address string
	// The S3 port comes last, so that address is left with its value.
	for _, flag := range []string{
		"master.port", "master.port.grpc", "volume.port", "volume.port.grpc",
		"filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port",
	} {
		port, err := ports.ReserveEphemeral(t.Context())
		require.NoError(t, err)
		address = ports.Loopback(port)
		b.args = append(b.args, fmt.Sprint("-", flag, "=", port))
	}
	var err error
	b.client, err = minio.New(address,
		&minio.Options{Creds: credentials.NewStaticV4(accessKey, secretKey, ""), MaxRetries: 1})
	require.NoError(t, err)
	b.Flags = []string{
		"--snapshot-store", "s3://" + bucketName + "/of tests?endpoint=http://" + address,
		"--snapshot-credentials-file",
		File(t, "s3.env", "AWS_ACCESS_KEY_ID="+accessKey+"\r\nexport AWS_SECRET_ACCESS_KEY='"+secretKey+"'\r\n"),
	}
	t.Cleanup(b.Stop)
	b.Start(t)
	return b
}

// Start starts the server, or starts it again, and returns when it accepts files.
func (b *Bucket) Start(t *testing.T) {
	t.Helper()
	weed := os.Getenv("SLIPWAY_WEED")
	if weed == "" {
		t.Fatal("SLIPWAY_WEED does not name SeaweedFS's weed: run make e2e")
	}
	log, err := os.Create(filepath.Join(b.dir, "weed.log"))
	require.NoError(t, err)
	defer log.Close()
	b.server = exec.CommandContext(context.WithoutCancel(t.Context()), weed, b.args...)
	b.server.Dir = b.dir
	b.server.Env = []string{"HOME=" + b.dir, "TMPDIR=" + b.dir}
	b.server.Stdout, b.server.Stderr = log, log
	b.server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, b.server.Start())
	Eventually(t, "the bucket server", func() error {
		_ = b.client.MakeBucket(t.Context(), bucketName, minio.MakeBucketOptions{}) // it may exist
		_, err := b.client.PutObject(t.Context(), bucketName, "probe", strings.NewReader("x"), 1,
			minio.PutObjectOptions{})
		return err
	})
}

// Stop kills the server.
func (b *Bucket) Stop() {
	if b.server != nil && b.server.Process != nil {
		_ = b.server.Process.Kill() // it may have ended
		_ = b.server.Wait()
	}
	b.server = nil
}

// Names lists the files under the snapshot store's prefix.
func (b *Bucket) Names(t *testing.T) (names []string) {
	t.Helper()
	for object := range b.client.ListObjects(t.Context(), bucketName,
		minio.ListObjectsOptions{Prefix: "of tests/", Recursive: true}) {
		require.NoError(t, object.Err)
		names = append(names, object.Key)
	}
	return names
}

// Read returns a file.
func (b *Bucket) Read(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, b.client.FGetObject(t.Context(), bucketName, name, path, minio.GetObjectOptions{}))
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// Write replaces a file.
func (b *Bucket) Write(t *testing.T, name, content string) {
	t.Helper()
	_, err := b.client.PutObject(t.Context(), bucketName, name, strings.NewReader(content), int64(len(content)),
		minio.PutObjectOptions{})
	require.NoError(t, err)
}
