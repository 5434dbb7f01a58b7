package usercontext

import (
	"maps"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/files/kubeconfigfile"
)

// Entry is one login to one cluster: a context, with its cluster and its user.
type Entry struct {
	origin Origin
	config *clientcmdapi.Config
}

// NewEntry takes a kubeconfig from kube.Kubeconfig.
func NewEntry(kubeconfig []byte, origin Origin) (Entry, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return Entry{}, err
	}
	err = origin.attachTo(config.Clusters[config.CurrentContext])
	return Entry{origin, config}, err
}

// Name returns the name of the entry's cluster, which is also that of its context unless the user has renamed that.
func (e Entry) Name() string { return e.config.CurrentContext }

// ShareWorkspaceUser makes the context refer to the workspace's user instead of a copy, which would miss a new token.
func (e Entry) ShareWorkspaceUser() {
	e.config.Contexts[e.Name()].AuthInfo = e.origin.Workspace.User
	clear(e.config.AuthInfos)
}

// AddTo adds or renews the entry, and returns the name of its context. It removes the entries of the earlier clusters
// that had the same name in the same workspace.
func (e Entry) AddTo(config *clientcmdapi.Config) (context string) {
	removeEntries(config, func(old *Origin) bool {
		return old.isFrom(e.origin.Workspace.URL, e.origin.Cluster) && old.ID != e.origin.ID
	})
	context = contextFor(config, e.Name())
	renamed := *e.config
	renamed.Contexts = map[string]*clientcmdapi.Context{context: e.config.Contexts[e.Name()]}
	kubeconfigfile.Merge(config, &renamed)
	return context
}

// contextFor returns the name that a user has given to the context of a cluster entry, or else the entry's own.
func contextFor(config *clientcmdapi.Config, entry string) string {
	if config.Contexts[entry] == nil {
		for _, name := range slices.Sorted(maps.Keys(config.Contexts)) {
			if isGenerated(config, config.Contexts[name], entry) {
				return name
			}
		}
	}
	return entry
}

// isGenerated reports whether a context, under any name, pairs a cluster entry with the user that it was written with.
func isGenerated(config *clientcmdapi.Config, context *clientcmdapi.Context, entry string) bool {
	origin := OriginOf(config.Clusters[entry])
	if origin == nil || context.Cluster != entry {
		return false
	}
	if config.AuthInfos[entry] != nil {
		return context.AuthInfo == entry
	}
	return context.AuthInfo == origin.Workspace.User
}

// removeEntries removes the matching entries, and returns the names of their contexts. It keeps whatever is needed by a
// context that the user has put together.
func removeEntries(config *clientcmdapi.Config, matches func(*Origin) bool) (removed []string) {
	for entry, cluster := range config.Clusters {
		if !matches(OriginOf(cluster)) {
			continue
		}
		var needsCluster, needsUser bool
		for name, context := range config.Contexts {
			if isGenerated(config, context, entry) {
				delete(config.Contexts, name)
				removed = append(removed, name)
				continue
			}
			needsCluster = needsCluster || context.Cluster == entry
			needsUser = needsUser || context.AuthInfo == entry
		}
		if !needsCluster {
			delete(config.Clusters, entry)
		}
		if !needsUser {
			delete(config.AuthInfos, entry)
		}
	}
	slices.Sort(removed)
	return removed
}
