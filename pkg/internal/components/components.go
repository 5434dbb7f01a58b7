// Package components finds, or builds, the upstream programs that Slipway runs.
//
// A component is taken from the first of these that has it:
//
//  1. its flag
//  2. its environment variable
//  3. the bundle that was installed with slipway
//  4. PATH, except for kcp, kubectl, Helm, the shim and pause
//  5. the user's cache, into which it is built once from its pin in config/components; the vault server is
//     installed there from conda-forge instead
package components

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
)

// Component is an upstream program.
type Component struct {
	// Name is the program's name, and the name of its pin.
	Name string

	pkg  string
	tags string
	cgo  bool
	// stamps are variables for the linker to set. In a stamp, goVersion stands for the toolchain's version.
	stamps []string
	// buildCost is the processor time of a build from cold caches, for the first estimate.
	buildCost time.Duration
	// patches are applied to the source, one for each module.
	patches []patch
	// needsPatches is true if the program is not safe without this release's patches.
	needsPatches bool
	// asset is a file or a folder of the module assetModule that Slipway needs beside the program.
	asset, assetModule string
	// pinOf names the pin to build from, if that is another component's.
	pinOf string
	// notFromPath means that a program of the same name on PATH does not stand in for the pinned build.
	notFromPath bool
	// source is the text of main.go, if the program is Slipway's own.
	source string
	// conda is the package to install in place of a build.
	conda string
	// alternative names an equivalent program, which is preferred if it is on PATH.
	alternative string
	// lowPriority builds only with the processor time that nothing else wants.
	lowPriority bool
}

const (
	goVersion  = "<go version>"
	shimName   = "containerd-shim-runc-v2"
	k3sVersion = "v1.35.1+k3s1"
)

// kubernetesStamps set the version in a program that is built from k3s's pin.
var kubernetesStamps = []string{
	"k8s.io/component-base/version.gitVersion=" + k3sVersion,
	"k8s.io/component-base/version.gitMajor=1",
	"k8s.io/component-base/version.gitMinor=35",
	"k8s.io/client-go/pkg/version.gitVersion=" + k3sVersion,
}

var (
	// KCP is the kcp server of "slipway up".
	KCP = Component{
		Name: "kcp",
		pkg:  "github.com/kcp-dev/kcp/cmd/kcp",
		stamps: []string{
			"k8s.io/component-base/version.gitVersion=v1.31.0+kcp-v0.26.0",
			"k8s.io/component-base/version.gitMajor=1",
			"k8s.io/component-base/version.gitMinor=31",
		},
		buildCost:    9 * time.Minute,
		patches:      []patch{kcpPatch, kcpAPIServerPatch},
		needsPatches: true,
		// A kcp that happens to be on PATH lacks the patch's guards.
		notFromPath: true,
	}
	// K3s is every cluster's control plane. Its Asset is the folder of its add-ons' manifests.
	K3s = Component{
		Name: "k3s",
		pkg:  "github.com/k3s-io/k3s/cmd/server",
		tags: "ctrd netcgo osusergo providerless urfave_cli_no_docs sqlite_omit_load_extension no_cri_dockerd",
		cgo:  true,
		stamps: append([]string{
			"github.com/k3s-io/k3s/pkg/version.Version=" + k3sVersion,
			"github.com/k3s-io/k3s/pkg/version.UpstreamGolang=" + goVersion, // k3s does not start otherwise
		}, kubernetesStamps...),
		buildCost:   16 * time.Minute,
		patches:     k3sPatches,
		asset:       "manifests",
		assetModule: "github.com/k3s-io/k3s",
	}
	// Kubectl is the kubectl that "slipway up" offers. It has k3s's flags, so that it reuses k3s's compiled packages.
	Kubectl = Component{
		Name:      "kubectl",
		pinOf:     "k3s",
		pkg:       "k8s.io/kubernetes/cmd/kubectl",
		tags:      "netcgo osusergo",
		cgo:       true,
		stamps:    kubernetesStamps,
		buildCost: 4 * time.Minute,
		// The kubectl on PATH may be the link that "slipway up" has made, to an earlier build or to k3s.
		notFromPath: true,
	}
	// ESO is the External Secrets Operator. Its Asset is its CRDs.
	ESO = Component{
		Name:        "external-secrets",
		pkg:         "github.com/external-secrets/external-secrets",
		asset:       "deploy/crds/bundle.yaml",
		assetModule: "github.com/external-secrets/external-secrets",
		buildCost:   10 * time.Minute,
	}
	// Helm installs the content of ClusterTemplates.
	Helm = Component{
		Name:      "helm",
		pkg:       "helm.sh/helm/v4/cmd/helm",
		buildCost: 5 * time.Minute,
		// A helm on PATH is often Helm 3, which lacks flags that Slipway uses, or a launcher that a sandbox cannot run.
		notFromPath: true,
	}
	// Vault is the vault server: OpenBao, or else Vault.
	Vault = Component{Name: "vault", alternative: "bao", conda: "vault=2.0.1"}
	// Shim is the program through which a local node's containerd runs runc.
	Shim = Component{
		Name:        shimName,
		pkg:         "github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2",
		buildCost:   2 * time.Minute,
		notFromPath: true,
	}
	// Pause holds a local pod's namespaces. An image needs it to be static, which slipway is not.
	Pause = Component{
		Name:        "pause",
		pinOf:       shimName,
		pkg:         ".",
		source:      pauseSource,
		buildCost:   20 * time.Second,
		notFromPath: true,
	}

	// All lists every component.
	All = []Component{KCP, K3s, Kubectl, ESO, Helm, Vault, Shim, Pause}
)

//go:embed pause/main.go
var pauseSource string

// LowPriority returns the component, to be built without slowing anything else down.
func (c Component) LowPriority() Component {
	c.lowPriority = true
	return c
}

// WithoutAlternative returns the component, to be found only by its own name.
func (c Component) WithoutAlternative() Component {
	c.alternative = ""
	return c
}

// Names returns the names of All.
func Names() (names []string) {
	for _, c := range All {
		names = append(names, c.Name)
	}
	return names
}

// Named returns the component of a name.
func Named(name string) (Component, error) {
	if i := slices.Index(Names(), name); i >= 0 {
		return All[i], nil
	}
	return Component{}, fmt.Errorf("there is no component %q: choose from %s", name, strings.Join(Names(), ", "))
}

// EnvVar is the environment variable that names the component's binary.
func (c Component) EnvVar() string {
	return "SLIPWAY_" + strings.ToUpper(strings.ReplaceAll(c.Name, "-", "_"))
}

// CacheDir returns the folder that holds built components.
func CacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find the cache folder: %w", err)
	}
	return filepath.Join(dir, "slipway"), nil
}

// Find returns the component's absolute path, or "" if it would have to be built. flagValue is the value of the
// component's flag.
func (c Component) Find(flagValue string) (string, error) {
	origin := "--" + c.Name
	if flagValue == "" {
		flagValue, origin = os.Getenv(c.EnvVar()), c.EnvVar()
	}
	if flagValue != "" {
		path, err := exec.LookPath(flagValue)
		if err != nil {
			return "", fmt.Errorf("%s does not name a program: %w", origin, err)
		}
		return filepath.Abs(path)
	}

	if path := c.bundled(c.Name); path != "" {
		if c.bundleIsOutdated() {
			return "", fmt.Errorf(
				"%s is from another release of slipway: install all of this release over the old files", path)
		}
		return path, nil
	}
	for _, name := range []string{c.alternative, c.Name} {
		if path, err := exec.LookPath(name); err == nil && name != "" && !c.notFromPath {
			return filepath.Abs(path)
		}
	}

	// A user with no cache folder, such as a service's, has built nothing. Resolve reports the error.
	if p, err := c.pin(); err == nil && fileinfo.Exists(p.binary) {
		return p.binary, nil
	}
	return "", nil
}

// IsPinnedBuild reports whether the program at path is Slipway's own build, from the cache or from the bundle.
func (c Component) IsPinnedBuild(path string) bool {
	if !c.bundleIsOutdated() && sameFile(path, c.bundled(c.Name)) {
		return true
	}
	p, err := c.pin()
	return err == nil && sameFile(path, p.binary)
}

// sameFile is false if either file is missing, because os.SameFile is false for nil.
func sameFile(a, b string) bool {
	infoA, _ := os.Stat(a)
	infoB, _ := os.Stat(b)
	return os.SameFile(infoA, infoB)
}

// Resolve is Find, and builds the component if that finds none. A build writes to progress.
func (c Component) Resolve(ctx context.Context, flagValue string, progress io.Writer) (string, error) {
	if path, err := c.Find(flagValue); path != "" || err != nil {
		return path, err
	}
	p, err := c.pin()
	if err != nil {
		return "", err
	}
	verb, produce := "build", p.build
	if c.conda != "" {
		verb, produce = "install", p.install
	}
	if err := produce(ctx, progress); err != nil {
		return "", fmt.Errorf("%s %s: %w", verb, c.Name, err)
	}
	return p.binary, nil
}

// CheckTools returns an error that says what to install, if this host cannot build the component.
func (c Component) CheckTools() error {
	if c.conda != "" {
		_, err := findConda()
		return err
	}
	tools := []string{"go"}
	if c.cgo {
		tools = append(tools, "gcc")
	}
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("%s is not on PATH: install it, or name a %s binary in %s", tool, c.Name, c.EnvVar())
		}
	}
	return nil
}
