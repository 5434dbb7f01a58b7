//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// visit returns a command that runs inside a cluster's sandbox.
func visit(t *testing.T, c stack.Cluster, args ...string) stack.Command {
	t.Helper()
	return stack.Command{
		Path: stack.Build(t, "e2e/internal/visitor"), Args: args,
		Env: []string{fmt.Sprint("VISIT=", c.Instance.PID(t, "slot", c.ID()))},
	}
}

func TestATenantReachesNothingOfAnother(t *testing.T) {
	t.Parallel()
	theirs, mine := shared.Workspace(t, stack.Bound, "alice"), shared.Workspace(t, stack.Bound, "bob")
	mine.Kubectl("slipway", "create", "dev", "--secrets=false", "--wait=false").Run(t)
	victim := theirs.Create(t, "dev", "--secrets=false")
	victim.Kubectl("create", "configmap", "precious").Run(t)
	victimPID := shared.PID(t, "slot", victim.ID())
	mine.Await(t, "condition=Ready", "cluster", "dev")
	intruder := mine.Open(t, "dev")
	visitor := visit(t, intruder)
	inside := func(args ...string) stack.Command {
		visitor.Args = args
		return visitor
	}

	t.Run("files", func(t *testing.T) {
		stack.Contains(t, inside("read", "/data/kine-ca.crt").Run(t), "CERTIFICATE")
		for _, path := range []string{
			filepath.Join(shared.ClusterDir(victim.ID()), "keys.json"),
			filepath.Join(shared.ClusterDir(victim.ID()), "data", "state.db"),
			filepath.Join(shared.ClusterDir(intruder.ID()), "keys.json"),
			filepath.Join(shared.Dir, "admin.kubeconfig"),
			fmt.Sprintf("/proc/%d/root/data/token", victimPID),
		} {
			_, err := os.Stat(path)
			stack.Must(t, err)
			inside("read", path).Fails(t, "no such file")
		}
		inside("read", "/data/../../keys.json").Fails(t, "no such file")
		inside("write", "/data/new").Run(t)
		for _, path := range []string{"/new", "/proc/sys/user/max_user_namespaces"} {
			inside("write", path).Fails(t, "read-only file system")
		}
		if mounts := readProc(t, shared.PID(t, "slot", intruder.ID()), "mounts"); !regexp.MustCompile(` /bin/k3s \S+ ro,`).MatchString(mounts) {
			t.Errorf("the binary is not read-only:\n%s", mounts)
		}
	})
	t.Run("the host's loopback", func(t *testing.T) {
		l, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
		stack.Must(t, err)
		defer l.Close()
		inside("dial", "127.0.0.1:6444").Run(t)
		inside("dial", l.Addr().String()).Fails(t, "connection refused")
	})
	t.Run("kine", func(t *testing.T) {
		inside("kine", "/data/kine-client.crt", "/data/kine-client.key").Run(t)
		inside("kine").Fails(t, "certificate required")
		// This is what the apiserver shows to a tenant's aggregated API.
		inside("kine", "/data/k3s/server/tls/client-auth-proxy.crt", "/data/k3s/server/tls/client-auth-proxy.key").Fails(t, "unknown certificate authority")
	})
	t.Run("privilege", func(t *testing.T) {
		family := shared.Family(t, intruder.ID())
		for _, pid := range family[1:] {
			for field, want := range map[string]string{"CapEff": "0000000000000000", "CapPrm": "0000000000000000", "CapBnd": "0000000000000000", "NoNewPrivs": "1"} {
				if got := stack.ProcField(pid, field); got != want {
					t.Errorf("%s of %d is %s", field, pid, got)
				}
			}
			if stack.ProcField(pid, "Uid") == "0" {
				t.Errorf("%d is root", pid)
			}
		}
		for _, kind := range []string{"user", "net", "mnt", "pid", "ipc", "uts"} {
			seen := map[string]bool{}
			for _, pid := range []int{os.Getpid(), family[2], victimPID} {
				namespace, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
				stack.Must(t, err)
				seen[namespace] = true
			}
			if len(seen) != 3 {
				t.Errorf("a %s namespace is shared", kind)
			}
		}
		if environment := readProc(t, family[2], "environ"); strings.Contains(environment, "PATH=") {
			t.Errorf("k3s has the host's environment: %q", environment)
		}
	})
	t.Run("a forged status", func(t *testing.T) {
		forge := func(status string) { mine.WriteStatus(t, "dev", status) }
		// The schema takes this time, and Go does not.
		forge(`{"conditions":[{"type":"Ready","status":"False","reason":"Forged","message":"","lastTransitionTime":"2020-01-01t00:00:00z"}]}`)
		mine.Await(t, "condition=Ready", "cluster", "dev")

		victimsStatus := fmt.Sprintf(`{"id":%q,"tlsServerName":%q}`, victim.ID(), victim.Status.TLSServerName)
		forge(victimsStatus)
		mine.Kubectl("delete", "secret", "dev-kubeconfig").Run(t)
		mine.Await(t, "jsonpath={.status.id}="+intruder.ID(), "cluster", "dev")
		mine.Await(t, "create", "secret", "dev-kubeconfig")
		refused(t, withKeyOf(t, victim, mine.Open(t, "dev")))

		// With the provider frozen, the forged id is certain to be there when it sees the deletion.
		thaw := stack.Freeze(t, shared.PID(t, "provider", ""))
		forge(victimsStatus)
		mine.Kubectl("delete", "cluster", "dev", "--wait=false").Run(t)
		thaw()
		mine.Await(t, "delete", "cluster", "dev")

		leftNothing(t, shared, intruder.ID())
		victim.Kubectl("get", "configmap", "precious").Run(t)
		if shared.PID(t, "slot", victim.ID()) != victimPID || theirs.Get(t, "dev").Status.Phase != v1alpha1.ClusterReady {
			t.Error("the other cluster was disturbed")
		}
	})
}

func readProc(t *testing.T, pid int, name string) string {
	t.Helper()
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	stack.Must(t, err)
	return string(content)
}
