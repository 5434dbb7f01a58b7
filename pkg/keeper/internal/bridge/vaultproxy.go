package bridge

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/secrets/vaultquota"
	"slipway.dev/slipway/pkg/internal/state"
)

// vaultProxy lets the controller reach its own login and its workspace's engine, and nothing else of the vault server.
// It adds no credential: the server checks the controller's own token.
type vaultProxy struct {
	host    state.Dir
	queue   *vaultquota.Queue
	quota   *vaultquota.Enforcer
	cluster *state.Cluster
	server  func() (*vault.Client, error)
}

// serve answers a request. It returns an error only if the vault server was unavailable.
func (p vaultProxy) serve(w http.ResponseWriter, r *http.Request) error {
	server, err := p.server()
	if err != nil {
		vault.WriteError(w, http.StatusServiceUnavailable, vault.ErrUnavailable.Error())
		return err
	}
	done := p.queue.Admit(w, r, vault.Workspace(p.cluster.Owner.LogicalCluster))
	if done == nil {
		return nil
	}
	defer done()
	path := strings.TrimPrefix(r.URL.Path, "/v1/")
	if kvPath, ok := strings.CutPrefix(path, eso.StoreMount+"/"); ok {
		return p.serveKV(w, r, server, kvPath)
	}
	token := r.Header.Get(vault.TokenHeader)
	switch path {
	case "auth/" + eso.StoreLogin + "/login":
		return server.Forward(w, r, vault.LoginPath(p.cluster.ID), token)
	case "auth/token/lookup-self":
		return server.Forward(w, r, path, token)
	}
	deny(w, "a cluster reaches only the engine "+eso.StoreMount+" and the login "+eso.StoreLogin)
	return nil
}

func deny(w http.ResponseWriter, message string) {
	vault.WriteError(w, http.StatusForbidden, "permission denied: "+message)
}

// serveKV authorizes, audits and forwards a request for the workspace's engine.
func (p vaultProxy) serveKV(w http.ResponseWriter, r *http.Request, server *vault.Client, path string) error {
	if r.Method == http.MethodDelete && strings.HasPrefix(path, "metadata/") {
		r = asRemoveManagedBy(r)
	}
	workspace := vault.Workspace(p.cluster.Owner.LogicalCluster)
	kv, err := workspace.ParseKV(r, path)
	if err != nil {
		deny(w, err.Error())
		return nil
	}

	log := vaultaudit.Log{Dir: p.host, Workspace: workspace}
	entry := vaultaudit.NewEntry(kv)
	entry.Cluster, entry.ClusterID = p.cluster.Owner.Name, p.cluster.ID
	var auditErr, serverErr error
	if err := authorize(p.cluster.Secrets, kv); err != nil {
		auditErr = log.RecordRefusal(r.Context(), entry, http.StatusForbidden)
		deny(w, err.Error())
	} else {
		auditErr = log.Serve(w, r, entry, func(w http.ResponseWriter) {
			serverErr = p.quota.ServeKV(w, r, server, kv, r.Header.Get(vault.TokenHeader))
		})
	}
	if auditErr != nil {
		slog.Error("write a request of External Secrets to the audit log", "error", auditErr)
	}
	return serverErr
}

// authorize refuses a write that the cluster may not make. That cannot be left to the server, because ServeKV first
// changes the copies of deleted versions with Slipway's own token.
func authorize(access state.Secrets, kv vault.KVRequest) error {
	switch {
	case !kv.Operation.IsWrite():
		return nil
	case kv.Operation.Destroys():
		return errors.New("a cluster can delete a secret, but not destroy it")
	case !access.Write:
		return errors.New("the Cluster's spec.secrets.access is ReadOnly")
	case !vault.PathAllowed(access.Paths, kv.Path):
		return errors.New("the Cluster's spec.secrets.paths do not cover that path")
	}
	return nil
}

// asRemoveManagedBy rewrites the request with which ESO destroys all versions of a pushed secret after it has deleted
// the secret. The new request removes only the mark that lets ESO overwrite the secret, so the delete can be undone.
func asRemoveManagedBy(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	r.Method = http.MethodPatch
	r.Body = io.NopCloser(strings.NewReader(`{"custom_metadata": {"managed-by": null}}`))
	r.Header.Set("Content-Type", "application/merge-patch+json")
	return r
}
