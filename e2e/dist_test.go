//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/tools/go/packages"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestTheTarballServesAClusterWithNoGo(t *testing.T) {
	t.Parallel()
	in, err := stack.New()
	stack.Must(t, err)
	t.Cleanup(func() { stack.Must(t, in.Close(t.Failed())) })
	work, home, name := filepath.Dir(in.Dir), t.TempDir(), "slipway-test-linux-"+runtime.GOARCH
	stack.Command{Path: "bash", Env: []string{"VERSION=test", "GZIP_LEVEL=1"}, Args: []string{"-ec", `cd .. && scripts/dist.sh "$1/dist"`, "-", work}}.Run(t)
	stack.Command{Path: "bash", Args: []string{"-ec", `
		cd "$1/dist" && sha256sum --check SHA256SUMS
		mkdir ../"un packed" && tar -xf "$2.tar.gz" -C ../"un packed" --strip-components 1`, "-", work, name}}.Run(t)
	tree := filepath.Join(work, "un packed")
	for program, module := range map[string]string{"k3s": "k3s-io/k3s", "kcp": "kcp-dev/kcp", "external-secrets": "external-secrets/external-secrets", "slipway": "k3s-io/kine"} {
		stack.Command{Path: "grep", Args: []string{"-q", "^======== github.com/" + module + "@.*: LICENSE$", tree + "/share/doc/slipway/licenses/" + program + ".txt"}}.Run(t)
	}

	// Nothing of this machine's is on PATH.
	bare := func(args ...string) stack.Command {
		return stack.Command{Path: "env", Args: append([]string{
			"-i", "HOME=" + home, "PATH=" + tree + "/bin:" + in.Dir + "/bin", "KUBECONFIG=" + in.Demo().Kubeconfig,
		}, args...)}
	}
	settings := filepath.Join(work, "settings.yaml")
	stack.Must(t, os.WriteFile(settings, []byte("state-dir: '"+filepath.Base(in.Dir)+"'\nspares: 0\nkubeconfig-lifetime: 48h\n"), 0o600))
	started := bare("slipway", "up", "--detach", "--config", settings).Try(t.Context())
	stack.Must(t, started.Err())
	stack.Contains(t, started.Stderr, "clusters will work, but secrets will not")
	provider, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", in.PID(t, "provider", "")))
	stack.Must(t, err)
	stack.Contains(t, string(provider), "--kubeconfig-lifetime=48h")

	bare("kubectl", "slipway", "create", "dev").Run(t)
	in.Demo().Open(t, "dev").Kubectl("create", "configmap", "served").Run(t)
	in.Demo().AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonNotInstalled)
	stack.Eventually(t, "the provider to have External Secrets and its CRDs", func() error {
		_, err := os.Stat(filepath.Join(in.Dir, "eso", "crds.json"))
		return err
	})
	stack.Contains(t, bare("slipway", "doctor", "--config", settings).Run(t), tree+"/libexec/slipway/kcp/kcp")

	t.Log("kubectl completes the plugin's commands, and the names of clusters")
	stack.Contains(t, bare("kubectl", "__complete", "slipway", "kubec").Run(t), "kubeconfig")
	stack.Contains(t, bare("kubectl", "__complete", "slipway", "kubeconfig", "").Run(t), "dev\n")
}

// It checks types only, from source: compiling takes minutes for each system.
func TestUsersProgramsFitOtherSystems(t *testing.T) {
	t.Parallel()
	for _, system := range []string{"darwin", "windows"} {
		roots, err := packages.Load(&packages.Config{
			Context: t.Context(), Env: append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH=amd64"),
			Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedSyntax,
		}, "../cmd/kubectl-slipway", "../pkg/slipwaytest")
		stack.Must(t, err)
		assert.Len(t, roots, 2)
		for p := range packages.Postorder(roots) {
			assert.Empty(t, p.Errors, "%s on %s", p.PkgPath, system)
		}
	}
}
