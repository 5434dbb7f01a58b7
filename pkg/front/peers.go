package front

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/files/filecache"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// rerouteInterval is how often a cluster that is between two hosts is looked for.
	rerouteInterval = 200 * time.Millisecond
	// searchInterval is how often that is done at every host, in case this one's routes are stale.
	searchInterval = 2 * time.Second
)

// finder reaches a cluster's keeper, on this host or another.
type finder struct {
	keepers keeperlink.Client
	host    *filecache.Value[host]
	peers   *filecache.Value[state.Peers]
}

func newFinder(keepers keeperlink.Client, host *filecache.Value[host]) *finder {
	file := keepers.Dir.Routes().PeersFile()
	return &finder{keepers, host, filecache.New(func() (*state.Peers, error) { return state.Read[state.Peers](file) }, file)}
}

func isAbsent(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, keeperlink.ErrInactive)
}

// find calls here if the cluster is on this host, and otherwise returns a connection to the one that has it.
// It waits, until ctx ends, for a cluster that moves or fails over.
func (f *finder) find(ctx context.Context, request peer.Request, here func() error) (net.Conn, error) {
	for searched := time.Now(); ; {
		routed := f.keepers.Dir.Routes().HostOf(request.ID)
		if routed == "" {
			return nil, here()
		}
		self, err := f.host.Get()
		if err != nil {
			return nil, err
		}
		if routed == self.Name {
			if err = here(); !isAbsent(err) {
				return nil, err
			}
		}
		search := time.Since(searched) > searchInterval || (routed == self.Name && f.keepers.Dir.Cluster(request.ID).Fenced())
		if conn, err := f.ask(ctx, self, routed, search, request); err == nil {
			return conn, nil
		} else if search {
			searched = time.Now()
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("the host %s does not give it: %w", routed, ctx.Err())
		case <-time.After(rerouteInterval):
		}
	}
}

// ask tries the routed host and, with search, all the others at once.
func (f *finder) ask(ctx context.Context, self *host, routed string, search bool, request peer.Request) (net.Conn, error) {
	peers, err := f.peers.Get()
	if err != nil || self.identity == nil {
		return nil, errors.Join(peer.ErrNotHere, err)
	}
	type answer struct {
		conn net.Conn
		err  error
	}
	ctx, answered := context.WithCancel(ctx)
	defer answered()
	answers, asked := make(chan answer), 0
	for name, address := range *peers {
		if name == routed || search {
			asked++
			go func() {
				conn, err := self.identity.Dial(ctx, address, request)
				if err == nil {
					conn = f.whileRouted(conn, request.ID, routed, name)
				}
				select {
				case answers <- answer{conn, err}:
				case <-ctx.Done():
					if conn != nil {
						conn.Close()
					}
				}
			}()
		}
	}
	for err = peer.ErrNotHere; asked > 0; asked-- {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case got := <-answers:
			if err = got.err; err == nil {
				return got.conn, nil
			}
		}
	}
	return nil, err
}

// whileRouted closes a connection once its cluster's route leads to none of hosts. The other end would
// never close it if that host is frozen.
func (f *finder) whileRouted(conn net.Conn, id state.ID, hosts ...string) net.Conn {
	open, closed := context.WithCancel(context.Background())
	go func() {
		for open.Err() == nil && slices.Contains(hosts, f.keepers.Dir.Routes().HostOf(id)) {
			select {
			case <-open.Done():
			case <-time.After(searchInterval):
			}
		}
		conn.Close()
	}()
	return throttle.Counted(conn, closed)
}

// pass hands a client's socket to a cluster's keeper, or returns the other host's connection that has to carry it.
func (f *finder) pass(ctx context.Context, id state.ID, op keeperlink.Op, conn *net.TCPConn, consumed []byte) (net.Conn, error) {
	request := peer.Request{Op: op, ID: id, Client: conn.RemoteAddr().(*net.TCPAddr).AddrPort()}
	return f.find(ctx, request, func() error { return f.keepers.Pass(ctx, id, op, conn, consumed) })
}

// dialVouched is keeperlink.Client.DialVouched, for a cluster on any host.
func (f *finder) dialVouched(ctx context.Context, id state.ID) (net.Conn, error) {
	var local net.Conn
	remote, err := f.find(ctx, peer.Request{Op: keeperlink.OpAuthProxy, ID: id}, func() (err error) {
		local, err = f.keepers.DialAuthProxy(ctx, id)
		return err
	})
	return cmp.Or(remote, local), err
}

// serve answers another host. It never sends that one on to a third.
func (f *finder) serve(ctx context.Context, raw net.Conn, known func()) {
	defer raw.Close()
	self, err := f.host.Get()
	if err != nil || self.identity == nil {
		return
	}
	conn, request, err := self.identity.Accept(raw)
	if err != nil {
		return
	}
	defer conn.Close()
	known()
	switch request.Op {
	case peer.OpFetch:
		err = peer.SendFolder(conn, f.keepers.Dir.Cluster(request.ID), request.Epoch)
	case peer.OpVaultAudit:
		if err := sendAuditPart(ctx, conn, f.keepers.Dir); err != nil {
			slog.Warn("send another host a part of a Vault's audit log", "error", err)
		}
	case keeperlink.OpDirect, keeperlink.OpNode, keeperlink.OpAuthProxy:
		err = f.connect(ctx, conn, request)
	default:
		err = peer.Reply(conn, errors.New("this release does not know the operation"))
	}
	if err != nil && !errors.Is(err, peer.ErrNotHere) {
		slog.Warn("answer another host", "op", request.Op, f.keepers.Dir.LogAttr(request.ID), "error", err)
	}
}

func (f *finder) connect(ctx context.Context, conn net.Conn, request peer.Request) error {
	ctx, cancel := context.WithTimeout(ctx, peer.ReplyTimeout)
	defer cancel()
	keeper, err := f.keepers.Dial(ctx, request.ID, request.Op, request.Client)
	if isAbsent(err) {
		err = peer.ErrNotHere
	} else if err == nil {
		defer keeper.Close()
	}
	if err = peer.Reply(conn, err); err == nil {
		splice(conn, keeper)
	}
	return err
}

// splice copies both ways until either end has closed. What it carries is TLS or HTTP, which half-close nothing.
func splice(a, b net.Conn) {
	carry := func(to, from net.Conn) {
		defer a.Close()
		defer b.Close()
		buffer := relay.BufferPool.Get()
		defer relay.BufferPool.Put(buffer)
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer) // either end may go
	}
	go carry(a, b)
	carry(b, a)
}
