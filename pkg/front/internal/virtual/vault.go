package virtual

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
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

// mountQuery is what the kv commands ask first, to learn which engine a path is in.
const mountQuery = "/v1/sys/internal/ui/mounts/"

// vaultCall is one request to a Vault's URL.
type vaultCall struct {
	handler   *Handler
	w         http.ResponseWriter
	r         *http.Request
	workspace vault.Workspace
	verdict   kcpauth.Verdict
	// entry is zero, unless the request is for a secret.
	entry vaultaudit.Entry
}

// serveVault shows a workspace's engine as the only one of a server.
func (h *Handler) serveVault(w http.ResponseWriter, r *http.Request, logicalCluster, rest string) {
	c := &vaultCall{handler: h, w: w, r: r, workspace: vault.Workspace(logicalCluster)}
	if !c.logIn() {
		return
	}
	path, isQuery := strings.CutPrefix(rest, mountQuery)
	if !isQuery {
		path = strings.TrimPrefix(rest, "/v1/")
	}
	mount, path, _ := strings.Cut(path, "/")
	switch {
	case rest == v1alpha1.AuditLogPath:
		c.serveAudit()
	case mount != v1alpha1.VaultMount:
		c.badRequest(fmt.Sprintf("this address serves only the kv commands, on paths that start with %s/", v1alpha1.VaultMount))
	case !isQuery:
		c.serveKV(path)
	case c.authorize(""):
		answerMountQuery(w)
	}
}

// logIn asks kcp about the caller. It answers one whom kcp does not know.
func (c *vaultCall) logIn() bool {
	target := kcpauth.Target{LogicalCluster: string(c.workspace), Resource: kcpauth.Vaults, Name: v1alpha1.VaultName}
	if token := cmp.Or(c.r.Header.Get(vault.TokenHeader), relay.Token(c.r)); token != "" {
		var err error
		if c.verdict, err = c.handler.config.Reviewer.Review(c.r.Context(), token, target); err != nil {
			logOutage(c.r, target, err)
			vault.Refuse(c.w, http.StatusServiceUnavailable, "kcp cannot say who you are: try again")
			return false
		}
	}
	if c.verdict.User == nil {
		c.forbid("this address takes a kcp bearer token as its token, and kcp does not accept this one")
	}
	return c.verdict.User != nil
}

// forbid logs only what the throttle lets through, so that a flood of refusals is slow to fill the audit log.
func (c *vaultCall) forbid(why string) {
	if tooMany := c.handler.failures.Count(clientAddress(c.r, c.handler.config.TrustedProxies)); tooMany != nil {
		vault.Refuse(c.w, http.StatusTooManyRequests, tooMany.Error())
		return
	}
	// An outsider has no name, and is not logged: any user of kcp could otherwise fill a workspace's log.
	if c.entry.User != "" && c.entry.Operation != "" {
		c.warn(c.auditLog().RecordRefusal(c.r.Context(), c.entry, http.StatusForbidden))
	}
	vault.Refuse(c.w, http.StatusForbidden, "permission denied: "+why)
}

// has reports whether kcp gives the caller a verb. With no verb, any is enough.
func (c *vaultCall) has(verb string) bool {
	return slices.Contains(c.verdict.Verbs, verb) || (verb == "" && len(c.verdict.Verbs) > 0)
}

// authorize reports whether a request may go on, and answers it if not.
func (c *vaultCall) authorize(verb string) bool {
	if !c.has(verb) {
		c.forbid(fmt.Sprintf("kcp does not give you the verb %s on vaults in that workspace", cmp.Or(verb, "read or write")))
		return false
	}
	throttle.LoggedIn(c.r)

	// Only now may an answer depend on whether the vault exists. A 404 would pass for a missing secret.
	record, err := c.handler.config.Dir.Workspaces().Load(string(c.workspace))
	if err != nil || record == nil || record.Unbound || record.Restoring {
		vault.Refuse(c.w, http.StatusServiceUnavailable, "that workspace has no vault now: see kubectl get vault -o wide")
		return false
	}
	return true
}

// badRequest tells a caller who has some right what is wrong with their request.
func (c *vaultCall) badRequest(why string) {
	if c.authorize("") {
		vault.Refuse(c.w, http.StatusBadRequest, why)
	}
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

func (c *vaultCall) auditLog() vaultaudit.Log {
	return vaultaudit.Log{Dir: c.handler.config.Dir, Workspace: c.workspace}
}

func (c *vaultCall) serveKV(rest string) {
	if len(c.verdict.Verbs) == 0 {
		c.r.Body = http.NoBody // do not wait for the body of a caller who has no right here
	}
	kv, err := c.workspace.ParseKV(c.r, rest)
	c.entry = vaultaudit.NewEntry(kv)
	c.entry.User, c.entry.Address = c.verdict.User.GetName(), clientAddress(c.r, c.handler.config.TrustedProxies)
	switch {
	case kv.Operation == "":
		c.badRequest(err.Error())
	case !c.authorize(verbFor(kv.Operation)):
	case err != nil:
		vault.Refuse(c.w, http.StatusBadRequest, err.Error())
	default:
		c.warn(c.auditLog().Serve(c.w, c.r, c.entry, func(w http.ResponseWriter) { c.warn(c.forward(w, kv)) }))
	}
}

// forward uses a token that has rights in the workspace's engine alone, so no mistake about a path can reach another.
func (c *vaultCall) forward(w http.ResponseWriter, kv vault.KVRequest) error {
	server, err := c.handler.config.Vault()
	var token string
	if err == nil {
		if query := c.r.URL.Query(); kv.Operation == vault.OpList && query.Has(v1alpha1.DeletedParameter) {
			return server.ServeList(w, c.r, kv, query.Get(v1alpha1.DeletedParameter) == "true")
		}
		token, err = server.UserToken(c.r.Context(), c.workspace, kv.Operation.IsWrite())
	}
	if err != nil {
		vault.Refuse(w, http.StatusServiceUnavailable, "the vault server cannot be used now: kubectl get vault -o wide says why")
		return err
	}
	return server.ServeKV(w, c.r, kv, token)
}

// warn logs a failure that the caller has been told of, unless it only says that there is no vault.
func (c *vaultCall) warn(err error) {
	if err != nil && c.r.Context().Err() == nil && !errors.Is(err, vault.ErrNoServer) && !errors.Is(err, state.ErrNoVault) {
		outageLog.Do(func() { slog.Warn("serve a Vault", "workspace", c.workspace, "error", err) })
	}
}

func answerMountQuery(w http.ResponseWriter) {
	var answer struct {
		Data struct {
			Path    string `json:"path"`
			Type    string `json:"type"`
			Options struct {
				Version string `json:"version"`
			} `json:"options"`
		} `json:"data"`
	}
	answer.Data.Path, answer.Data.Type, answer.Data.Options.Version = v1alpha1.VaultMount+"/", "kv", "2"
	vault.Answer(w, http.StatusOK, answer)
}
