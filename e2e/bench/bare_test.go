//go:build e2e

package bench

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/e2e/internal/stack"
)

// bareK3s is "k3s server --disable-agent" on its own SQLite, with only the flags that it needs to run
// with no root and no network.
type bareK3s struct {
	pid    int
	config *rest.Config
	stop   func()
	// ready and acting are how long it took until /readyz answered, and until the controllers acted, in seconds.
	ready, acting float64

	mu     sync.Mutex
	helper *net.UnixConn
}

// startBare returns when a new namespace has its service account.
func startBare(t *testing.T, helper, k3s, dir string) *bareK3s {
	t.Helper()
	start := time.Now()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	local, remote := os.NewFile(uintptr(fds[0]), "local"), os.NewFile(uintptr(fds[1]), "remote")
	defer local.Close()
	defer remote.Close()
	conn, err := net.FileConn(local)
	require.NoError(t, err)

	cmd := stack.Command{Path: helper, Args: []string{
		dir, k3s, "server", "--disable-agent", "--rootless", "--data-dir=/data/k3s",
		"--write-kubeconfig=/data/k3s.yaml",
		"--bind-address=127.0.0.1", "--node-ip=192.0.2.1", "--advertise-address=192.0.2.1",
		"--egress-selector-mode=cluster",
		"--disable-cloud-controller", "--disable-helm-controller", "--disable-network-policy", "--flannel-backend=none",
		"--disable=servicelb,traefik,coredns,local-storage,metrics-server,runtimes",
	}}.Cmd(context.WithoutCancel(t.Context()))
	cmd.ExtraFiles = []*os.File{remote}
	require.NoError(t, cmd.Start())
	b := &bareK3s{helper: conn.(*net.UnixConn), stop: sync.OnceFunc(func() { conn.Close(); _ = cmd.Wait() })}
	t.Cleanup(b.stop)
	buf := make([]byte, 32)
	n, err := conn.Read(buf)
	require.NoError(t, err)
	b.pid, err = strconv.Atoi(string(buf[:n]))
	require.NoError(t, err)

	stack.EventuallyFast(t, "bare k3s's kubeconfig", func() (err error) {
		b.config, err = clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "k3s.yaml"))
		return err
	})
	b.config.Dial, b.config.QPS = b.dial, -1
	client := kubernetes.NewForConfigOrDie(b.config)
	stack.EventuallyFast(t, "bare k3s's apiserver", func() error {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(t.Context()).Error()
	})
	b.ready = time.Since(start).Seconds()
	waitForControllers(t, client)
	b.acting = time.Since(start).Seconds()
	grantK3s(t, client)
	return b
}

// grantK3s gives k3s the right that a keeper gives it, without which k3s would ask again each second.
func grantK3s(t *testing.T, client *kubernetes.Clientset) {
	t.Helper()
	const name = "slipway:k3s"
	as := metav1.ApplyOptions{FieldManager: "bench"}
	_, err := client.RbacV1().ClusterRoles().Apply(t.Context(), rbacapply.ClusterRole(name).
		WithRules(rbacapply.PolicyRule().WithAPIGroups("discovery.k8s.io").WithResources("endpointslices").
			WithVerbs("list", "watch")), as)
	require.NoError(t, err)
	_, err = client.RbacV1().ClusterRoleBindings().Apply(t.Context(), rbacapply.ClusterRoleBinding(name).
		WithRoleRef(rbacapply.RoleRef().WithKind("ClusterRole").WithName(name)).
		WithSubjects(rbacapply.Subject().WithKind("User").WithName("system:k3s-controller")), as)
	require.NoError(t, err)
}

// waitForControllers returns when a new namespace has its service account.
func waitForControllers(t *testing.T, client *kubernetes.Clientset) {
	t.Helper()
	created, err := client.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "new-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	stack.EventuallyFast(t, "a service account", func() error {
		_, err := client.CoreV1().ServiceAccounts(created.Name).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
}

// dial returns a socket that leads straight to the apiserver, with nothing in between.
func (b *bareK3s) dial(context.Context, string, string) (net.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, err := b.helper.Write([]byte("6444")); err != nil {
		return nil, err
	}
	oob := make([]byte, syscall.CmsgSpace(4))
	_, n, _, _, err := b.helper.ReadMsgUnix(make([]byte, 32), oob)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(oob[:n])
	if err != nil || len(messages) == 0 {
		return nil, errors.New("the apiserver does not listen yet")
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fds[0]), "apiserver")
	defer socket.Close()
	return net.FileConn(socket)
}
