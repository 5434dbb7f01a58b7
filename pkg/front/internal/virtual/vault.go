package virtual

import (
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// mountQueryPrefix starts the path of the first request of each "vault kv" command, which asks for the secrets
	// engine that serves a path.
	mountQueryPrefix = "/v1/sys/internal/ui/mounts/"
	mountQueryAnswer = `{"data":{"path":"` + v1alpha1.VaultMount + `/","type":"kv","options":{"version":"2"}}}`

	// anyVerb authorizes a caller who has any verb on the Vault.
	anyVerb = ""
)

// vaultRequest is one request to a Vault's URL. A method that returns false has written the response.
type vaultRequest struct {
	handler   *Handler
	w         http.ResponseWriter
	r         *http.Request
	workspace vault.Workspace
	access    kcpauth.Access
	// auditEntry is zero unless the request is for a secret.
	auditEntry vaultaudit.Entry
}

// serveVault presents a workspace's engine as the only engine of a vault server.
func (h *Handler) serveVault(w http.ResponseWriter, r *http.Request, workspace vault.Workspace, path string) {
	v := &vaultRequest{handler: h, w: w, r: r, workspace: workspace}
	if !v.authenticate() {
		return
	}

	mountPath, isMountQuery := strings.CutPrefix(path, mountQueryPrefix)
	if !isMountQuery {
		mountPath = strings.TrimPrefix(path, "/v1/")
	}
	mount, kvPath, _ := strings.Cut(mountPath, "/")
	switch {
	case path == v1alpha1.AuditLogPath:
		v.serveAuditLog()
	case mount != v1alpha1.VaultMount:
		v.badRequest("this address serves only the kv commands, on paths that start with " + v1alpha1.VaultMount + "/")
	case isMountQuery:
		if v.authorize(anyVerb) {
			vault.WriteJSON(w, http.StatusOK, json.RawMessage(mountQueryAnswer))
		}
	default:
		v.serveKV(kvPath)
	}
}

// authenticate asks kcp about the caller, and reports whether kcp accepts the token.
func (v *vaultRequest) authenticate() bool {
	if token := cmp.Or(v.r.Header.Get(vault.TokenHeader), relay.Token(v.r)); token != "" {
		target := kcpauth.VaultOf(string(v.workspace))
		var err error
		if v.access, err = v.handler.config.Reviewer.Review(v.r.Context(), token, target); err != nil {
			logKCPOutage(v.r, target, err)
			vault.WriteError(v.w, http.StatusServiceUnavailable, "kcp cannot say who you are: try again")
			return false
		}
	}
	if v.access.User == nil {
		v.forbid("this address takes a kcp bearer token as its token, and kcp does not accept this one")
		return false
	}
	return true
}

// authorize reports whether the caller has a verb on the Vault, and the workspace's vault can be used.
func (v *vaultRequest) authorize(verb string) bool {
	allowed := slices.Contains(v.access.Verbs, verb) || (verb == anyVerb && len(v.access.Verbs) > 0)
	if !allowed {
		v.forbid("kcp does not give you the verb " + cmp.Or(verb, "read or write") + " on vaults in that workspace")
		return false
	}
	throttle.LoggedIn(v.r)

	// Only now may the response depend on whether the vault exists. A client would take a 404 for a missing secret.
	record, err := v.handler.config.Dir.Workspaces().Load(string(v.workspace))
	if err != nil || record == nil || record.Unbound || record.Restoring {
		vault.WriteError(v.w, http.StatusServiceUnavailable,
			"that workspace has no vault now: see kubectl get vault -o wide")
		return false
	}
	return true
}

// forbid denies the request. A throttled denial is not audited, so that a flood is slow to fill the audit log.
func (v *vaultRequest) forbid(reason string) {
	if throttled := v.handler.failedLogins.Record(v.clientAddress()); throttled != nil {
		vault.WriteError(v.w, http.StatusTooManyRequests, throttled.Error())
		return
	}
	// A user with no access to the workspace has no name, and is not audited. Otherwise any user of kcp could fill any
	// workspace's log.
	if v.auditEntry.User != "" && v.auditEntry.Operation != "" {
		v.logError(v.auditLog().RecordRefusal(v.r.Context(), v.auditEntry, http.StatusForbidden))
	}
	vault.WriteError(v.w, http.StatusForbidden, "permission denied: "+reason)
}

// badRequest rejects a malformed request. Only a caller who has some verb on the Vault learns the reason.
func (v *vaultRequest) badRequest(reason string) {
	if v.authorize(anyVerb) {
		vault.WriteError(v.w, http.StatusBadRequest, reason)
	}
}

func (v *vaultRequest) serveKV(path string) {
	if len(v.access.Verbs) == 0 {
		v.r.Body = http.NoBody // do not wait for the body of a request that will be denied
	} else {
		done := v.handler.vaultQueue.Admit(v.w, v.r, v.workspace)
		if done == nil {
			return
		}
		defer done()
	}
	kv, parseErr := v.workspace.ParseKV(v.r, path)
	v.auditEntry = vaultaudit.NewEntry(kv)
	v.auditEntry.User = v.access.User.GetName()
	v.auditEntry.Address = v.clientAddress()
	if kv.Operation == "" {
		v.badRequest(parseErr.Error())
		return
	}
	if !v.authorize(verbFor(kv.Operation)) {
		return
	}
	if parseErr != nil {
		vault.WriteError(v.w, http.StatusBadRequest, parseErr.Error())
		return
	}
	v.logError(v.auditLog().Serve(v.w, v.r, v.auditEntry, func(w http.ResponseWriter) {
		v.logError(v.forward(w, kv))
	}))
}

func verbFor(operation vault.Operation) string {
	switch {
	case operation.Destroys():
		return v1alpha1.VerbDestroy
	case operation.IsWrite():
		return v1alpha1.VerbWrite
	}
	return v1alpha1.VerbRead
}

// forward sends the request to the vault server. Its token has rights only in the workspace's engine, so no mistake
// about a path can reach another workspace.
func (v *vaultRequest) forward(w http.ResponseWriter, kv vault.KVRequest) error {
	const unavailable = "the vault server cannot be used now: kubectl get vault -o wide says why"
	server, err := v.handler.config.Vault()
	if err != nil {
		vault.WriteError(w, http.StatusServiceUnavailable, unavailable)
		return err
	}
	if query := v.r.URL.Query(); kv.Operation == vault.OpList && query.Has(v1alpha1.DeletedParameter) {
		return server.ServeList(w, v.r, kv, query.Get(v1alpha1.DeletedParameter) == "true")
	}
	token, err := server.UserToken(v.r.Context(), v.workspace, kv.Operation.IsWrite())
	if err != nil {
		vault.WriteError(w, http.StatusServiceUnavailable, unavailable)
		return err
	}
	return v.handler.vaultQuota.ServeKV(w, v.r, server, kv, token)
}

func (v *vaultRequest) clientAddress() netip.Addr {
	return clientAddress(v.r, v.handler.config.TrustedProxies)
}

func (v *vaultRequest) auditLog() vaultaudit.Log {
	return vaultaudit.Log{Dir: v.handler.config.Dir, Workspace: v.workspace}
}

// logError logs a failure, unless the client has disconnected or the failure only means that there is no vault.
func (v *vaultRequest) logError(err error) {
	noVault := errors.Is(err, vault.ErrNoServer) || errors.Is(err, state.ErrNoVault)
	if err != nil && !noVault && v.r.Context().Err() == nil {
		outageLog.Do(func() { slog.Warn("serve a Vault", "workspace", v.workspace, "error", err) })
	}
}
