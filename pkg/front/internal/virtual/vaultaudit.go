package virtual

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
)

const (
	// maxAuditReaders bounds the memory that one workspace takes, because each reader holds the whole log.
	maxAuditReaders = 2
	maxAuditPath    = 1024
)

// serveAuditLog responds with the entries of all hosts, oldest first, each as a line of JSON.
func (v *vaultRequest) serveAuditLog() {
	if !v.authorize(v1alpha1.VerbAudit) {
		return
	}
	if v.r.Method != http.MethodGet {
		vault.WriteError(v.w, http.StatusMethodNotAllowed, "an audit log can only be read")
		return
	}

	parameters := v.r.URL.Query()
	query := vaultaudit.Query{Path: parameters.Get("path"), Tail: vaultaudit.All}
	var err error
	if parameters.Has("tail") {
		query.Tail, err = strconv.Atoi(parameters.Get("tail"))
	}
	if err != nil || query.Tail < vaultaudit.All || len(query.Path) > maxAuditPath {
		vault.WriteError(v.w, http.StatusBadRequest,
			fmt.Sprintf("tail must be -1 or more, and path at most %d bytes", maxAuditPath))
		return
	}

	release := v.handler.auditReaders.TryAcquire(v.workspace, maxAuditReaders)
	if release == nil {
		vault.WriteError(v.w, http.StatusTooManyRequests, "others are reading this audit log: try again")
		return
	}
	defer release()
	entries, err := v.auditLog().Read(v.r.Context(), query)
	if err != nil {
		v.logError(err)
		vault.WriteError(v.w, http.StatusServiceUnavailable,
			"the host cannot read the audit log: ask its operator to read the front's log")
		return
	}

	others, missing := v.handler.config.OtherHostsAudit(v.r.Context(), v.workspace, query)
	if len(missing) > 0 {
		v.w.Header().Set(v1alpha1.MissingHostsHeader, strings.Join(missing, ", "))
	}

	v.w.Header().Set("Content-Type", "application/jsonl")
	v.w.Header().Set("Cache-Control", "no-store")
	encoder := json.NewEncoder(v.w)
	encoder.SetEscapeHTML(false)
	for _, entry := range query.Select(append(entries, others...)) {
		if err := encoder.Encode(entry); err != nil {
			return // the client has disconnected
		}
	}
}
