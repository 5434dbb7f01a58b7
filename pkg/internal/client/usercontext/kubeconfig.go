package usercontext

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/files/kubeconfigfile"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Kubeconfig is the file or the list of files that kubectl reads. As with kubectl config, an entry is changed in the
// file that has it, and new entries and the current context go to the first file that exists.
type Kubeconfig struct {
	// Merged is what the files held when they were loaded.
	Merged *clientcmdapi.Config
	access clientcmd.ConfigAccess
}

// Load reads the files of a loader.
func Load(loader clientcmd.ClientConfig) (Kubeconfig, error) {
	merged, err := loader.RawConfig()
	return Kubeconfig{&merged, loader.ConfigAccess()}, err
}

// First returns the file that gets new entries.
func (k Kubeconfig) First() kubeconfigfile.File {
	return kubeconfigfile.File{Path: k.access.GetDefaultFilename()}
}

func (k Kubeconfig) fileOf(cluster string) kubeconfigfile.File {
	if entry := k.Merged.Clusters[cluster]; entry != nil {
		return kubeconfigfile.File{Path: entry.LocationOfOrigin}
	}
	return k.First()
}

func (k Kubeconfig) setCurrent(ctx context.Context, name string) error {
	return k.First().Edit(ctx, func(config *clientcmdapi.Config) { config.CurrentContext = name })
}

// Use adds or renews an entry, and makes its context the current one. It returns the context's name.
func (k Kubeconfig) Use(ctx context.Context, entry Entry) (name string, _ error) {
	err := k.fileOf(entry.Name()).Edit(ctx, func(config *clientcmdapi.Config) { name = entry.AddTo(config) })
	if err != nil {
		return "", err
	}
	return name, k.setCurrent(ctx, name)
}

// Get returns the entry of a name as the files have it, and its origin. The origin is nil if there is no such entry.
func (k Kubeconfig) Get(name string) (kubeconfig []byte, _ *Origin, _ error) {
	origin, user := OriginOf(k.Merged.Clusters[name]), k.Merged.AuthInfos[name]
	if origin == nil || user == nil {
		return nil, nil, nil
	}
	kubeconfig, err := kube.Kubeconfig(name, k.Merged.Clusters[name], user)
	return kubeconfig, origin, err
}

// UseWorkspace makes a context that points to a workspace the current one, and returns its name. If there is none, it
// adds one.
func (k Kubeconfig) UseWorkspace(ctx context.Context, w Workspace) (string, error) {
	kcp, path := kube.SplitHost(w.URL)
	found := w.findContext(k.Merged)
	if found == "" {
		return "", fmt.Errorf("no context has the user %q for %s: use your kcp kubeconfig", w.User, kcp)
	}
	cluster := entryOf(k.Merged, found).DeepCopy()
	if isSameWorkspace(cluster.Server, w.URL) {
		return found, k.setCurrent(ctx, found)
	}

	host := strings.TrimPrefix(kcp, "https://")
	name := fmt.Sprintf("%s@%s/%s", path, host, strings.TrimSuffix(w.User, "@"+host))
	cluster.Server = w.URL
	err := k.fileOf(name).Edit(ctx, func(config *clientcmdapi.Config) {
		kubeconfigfile.Merge(config, &clientcmdapi.Config{
			Clusters: map[string]*clientcmdapi.Cluster{name: cluster},
			Contexts: map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: w.User}},
		})
	})
	if err != nil {
		return "", err
	}
	return name, k.setCurrent(ctx, name)
}

// Remove removes the entries of some Clusters of a workspace from every file, and returns the names of their contexts.
// If one was current, it switches to the workspace, and returns that context as well.
func (k Kubeconfig) Remove(
	ctx context.Context, workspaceURL string, clusters []string,
) (removed []string, current string, err error) {
	matches := func(origin *Origin) bool {
		return slices.ContainsFunc(clusters, func(name string) bool { return origin.isFrom(workspaceURL, name) })
	}
	if removed = removeEntries(k.Merged.DeepCopy(), matches); len(removed) == 0 {
		return nil, "", nil
	}
	if slices.Contains(removed, k.Merged.CurrentContext) {
		origin := OriginOf(entryOf(k.Merged, k.Merged.CurrentContext))
		if current, err = k.UseWorkspace(ctx, origin.Workspace); err != nil {
			return nil, "", err
		}
	}
	for _, path := range k.access.GetLoadingPrecedence() {
		if path != "" {
			file := kubeconfigfile.File{Path: path}
			err = errors.Join(err, file.Edit(ctx, func(config *clientcmdapi.Config) { removeEntries(config, matches) }))
		}
	}
	return removed, current, err
}
