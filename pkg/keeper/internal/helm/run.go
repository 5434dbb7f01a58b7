package helm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/wait"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/linewriter"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

const (
	commandTimeout = 5 * time.Minute
	// hookTimeout is shorter, so that Helm can name the hook that is late.
	hookTimeout = 4 * time.Minute
	// maxMemoryMB ends Helm well before the cluster's own limit, at which k3s could be killed instead.
	maxMemoryMB         = 512
	memoryCheckInterval = 100 * time.Millisecond
	// maxErrorBytes is how much of Helm's error output is kept.
	maxErrorBytes = 2 << 10
)

// The ports inside the sandbox. They are unusual, so that a repository on the loopback can have a usual one.
const (
	apiPort   = 16443
	proxyPort = 13128
)

var (
	errTimeout = fmt.Errorf("helm did not finish within %s", commandTimeout)
	errMemory  = fmt.Errorf("helm needed more than %d MB of memory", maxMemoryMB)
)

// ErrSandbox means that the host could not start Helm. The rest of such an error may name the host's paths.
var ErrSandbox = errors.New("start Helm's sandbox")

// IsOverLimit reports whether a command was ended for the time or the memory that it took.
func IsOverLimit(err error) bool { return errors.Is(err, errTimeout) || errors.Is(err, errMemory) }

// run runs a command in a new sandbox.
func (c *Client) run(ctx context.Context, cmd command) error {
	ctx, stop := context.WithTimeoutCause(ctx, commandTimeout, errTimeout)
	defer stop()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	var stderr errorOutput
	box, err := c.start(cmd, linewriter.New(maxErrorBytes, stderr.addLine))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrSandbox, err)
	}
	defer box.Kill()
	for _, l := range box.Listeners[2:] {
		go forwardLoopback(ctx, l, c.Egress, abort)
	}
	go wait.Until(func() {
		if memoryMB(box.PID) > maxMemoryMB {
			abort(errMemory)
		}
	}, memoryCheckInterval, ctx.Done())

	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-box.Done():
		return stderr.explain(box.Err())
	}
}

// start starts the sandbox, and serves its two proxies until it ends. Any further listeners are for forwardLoopback.
func (c *Client) start(cmd command, stderr io.Writer) (*sandbox.Sandbox, error) {
	link, err := pki.NewLink("slipway-helm")
	if err != nil {
		return nil, err
	}
	kubeconfig, err := kube.Kubeconfig("cluster",
		&clientcmdapi.Cluster{
			Server: fmt.Sprint("https://127.0.0.1:", apiPort), CertificateAuthorityData: []byte(link.CA),
		},
		&clientcmdapi.AuthInfo{
			ClientCertificateData: []byte(link.Client.Cert), ClientKeyData: []byte(link.Client.Key),
		})
	if err != nil {
		return nil, err
	}
	files := map[string]string{"kubeconfig": string(kubeconfig)}
	maps.Copy(files, cmd.files)

	cluster, proxy := c.Desired.Load(), fmt.Sprint("http://127.0.0.1:", proxyPort)
	box, err := sandbox.Start(sandbox.Spec{
		Program: cluster.Helm, Name: "helm", Hostname: "helm", Args: cmd.args, Files: files,
		Env: []string{
			"HOME=" + sandbox.DataDir, "KUBECONFIG=" + sandbox.DataDir + "/kubeconfig", "KUBECACHEDIR=/tmp/kube",
			"HTTPS_PROXY=" + proxy, "HTTP_PROXY=" + proxy, fmt.Sprintf("GOMEMLIMIT=%dMiB", maxMemoryMB*3/4),
			"HELM_QPS=200", "HELM_BURST_LIMIT=400",
		},
		Listen: append([]uint16{apiPort, proxyPort}, loopbackPorts(cmd.source)...),
		Owner:  string(cluster.ID), KeepOpen: c.KeepOpen, Output: stderr, Stdout: io.Discard,
	})
	if err != nil {
		return nil, err
	}
	hasNodes := func() bool { return c.Desired.Load().Nodes.Endpoint.IsValid() }
	go serveAPI(box.Listeners[0], link.Server, newAPIProxy(c.API, hasNodes))
	go c.Egress.Serve(box.Listeners[1])
	return box, nil
}

// memoryMB is 0 for a process that has exited. Helm starts no other process, because the sandbox has no other program.
func memoryMB(pid int) uint64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := process.NewStatus()
	return (status.RssAnon + status.VmSwap) >> 20
}
