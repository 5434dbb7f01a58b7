package bridge

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"

	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/state"
)

// serveVault returns when l is closed.
func (s *session) serveVault(l net.Listener) {
	serve(l, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cluster, _ := s.config.Desired.Get() // a spare has no workspace until it is claimed
		port := vaultPort{host: s.config.Dir.Host(), cluster: cluster, server: s.config.Vault}
		if err := port.serve(w, r); err != nil && r.Context().Err() == nil {
			select {
			case s.outage <- struct{}{}:
			default:
			}
		}
	}))
}

// vaultPort shows the controller its own login and its workspace's engine, and no more of the server.
// It adds no credential: the server judges the controller's.
type vaultPort struct {
	host    state.Dir
	cluster *state.Cluster
	server  func() (*vault.Client, error)
}

// serve answers a request. It returns an error if the vault server was away.
func (p vaultPort) serve(w http.ResponseWriter, r *http.Request) error {
	server, err := p.server()
	if err != nil {
		vault.Refuse(w, http.StatusServiceUnavailable, vault.ErrUnavailable.Error())
		return err
	}
	asked := strings.TrimPrefix(r.URL.Path, "/v1/")
	if rest, ok := strings.CutPrefix(asked, eso.StoreMount+"/"); ok {
		return p.serveKV(w, r, server, rest)
	}
	switch token := r.Header.Get(vault.TokenHeader); asked {
	case "auth/" + eso.StoreLogin + "/login":
		return server.Forward(w, r, vault.LoginPath(p.cluster.ID), token)
	case "auth/token/lookup-self":
		return server.Forward(w, r, asked, token)
	}
	deny(w, "a cluster reaches only the engine "+eso.StoreMount+" and the login "+eso.StoreLogin)
	return nil
}

func deny(w http.ResponseWriter, why string) {
	vault.Refuse(w, http.StatusForbidden, "permission denied: "+why)
}

func (p vaultPort) serveKV(w http.ResponseWriter, r *http.Request, server *vault.Client, rest string) (outage error) {
	if r.Method == http.MethodDelete && strings.HasPrefix(rest, "metadata/") {
		r = asRemoveManagedBy(r)
	}
	workspace := vault.Workspace(p.cluster.Owner.LogicalCluster)
	kv, err := workspace.ParseKV(r, rest)
	if err != nil {
		deny(w, err.Error())
		return nil
	}
	log, entry := vaultaudit.Log{Dir: p.host, Workspace: workspace}, vaultaudit.NewEntry(kv)
	entry.Cluster, entry.ClusterID = p.cluster.Owner.Name, p.cluster.ID
	if why := p.forbids(kv); why != "" {
		err = log.RecordRefusal(r.Context(), entry, http.StatusForbidden)
		deny(w, why)
	} else {
		err = log.Serve(w, r, entry, func(w http.ResponseWriter) {
			outage = server.ServeKV(w, r, kv, r.Header.Get(vault.TokenHeader))
		})
	}
	if err != nil {
		slog.Error("refuse a request of External Secrets", "error", err)
	}
	return outage
}

// forbids returns why the cluster may not make a change, or "". This cannot be left to the server: ServeKV first changes
// the copies of deleted versions, with Slipway's own token.
func (p vaultPort) forbids(kv vault.KVRequest) string {
	switch secrets := p.cluster.Secrets; {
	case !kv.Operation.IsWrite():
	case kv.Operation.Destroys():
		return "a cluster can delete a secret, but not destroy it"
	case !secrets.Write:
		return "the Cluster's spec.secrets.access is ReadOnly"
	case !vault.Covers(secrets.Paths, kv.Path):
		return "the Cluster's spec.secrets.paths do not cover that path"
	}
	return ""
}

// asRemoveManagedBy replaces the request with which ESO, having deleted a pushed secret, would destroy all its versions.
// Only the mark that lets ESO overwrite the secret is removed, so the delete can be undone.
func asRemoveManagedBy(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	r.Method, r.Body = http.MethodPatch, io.NopCloser(strings.NewReader(`{"custom_metadata": {"managed-by": null}}`))
	r.Header.Set("Content-Type", "application/merge-patch+json")
	return r
}
