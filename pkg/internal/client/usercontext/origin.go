// Package usercontext keeps the contexts of clusters in a user's kubeconfig, and finds the way from one of them back to
// its workspace.
//
// Each cluster entry that it writes has an Origin, as an extension. Nothing else is stored, so the way back survives a
// renamed context, and a file that is copied to another machine.
package usercontext

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
)

const extensionName = "slipway.dev"

// Workspace is a workspace, and how a kubeconfig reaches it.
type Workspace struct {
	// URL is kept beside Context, because kubectl ws points one context at one workspace after another.
	URL string `json:"url"`
	// Context has the CA of the workspace's kcp, and User is the entry with the login.
	Context string `json:"context"`
	User    string `json:"user"`
}

// Origin says where a cluster's entry has come from.
type Origin struct {
	Workspace Workspace `json:"workspace"`
	// Cluster and ID are the Cluster's name and status.id.
	Cluster string `json:"cluster"`
	ID      string `json:"id"`
	// Credential is the name of the entry's Credential, if it has one.
	Credential string `json:"credential,omitempty"`
}

// OriginOf returns nil for an entry that is nil, or that this package has not written.
func OriginOf(entry *clientcmdapi.Cluster) *Origin {
	if entry == nil {
		return nil
	}
	// kubectl ws copies the current entry, with its extensions, and gives it a workspace's URL.
	if _, path := kube.SplitHost(entry.Server); !path.Empty() {
		return nil
	}
	var origin Origin
	extension, ok := entry.Extensions[extensionName].(*runtime.Unknown)
	if !ok || json.Unmarshal(extension.Raw, &origin) != nil {
		return nil
	}
	return &origin
}

func (o *Origin) attachTo(entry *clientcmdapi.Cluster) error {
	raw, err := json.Marshal(o)
	entry.Extensions = map[string]runtime.Object{extensionName: &runtime.Unknown{Raw: raw}}
	return err
}

// isFrom reports whether the entry is for a Cluster of this name in this workspace. The receiver may be nil.
func (o *Origin) isFrom(workspaceURL, cluster string) bool {
	return o != nil && o.Cluster == cluster && isSameWorkspace(o.Workspace.URL, workspaceURL)
}

func isSameWorkspace(a, b string) bool {
	kcpA, pathA := kube.SplitHost(a)
	kcpB, pathB := kube.SplitHost(b)
	return kcpA == kcpB && pathA == pathB
}

// entryOf returns the cluster entry of a context, or nil.
func entryOf(config *clientcmdapi.Config, context string) *clientcmdapi.Cluster {
	if c := config.Contexts[context]; c != nil {
		return config.Clusters[c.Cluster]
	}
	return nil
}

// WorkspaceOf returns the workspace that a cluster's context has come from, and true. For any other context, it returns
// where that context points. An empty name means the current context.
func WorkspaceOf(config *clientcmdapi.Config, context string) (_ Workspace, isCluster bool, _ error) {
	context = cmp.Or(context, config.CurrentContext)
	entry := entryOf(config, context)
	if entry == nil {
		return Workspace{}, false, nil
	}
	origin := OriginOf(entry)
	if origin == nil {
		return Workspace{URL: entry.Server, Context: context, User: config.Contexts[context].AuthInfo}, false, nil
	}
	w := origin.Workspace
	if w.Context = w.findContext(config); w.Context == "" {
		return w, true, fmt.Errorf("context %s is not a kcp workspace, and no other has the user %q for %s: "+
			"use your kcp kubeconfig, or add it to $KUBECONFIG", context, w.User, w.URL)
	}
	return w, true, nil
}

// findContext returns a context with the workspace's user and kcp, or "". It prefers one that points to the workspace
// itself. Requiring the same kcp means that a login goes only where the kubeconfig already sends it.
func (w Workspace) findContext(config *clientcmdapi.Config) (found string) {
	kcp, _ := kube.SplitHost(w.URL)
	for _, name := range append([]string{w.Context}, slices.Sorted(maps.Keys(config.Contexts))...) {
		entry := entryOf(config, name)
		if entry == nil || config.Contexts[name].AuthInfo != w.User {
			continue
		}
		if isSameWorkspace(entry.Server, w.URL) {
			return name
		}
		if base, _ := kube.SplitHost(entry.Server); base == kcp {
			found = cmp.Or(found, name)
		}
	}
	return found
}

// WorkspaceConfig returns the client configuration of a context or, for a cluster's context, that of its workspace.
// load returns kubectl's loader for a context. An empty name means the current context.
func WorkspaceConfig(load func(context string) clientcmd.ClientConfig, context string) (*rest.Config, error) {
	loader := load(context)
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, err
	}
	w, isCluster, err := WorkspaceOf(&raw, context)
	if err != nil {
		return nil, err
	}
	if !isCluster {
		return loader.ClientConfig()
	}
	config, err := load(w.Context).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.Host = w.URL
	return config, nil
}

// DefaultWorkspaceConfig is WorkspaceConfig for the current context of $KUBECONFIG, or else of ~/.kube/config.
func DefaultWorkspaceConfig() (*rest.Config, error) {
	return WorkspaceConfig(func(context string) clientcmd.ClientConfig {
		return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
			clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{CurrentContext: context})
	}, "")
}
