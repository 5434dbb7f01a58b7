// Package helm installs releases in one cluster, with the helm program.
//
// A chart is a tenant's input, so each command runs in a new sandbox, with limits on its time, its memory and its
// files. It reaches the cluster's apiserver and the egress proxy, and nothing else. Helm is not linked in, because
// every keeper would pay for its start and its memory.
package helm

import (
	"context"
	"net/http"
	"os"
	"strings"

	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// Client runs Helm for one cluster.
type Client struct {
	// Desired is the cluster's record, which names the program.
	Desired *latest.Value[*state.Cluster]
	// API sends a request to the apiserver, which trusts its identity headers.
	API    http.RoundTripper
	Egress egress.Proxy
	// KeepOpen is passed on to the sandboxes.
	KeepOpen *os.File
}

// command is one run of helm.
type command struct {
	args []string
	// files are written to sandbox.DataDir.
	files map[string]string
	// source is the URL that the command fetches from, if any.
	source string
}

// Install installs a release, or upgrades it. It waits for hooks, but not for pods.
//
// Set createNamespace only if the namespace is missing. Helm applies a bare Namespace, which would remove the labels
// that an earlier release has given to it.
func (c *Client) Install(ctx context.Context, release state.HelmRelease, createNamespace bool) error {
	return c.run(ctx, installCommand(release, createNamespace))
}

// Uninstall removes a release, if it exists.
func (c *Client) Uninstall(ctx context.Context, release state.HelmRelease) error {
	return c.run(ctx, command{args: []string{
		"uninstall", "--namespace=" + release.Namespace, "--ignore-not-found", "--no-hooks", "--", release.Name,
	}})
}

// installCommand puts each of the tenant's texts in a file, after an equals sign or after "--", where none can be a
// flag.
func installCommand(release state.HelmRelease, createNamespace bool) command {
	var cmd command
	var chart string
	if release.Chart != nil {
		cmd, chart = chartSource(release.Chart)
	} else {
		cmd, chart = manifestsSource(release)
	}
	args := []string{
		"upgrade", "--install", "--namespace=" + release.Namespace, "--timeout=" + hookTimeout.String(),
		"--reset-values", "--force-conflicts", "--server-side=true",
	}
	if createNamespace {
		args = append(args, "--create-namespace")
	}
	cmd.args = append(append(args, cmd.args...), "--", release.Name, chart)
	return cmd
}

// chartSource returns the flags and the files for a chart, and the name by which Helm finds it.
func chartSource(chart *state.Chart) (cmd command, name string) {
	cmd = command{
		args:   []string{"--version=" + chart.Version, "--values=" + sandbox.DataDir + "/values.json"},
		files:  map[string]string{"values.json": chart.Values},
		source: chart.Repository,
	}
	if chart.SkipHooks {
		cmd.args = append(cmd.args, "--no-hooks")
	}
	if strings.HasPrefix(chart.Repository, "oci://") {
		return cmd, strings.TrimSuffix(chart.Repository, "/") + "/" + chart.Name
	}
	cmd.args = append(cmd.args, "--repo="+chart.Repository)
	return cmd, chart.Name
}

// escapeSetValue keeps a text in one piece in a flag such as --set-file.
var escapeSetValue = strings.NewReplacer(`\`, `\\`, `,`, `\,`)

// manifestsSource is like chartSource. Its chart prints the manifests as a value, so they are never run as a template.
func manifestsSource(release state.HelmRelease) (cmd command, name string) {
	cmd.files = map[string]string{
		"chart/Chart.yaml": "{apiVersion: v2, name: manifests, version: 1.0.0}",
		"chart/templates/manifests.yaml": `{{ .Values.manifests | trimPrefix "\ufeff" | trim` +
			` | required "the file is empty" }}`,
	}
	cmd.source = release.ManifestsURL
	from := release.ManifestsURL
	if from == "" {
		cmd.files["manifests.yaml"], from = release.Manifests, sandbox.DataDir+"/manifests.yaml"
	}
	// Like kubectl apply, a manifest can change an object that exists, such as the namespace default.
	cmd.args = []string{"--take-ownership", "--set-file=manifests=" + escapeSetValue.Replace(from)}
	return cmd, sandbox.DataDir + "/chart"
}
