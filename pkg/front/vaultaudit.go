package front

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/state"
)

// auditTimeout bounds the transfer of one host's part of an audit log.
const auditTimeout = 20 * time.Second

// auditRequest is what a host sends once its peer.OpVaultAudit has been granted. The response is a JSON list of
// entries.
type auditRequest struct {
	Workspace vault.Workspace  `json:"workspace"`
	Query     vaultaudit.Query `json:"query"`
}

// fetchPeerAuditLogs returns the other hosts' entries of a Vault's audit log, and the names of the hosts whose entries
// are missing.
func (h *host) fetchPeerAuditLogs(
	ctx context.Context, workspace vault.Workspace, query vaultaudit.Query,
) (entries []vaultaudit.Entry, missing []string) {
	self, hostErr := h.config.Get()
	if hostErr == nil && self.identity == nil {
		return nil, nil
	}
	peers, peersErr := h.peers.Get()
	missing, lostErr := state.ReadOrZero[[]string](h.dir.Routes().LostHostsFile())
	request, encodeErr := json.Marshal(auditRequest{workspace, query})
	if err := errors.Join(hostErr, peersErr, lostErr, encodeErr); err != nil {
		if !errors.Is(err, os.ErrNotExist) {
			slog.Warn("find the other hosts", "error", err)
		}
		return nil, []string{"all other hosts"}
	}

	var (
		mu      sync.Mutex
		fetches sync.WaitGroup
	)
	for name, address := range *peers {
		fetches.Go(func() {
			part, err := fetchAuditLog(ctx, self.identity, address, request)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				slog.Warn("fetch a part of a Vault's audit log", "host", name, "error", err)
				missing = append(missing, name)
				return
			}
			entries = append(entries, part...)
		})
	}
	fetches.Wait()
	slices.Sort(missing)
	return entries, missing
}

func fetchAuditLog(ctx context.Context, self *peer.Identity, addr string, request []byte) ([]vaultaudit.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	conn, err := self.Dial(ctx, addr, peer.Request{Op: peer.OpVaultAudit})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	if _, err := conn.Write(request); err != nil {
		return nil, err
	}
	var entries []vaultaudit.Entry
	err = json.NewDecoder(conn).Decode(&entries)
	return entries, err
}

// sendAuditLog answers a peer.OpVaultAudit.
func sendAuditLog(ctx context.Context, conn net.Conn, dir state.Dir) error {
	if err := errors.Join(conn.SetDeadline(time.Now().Add(auditTimeout)), peer.Reply(conn, nil)); err != nil {
		return err
	}
	var request auditRequest
	if err := json.NewDecoder(conn).Decode(&request); err != nil {
		return err
	}
	// Load validates the name, which becomes part of a path.
	if _, err := dir.Workspaces().Load(string(request.Workspace)); err != nil {
		return err
	}
	entries, err := vaultaudit.Log{Dir: dir, Workspace: request.Workspace}.Read(ctx, request.Query)
	if err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(entries)
}
