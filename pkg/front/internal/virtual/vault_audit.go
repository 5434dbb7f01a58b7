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
	// maxAuditReaders bounds the memory that one workspace takes, as each reader holds all of its log.
	maxAuditReaders = 2
	maxAuditPath    = 1024
)

// serveAudit answers with the entries of all hosts, oldest first, each as a line of JSON.
func (c *vaultCall) serveAudit() {
	if !c.authorize(v1alpha1.VerbAudit) {
		return
	}
	if c.r.Method != http.MethodGet {
		vault.Refuse(c.w, http.StatusMethodNotAllowed, "an audit log can only be read")
		return
	}
	parameters := c.r.URL.Query()
	query := vaultaudit.Query{Path: parameters.Get("path"), Tail: vaultaudit.All}
	var err error
	if parameters.Has("tail") {
		query.Tail, err = strconv.Atoi(parameters.Get("tail"))
	}
	if err != nil || query.Tail < vaultaudit.All || len(query.Path) > maxAuditPath {
		vault.Refuse(c.w, http.StatusBadRequest, fmt.Sprintf("tail must be -1 or more, and path at most %d bytes", maxAuditPath))
		return
	}
	release := c.handler.auditReaders.Take(c.workspace, maxAuditReaders)
	if release == nil {
		vault.Refuse(c.w, http.StatusTooManyRequests, "others are reading this audit log: try again")
		return
	}
	defer release()
	entries, err := c.auditLog().Read(c.r.Context(), query)
	if err != nil {
		c.warn(err)
		vault.Refuse(c.w, http.StatusServiceUnavailable, "the host cannot read the audit log: ask its operator to read the front's log")
		return
	}
	others, missing := c.handler.config.OtherHostsAudit(c.r.Context(), c.workspace, query)
	if len(missing) > 0 {
		c.w.Header().Set(v1alpha1.MissingHostsHeader, strings.Join(missing, ", "))
	}
	c.w.Header().Set("Content-Type", "application/jsonl")
	c.w.Header().Set("Cache-Control", "no-store")
	lines := json.NewEncoder(c.w)
	lines.SetEscapeHTML(false)
	for _, entry := range query.Select(append(entries, others...)) {
		if err := lines.Encode(entry); err != nil {
			return // the client has gone
		}
	}
}
