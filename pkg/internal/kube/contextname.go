package kube

import (
	"fmt"
	"net/url"
)

// ContextName identifies one login to one cluster. Its string names the context, the cluster and the user in a
// kubeconfig, such as dev@root:team-a/k3x9q2 or dev@root:team-a/k3x9q2/view.
type ContextName struct {
	Cluster string
	// Workspace is a path. It is left out if it is empty or invalid.
	Workspace string
	// ID is the cluster's. It is always part of the name, because two installations can have the same paths, and their
	// kubeconfigs can be merged where Slipway does not see it.
	ID string
	// Login is empty for the admin kubeconfig.
	Login string
}

// String escapes the parts that a tenant can write, so that the name is safe to print.
func (n ContextName) String() string {
	name := n.Cluster
	if path, err := ParseWorkspace(n.Workspace); err == nil {
		name += "@" + path.String()
	}
	name += "/" + url.PathEscape(fmt.Sprintf("%.6s", n.ID))
	if n.Login != "" {
		name += "/" + url.PathEscape(n.Login)
	}
	return name
}
