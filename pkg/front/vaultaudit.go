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

	"slipway.dev/slipway/pkg/internal/files/filecache"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/state"
)

// auditTimeout bounds the fetching of one host's part of an audit log.
const auditTimeout = 20 * time.Second

// auditFetcher gets the other hosts' parts of a Vault's audit log.
type auditFetcher struct {
	dir   state.Dir
	host  *filecache.Value[host]
	peers *filecache.Value[state.Peers]
}

// fetch also returns the names of the hosts whose parts it lacks.
func (f auditFetcher) fetch(ctx context.Context, workspace vault.Workspace, query vaultaudit.Query) (entries []vaultaudit.Entry, missing []string) {
	self, hostErr := f.host.Get()
	if hostErr == nil && self.identity == nil {
		return nil, nil
	}
	peers, peersErr := f.peers.Get()
	missing, lostErr := state.ReadOrZero[[]string](f.dir.Routes().LostHostsFile())
	request, encodeErr := json.Marshal(auditRequest{workspace, query})
	if err := errors.Join(hostErr, peersErr, lostErr, encodeErr); err != nil {
		if !errors.Is(err, os.ErrNotExist) {
			slog.Warn("find the other hosts", "error", err)
		}
		return nil, []string{"all other hosts"}
	}
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
	)
	for name, address := range *peers {
		asking.Go(func() {
			part, err := fetchAuditPart(ctx, self.identity, address, request)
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
	asking.Wait()
	slices.Sort(missing)
	return entries, missing
}

// auditRequest follows a granted peer.OpVaultAudit. The answer is a list of entries in JSON.
type auditRequest struct {
	Workspace vault.Workspace  `json:"workspace"`
	Query     vaultaudit.Query `json:"query"`
}

func fetchAuditPart(ctx context.Context, self *peer.Identity, address string, request []byte) (entries []vaultaudit.Entry, err error) {
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	conn, err := self.Dial(ctx, address, peer.Request{Op: peer.OpVaultAudit})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Write(request); err != nil {
		return nil, err
	}
	err = json.NewDecoder(conn).Decode(&entries)
	return entries, err
}

// sendAuditPart answers a peer.OpVaultAudit.
func sendAuditPart(ctx context.Context, conn net.Conn, dir state.Dir) error {
	if err := errors.Join(conn.SetDeadline(time.Now().Add(auditTimeout)), peer.Reply(conn, nil)); err != nil {
		return err
	}
	var request auditRequest
	if err := json.NewDecoder(conn).Decode(&request); err != nil {
		return err
	}
	if _, err := dir.Workspaces().Load(string(request.Workspace)); err != nil { // which also checks the name
		return err
	}
	entries, err := vaultaudit.Log{Dir: dir, Workspace: request.Workspace}.Read(ctx, request.Query)
	if err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(entries)
}
