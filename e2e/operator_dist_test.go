//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestTheTarballServesAClusterWithNoGo(t *testing.T) {
	parallel(t, 90*time.Second)
	in, err := stack.New()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, in.Close(t.Failed())) })
	work, home := filepath.Dir(in.Dir), t.TempDir()
	tree := buildAndUnpackTarball(t, work)

	// isolated runs a program with nothing of this machine's on PATH.
	isolated := func(args ...string) stack.Command {
		return stack.Command{Path: "env", Args: append([]string{
			"-i", "HOME=" + home, "PATH=" + tree + "/bin:" + in.Dir + "/bin", "KUBECONFIG=" + in.Demo().Kubeconfig,
		}, args...)}
	}
	settings := filepath.Join(work, "settings.yaml")
	writeFile(t, settings, "state-dir: '"+filepath.Base(in.Dir)+"'\nspares: 0\nkubeconfig-lifetime: 48h\n")
	started := isolated("slipway", "up", "--detach", "--config", settings).Try(t.Context())
	require.NoError(t, started.Err())
	stack.Contains(t, started.Stderr, "clusters will work, but secrets will not")
	stack.Contains(t, readProc(t, in.PID(t, "provider", ""), "cmdline"), "--kubeconfig-lifetime=48h")

	isolated("kubectl", "slipway", "create", "dev").Run(t)
	in.Demo().Connect(t, "dev").Kubectl("create", "configmap", "served").Run(t)
	in.Demo().WaitForReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonNotInstalled)
	stack.Eventually(t, "the provider to have External Secrets and its CRDs", func() error {
		_, err := os.Stat(filepath.Join(in.Dir, "eso", "crds.json"))
		return err
	})
	stack.Contains(t, isolated("slipway", "doctor", "--config", settings).Run(t), tree+"/libexec/slipway/kcp/kcp")

	t.Log("kubectl completes the plugin's commands, and the names of clusters")
	stack.Contains(t, isolated("kubectl", "__complete", "slipway", "kubec").Run(t), "kubeconfig")
	stack.Contains(t, isolated("kubectl", "__complete", "slipway", "kubeconfig", "").Run(t), "dev\n")
}

func buildAndUnpackTarball(t *testing.T, work string) (tree string) {
	t.Helper()
	const script = `cd ..
scripts/dist.sh "$1/dist"
cd "$1/dist"
sha256sum --check SHA256SUMS
mkdir "$2"
tar -xf "$3" -C "$2" --strip-components 1`
	tree = filepath.Join(work, "un packed")
	stack.Command{
		Path: "bash",
		Args: []string{"-ec", script, "-", work, tree, "slipway-test-linux-" + runtime.GOARCH + ".tar.gz"},
		Env:  []string{"VERSION=test", "GZIP_LEVEL=1"},
	}.Run(t)

	for program, module := range map[string]string{
		"k3s":              "k3s-io/k3s",
		"kcp":              "kcp-dev/kcp",
		"external-secrets": "external-secrets/external-secrets",
		"slipway":          "k3s-io/kine",
	} {
		heading := regexp.MustCompile("(?m)^======== github.com/" + module + "@.*: LICENSE$")
		licenses := readFile(t, tree, "share/doc/slipway/licenses", program+".txt")
		assert.True(t, heading.MatchString(licenses), "the licences of %s lack that of %s", program, module)
	}
	return tree
}

// TestUsersProgramsFitOtherSystems only checks types, from source, because compiling takes minutes for each system.
func TestUsersProgramsFitOtherSystems(t *testing.T) {
	parallel(t, 15*time.Second)
	for _, system := range []string{"darwin", "windows"} {
		roots, err := packages.Load(&packages.Config{
			Context: t.Context(),
			Env:     append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH=amd64"),
			Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps |
				packages.NeedTypes | packages.NeedSyntax,
		}, "../cmd/kubectl-slipway", "../pkg/slipwaytest")
		require.NoError(t, err)
		assert.Len(t, roots, 2)
		for p := range packages.Postorder(roots) {
			assert.Empty(t, p.Errors, "%s on %s", p.PkgPath, system)
		}
	}
}
