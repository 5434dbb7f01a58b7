//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func rewrite(t *testing.T, file, pattern, replacement string) {
	t.Helper()
	content, err := os.ReadFile(file)
	stack.Must(t, err)
	changed := regexp.MustCompile(pattern).ReplaceAllLiteral(content, []byte(replacement))
	require.False(t, bytes.Equal(content, changed), "%s has no %s", file, pattern)
	stack.Must(t, os.WriteFile(file, changed, 0o600))
}

// scripts/record-fixtures.sh has made each, with a release of that format.
func TestAStateFolderOfEveryFormatOpens(t *testing.T) {
	t.Parallel()
	k3s, err := stack.Component("k3s")
	stack.Must(t, err)
	var current []byte
	stack.Eventually(t, "a host", func() (err error) { current, err = os.ReadFile(filepath.Join(shared.Dir, "host.json")); return err })
	for format := 1; ; format++ {
		host := newOwnHost(t, "")
		stack.Must(t, os.Mkdir(host.Dir, 0o700))
		stack.Command{Path: "tar", Args: []string{"--extract", "--no-same-owner", "--file", fmt.Sprintf("testdata/format%d.tar.gz", format), "--directory", host.Dir}}.Run(t)
		hostFile, mark := filepath.Join(host.Dir, "host.json"), fmt.Sprintf(`"format": %d,`, format)

		t.Log("as one of a newer format, it is refused and left as it is")
		rewrite(t, hostFile, mark, `"format": 99,`)
		listing := stack.Command{Path: "find", Args: []string{host.Dir, "-printf", "%p %s %T@\n"}}
		before := listing.Run(t)
		for _, command := range [][]string{
			{"up"}, {"up", "--detach"}, {"front", "--listen", host.address}, {"provider", "--kubeconfig", shared.Admin(t, "root").Kubeconfig},
			{"vault", "reset"}, {"replace-keepers"},
		} {
			host.Slipway(command...).Fails(t, "format 99", "run a newer slipway")
		}
		require.Equal(t, before, listing.Run(t))
		rewrite(t, hostFile, `"format": 99,`, mark)
		host.Slipway("up").Fails(t, "on another kcp")

		t.Log("its cluster wakes with its data, for the kubeconfig of then")
		clusters := host.Status(t).Clusters
		require.Len(t, clusters, 1)
		stack.Must(t, os.Mkdir(filepath.Join(host.Dir, "k3s"), 0o700))
		rewrite(t, filepath.Join(host.ClusterDir(clusters[0].ID), "cluster.json"), `/var/lib/slipway/k3s/[^"]*`, k3s) // too large to keep
		host.front(t)
		login := stack.Login{Instance: shared, Kubeconfig: filepath.Join(host.Dir, "dev.kubeconfig")}.Edited(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			server.Server = "https://" + host.address
		})
		stack.Eventually(t, "the Secret", func() error {
			secret, err := login.Client(t).CoreV1().Secrets("default").Get(t.Context(), "kept", metav1.GetOptions{})
			if err == nil {
				require.Equal(t, "hunter2", string(secret.Data["password"]))
			}
			return err
		})
		if bytes.Contains(current, []byte(mark)) {
			return
		}
	}
}

func TestKeepersAreReplacedWithNoRequestFailing(t *testing.T) {
	t.Parallel()
	host := newOwnHost(t, "root:upgrades")
	host.install(t, "--allow-bind", "alice-team")
	stopProvider, stopFront := host.provider(t), host.front(t)
	w := host.workspace(t)
	c := w.Create(t, "dev", "--secrets=false")
	old := host.PID(t, "keeper", c.ID())
	require.Equal(t, "Every keeper runs this binary.\n", host.Slipway("replace-keepers").Run(t))

	binary, err := os.ReadFile(stack.Bin("slipway"))
	stack.Must(t, err)
	next := filepath.Join(t.TempDir(), "slipway")
	syscall.ForkLock.RLock() // or a child of another test could hold it open for writing
	err = os.WriteFile(next, binary, 0o755)
	syscall.ForkLock.RUnlock()
	stack.Must(t, err)
	upgraded := func(args ...string) stack.Command {
		command := host.Slipway(args...)
		command.Path = next
		return command
	}
	upgraded("replace-keepers").Fails(t, "the provider runs another binary", "restart it first")
	stopProvider()
	stopFront()
	for _, args := range [][]string{{"front", "--listen", host.address}, {"provider", "--kubeconfig", host.identity.Kubeconfig, "--public-address", host.address}} {
		cmd := upgraded(args...).Cmd(t.Context())
		stack.Must(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // the test's end kills it
		stack.Eventually(t, "the new "+args[0], func() error { return stack.Holds(host.Status(t).PID(args[0], "") == cmd.Process.Pid, "it starts") })
	}
	virtual := w.Virtual(t, c)
	stack.Eventually(t, "the new front", func() error { return virtual.Kubectl("get", "--raw", "/version").Try(t.Context()).Err() })
	require.Equal(t, old, host.PID(t, "keeper", c.ID()))

	load := stack.StartLoad(t, 16, 100*time.Millisecond, c.Login, c.Login, virtual)
	watched := send(t, c.Config(t), http.MethodGet, "/api/v1/namespaces?watch=true", "", nil)
	send(t, c.Config(t), http.MethodGet, v1alpha1.ControlPlaneLogPath+"?follow=true", "", nil) // it has no end to wait for
	stack.Contains(t, upgraded("replace-keepers").Run(t), "replaced the keeper of dev")
	now, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", host.PID(t, "keeper", c.ID())))
	stack.Must(t, err)
	require.Equal(t, next, now)
	load.Stop()
	if events, err := io.ReadAll(watched.Body); err != nil || !bytes.HasSuffix(events, []byte("}\n")) {
		t.Errorf("the watch ended with %v", err)
	}
	t.Logf("%d requests, of which the slowest took %s", load.Requests(), load.LongestStall())
}
