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
	"slipway.dev/slipway/pkg/internal/relay"
	"slipway.dev/slipway/pkg/internal/throttle"
	"slipway.dev/slipway/pkg/internal/vault"
)

// mountQuery is what the kv commands ask first, to learn which engine a path is in.
const mountQuery = "/v1/sys/internal/ui/mounts/"

// serveVault shows a workspace's engine as the only one of a server. The token that it uses for the
// caller has rights in that engine alone, so no mistake about a path can reach another.
func (h *Handler) serveVault(w http.ResponseWriter, r *http.Request, logicalCluster, rest string) {
	verb := v1alpha1.VerbWrite
	if slices.Contains([]string{http.MethodGet, http.MethodHead, "LIST", "SCAN"}, r.Method) {
		verb = v1alpha1.VerbRead
	}
	path, isQuery := strings.CutPrefix(rest, mountQuery)
	if isQuery {
		verb = ""
	} else {
		path = strings.TrimPrefix(rest, "/v1/")
	}
	if !h.admitToVault(w, r, logicalCluster, verb) {
		return
	}
	mount, path, _ := strings.Cut(path, "/")
	if mount != v1alpha1.VaultMount {
		vault.Refuse(w, http.StatusBadRequest, fmt.Sprintf("this address serves only the kv commands, on paths that start with %s/", v1alpha1.VaultMount))
		return
	}
	if isQuery {
		answerMountQuery(w)
		return
	}
	workspace := vault.Workspace(logicalCluster)
	path, err := workspace.KVPath(path)
	if err != nil {
		vault.Refuse(w, http.StatusBadRequest, err.Error())
		return
	}

	server, err := h.config.Vault()
	var token string
	if err == nil {
		token, err = server.UserToken(r.Context(), workspace, verb == v1alpha1.VerbWrite)
	}
	if err != nil {
		if !errors.Is(err, vault.ErrNoServer) {
			outageLog.Do(func() { slog.Warn("get a token from the vault server", "workspace", logicalCluster, "error", err) })
		}
		vault.Refuse(w, http.StatusServiceUnavailable, "the vault server cannot be used now: kubectl get vault -o wide says why")
		return
	}
	_ = server.Forward(w, r, path, token) // it has told the client
}

// admitToVault answers a request that may not go on. With no verb, either is enough.
func (h *Handler) admitToVault(w http.ResponseWriter, r *http.Request, logicalCluster, verb string) bool {
	var (
		verdict kcpauth.Verdict
		err     error
	)
	target := kcpauth.Target{LogicalCluster: logicalCluster, Resource: kcpauth.Vaults, Name: v1alpha1.VaultName}
	if token := vaultToken(r); token != "" {
		verdict, err = h.config.Reviewer.Review(r.Context(), token, target)
	}
	var refusal string
	switch {
	case err != nil:
		logOutage(r, target, err)
		vault.Refuse(w, http.StatusServiceUnavailable, "kcp cannot say who you are: try again")
		return false
	case verdict.User == nil:
		refusal = "this address takes a kcp bearer token as its token, and kcp does not accept this one"
	case len(verdict.Verbs) == 0 || (verb != "" && !slices.Contains(verdict.Verbs, verb)):
		refusal = fmt.Sprintf("kcp does not give you the verb %s on vaults in that workspace", cmp.Or(verb, "read or write"))
	}
	if refusal != "" {
		if tooMany := h.failures.Count(clientAddress(r, h.config.TrustedProxies)); tooMany != nil {
			vault.Refuse(w, http.StatusTooManyRequests, tooMany.Error())
		} else {
			vault.Refuse(w, http.StatusForbidden, "permission denied: "+refusal)
		}
		return false
	}
	throttle.LoggedIn(r)

	// Only now may an answer depend on whether the vault exists. A 404 would pass for a missing secret.
	if record, err := h.config.Workspace(logicalCluster); err != nil || record == nil || record.Unbound || record.Restoring {
		vault.Refuse(w, http.StatusServiceUnavailable, "that workspace has no vault now: see kubectl get vault -o wide")
		return false
	}
	return true
}

func vaultToken(r *http.Request) string {
	return cmp.Or(r.Header.Get(vault.TokenHeader), relay.Token(r))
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
