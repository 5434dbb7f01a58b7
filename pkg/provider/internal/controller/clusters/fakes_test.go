package clusters

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// fakeKeepers stands in for a host's keeper processes. Like a real keeper, a fake one applies its cluster's record,
// writes its own files and reports its status, but it runs no k3s.
type fakeKeepers struct {
	dir state.Dir

	mu      sync.Mutex
	running map[state.ID]*keeperlink.Status
	// changed is closed and replaced at each change.
	changed chan struct{}
	// brokenVersion does not come up. While holdRolls is true no roll ends, and while hostFull is true no cluster
	// starts.
	brokenVersion       string
	holdRolls, hostFull bool
	boots               int
	// datastoreBytes is the size that each keeper reports.
	datastoreBytes int64
	// installHangs keeps every template's content from being installed, with no error.
	installHangs bool
	// installError, unless it is empty, is why no template's content can be installed.
	installError string
}

func (k *fakeKeepers) bootCount() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.boots
}

// set changes how the keepers behave, and has each one apply its record again.
func (k *fakeKeepers) set(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
	for id := range k.running {
		k.apply(id)
	}
}

func (k *fakeKeepers) isRunning(id state.ID) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.running[id] != nil
}

func (k *fakeKeepers) notify() {
	close(k.changed)
	k.changed = make(chan struct{})
}

func (k *fakeKeepers) apply(id state.ID) {
	defer k.notify()
	dir := k.dir.Cluster(id)
	record, err := dir.Load()
	if err != nil || record.Lifecycle == state.Moving || record.Power == v1alpha1.PowerOff {
		delete(k.running, id)
		return
	}
	served, _ := dir.Served()
	saved, _ := dir.KeeperState()
	status := &keeperlink.Status{
		State: keeperlink.Ready, CountsAsAwake: true, Revision: record.Revision(), Served: served,
	}
	status.Secrets.Reason, status.Addons.Joinable = v1alpha1.ReasonStoreValid, record.Controllers.ForNodes
	status.DatastoreBytes = k.datastoreBytes
	status.InstallsContent = true
	if digest := record.Template.ContentDigest(); digest != "" && record.Helm != "" {
		status.Content = state.ContentStatus{Digest: digest, Reason: v1alpha1.ReasonApplied}
		if k.installHangs {
			status.Content.Reason = v1alpha1.ReasonInstallingContent
		}
		if k.installError != "" {
			status.Content.Reason, status.Content.Message = v1alpha1.ReasonInstallFailed, k.installError
		}
		saved.Content = status.Content
	}
	if previous := k.running[id]; previous == nil || !previous.CountsAsAwake {
		if k.hostFull {
			k.running[id] = &keeperlink.Status{State: keeperlink.HostFull, Message: "the host is full", Served: served}
			return
		}
		k.boots++
	}
	switch {
	case served.Revision == record.Revision():
	case saved.LastKnownGood != nil && record.Release.Version == k.brokenVersion:
		saved.Failure = state.Failure{Revision: record.Revision(), Message: "k3s exited"}
	case saved.LastKnownGood != nil && k.holdRolls:
		status.Roll = "starting the new slot"
	default:
		if served.Version == "" && !record.OnPostgres() {
			_ = writeData(dir, "")
		}
		status.Served = state.Served{Version: record.Release.Version, Revision: record.Revision()}
		saved.LastKnownGood, saved.Failure = new(record.Settings()), state.Failure{}
		_ = dir.SaveServed(status.Served)
	}
	saved.Asleep, status.Failure = false, saved.Failure
	_ = dir.SaveKeeperState(saved)
	k.running[id] = status
}

// start waits while another process holds the keeper's lock, as a real client does.
func (k *fakeKeepers) start(ctx context.Context, id state.ID) error {
	dir := k.dir.Cluster(id)
	if k.isRunning(id) {
		return nil
	}
	lock, err := acquire(ctx, dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	record, err := dir.Load()
	if err != nil {
		return err
	}
	if (record.Lifecycle != state.Active && !record.IsSpare()) || dir.Fenced() || dir.HasBackup() {
		return keeperlink.ErrInactive
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.apply(id)
	return nil
}

// acquire polls by the bubble's clock, which stands still during a blocking system call.
func acquire(ctx context.Context, dir state.ClusterDir) (proclock.Lock, error) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		if lock, err := proclock.TryAcquire(dir.KeeperLock()); !errors.Is(err, proclock.ErrHeld) || ctx.Err() != nil {
			return lock, err
		}
	}
}

func (k *fakeKeepers) Watch(ctx context.Context, id state.ID, start bool, report func(keeperlink.Status)) error {
	if start {
		if err := k.start(ctx, id); err != nil {
			return err
		}
	}
	for last := (*keeperlink.Status)(nil); ; {
		k.mu.Lock()
		status, changed := k.running[id], k.changed
		k.mu.Unlock()
		switch {
		case status == nil && last == nil:
			return keeperlink.ErrNotRunning
		case status == nil:
			return io.EOF
		case !reflect.DeepEqual(status, last):
			last = status
			report(*status)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
}

func (k *fakeKeepers) Reload(_ context.Context, id state.ID) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.running[id] != nil {
		k.apply(id)
	}
	return nil
}

func (k *fakeKeepers) Wake(ctx context.Context, id state.ID) error { return k.start(ctx, id) }

func (k *fakeKeepers) Sleep(_ context.Context, id state.ID, _ keeperlink.Op) error {
	dir := k.dir.Cluster(id)
	record, err := dir.Load()
	if err != nil {
		return err
	}
	saved, _ := dir.KeeperState()
	saved.Asleep, saved.SleptAsSpare = true, record.Lifecycle == state.Spare
	defer k.exit(id)
	return dir.SaveKeeperState(saved)
}

func (k *fakeKeepers) Stop(ctx context.Context, id state.ID) (proclock.Lock, error) {
	defer k.exit(id)
	return acquire(ctx, k.dir.Cluster(id))
}

func (k *fakeKeepers) exit(id state.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.running, id)
	k.notify()
}

// dataKey is the one object that a fake cluster's datastore holds.
const dataKey = "/registry/configmaps/default/data"

func writeData(dir state.ClusterDir, value string) error {
	keepRest := func(key string) bool { return key != dataKey }
	return datastore.Replace(
		context.Background(),
		datastore.SourceFor(dir),
		keepRest,
		func(put func(datastore.Entry) error) error {
			return put(datastore.Entry{Key: dataKey, Value: []byte("=" + value)})
		},
	)
}

// fakePostgres has the epochs, the logins and the copied files of a server's databases, and no objects.
type fakePostgres struct {
	mu        sync.Mutex
	down      bool
	databases map[state.ID]*fakeDatabase
}

type fakeDatabase struct {
	login state.DatabaseLogin
	files map[string][]byte
}

func (p *fakePostgres) with(id state.ID, use func(*fakeDatabase) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.down:
		return postgres.ErrUnavailable
	case p.databases[id] == nil:
		return postgres.ErrMissing
	}
	return use(p.databases[id])
}

// logins returns the login of each database.
func (p *fakePostgres) logins() map[state.ID]state.DatabaseLogin {
	p.mu.Lock()
	defer p.mu.Unlock()
	logins := map[state.ID]state.DatabaseLogin{}
	for id, database := range p.databases {
		logins[id] = database.login
	}
	return logins
}

// lose removes a database, and reports whether there was one.
func (p *fakePostgres) lose(id state.ID) bool {
	return p.with(id, func(*fakeDatabase) error {
		delete(p.databases, id)
		return nil
	}) == nil
}

func (p *fakePostgres) setDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

func (p *fakePostgres) Check(context.Context) (string, error) {
	if err := p.with("", nil); !errors.Is(err, postgres.ErrMissing) {
		return "", err
	}
	return "", nil
}

func (p *fakePostgres) Create(_ context.Context, id state.ID) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.databases[id] = cmp.Or(p.databases[id], &fakeDatabase{files: map[string][]byte{}})
	return nil
}

func (p *fakePostgres) Epoch(_ context.Context, id state.ID) (epoch int64, err error) {
	err = p.with(id, func(d *fakeDatabase) error {
		epoch = d.login.Epoch
		return nil
	})
	return epoch, err
}

func (p *fakePostgres) Fence(_ context.Context, id state.ID, epoch int64) (*state.DatabaseLogin, error) {
	login := &state.DatabaseLogin{Cluster: id, Epoch: epoch, Password: rand.Text()}
	return login, p.with(id, func(d *fakeDatabase) error {
		if d.login.Epoch > epoch {
			return postgres.ErrFenced
		}
		d.login = *login
		return nil
	})
}

func (p *fakePostgres) Drop(ctx context.Context, id state.ID, epoch int64) error {
	if _, err := p.Fence(ctx, id, epoch); err != nil && !errors.Is(err, postgres.ErrMissing) {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.databases, id)
	return nil
}

func (p *fakePostgres) Pull(_ context.Context, dir state.ClusterDir, login *state.DatabaseLogin) error {
	return p.with(login.Cluster, func(d *fakeDatabase) (err error) {
		for name, content := range d.files {
			err = errors.Join(err, os.WriteFile(dir.File(name), content, 0o600))
		}
		return err
	})
}

func (p *fakePostgres) Push(_ context.Context, dir state.ClusterDir, files []string) error {
	login, err := dir.DatabaseLogin()
	if err != nil {
		return err
	}
	return p.with(login.Cluster, func(d *fakeDatabase) error {
		if d.login.Password != login.Password {
			return postgres.ErrFenced
		}
		for _, name := range files {
			if content, err := os.ReadFile(dir.File(name)); err == nil {
				d.files[name] = content
			}
		}
		return nil
	})
}

// fakePeers connects hosts through pipes. A host's peer address is its name.
type fakePeers struct {
	dirs sync.Map
	// cutAfter, unless it is zero, is how many bytes of a folder arrive.
	cutAfter atomic.Int64
}

func (p *fakePeers) Dial(_ context.Context, address string, request peer.Request) (net.Conn, error) {
	dir, reachable := p.dirs.Load(address)
	if !reachable {
		return nil, syscall.ECONNREFUSED
	}
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		_ = peer.SendFolder(server, dir.(state.Dir).Cluster(request.ID), request.Epoch)
	}()
	var reply struct{ Error string }
	if err := json.NewDecoder(client).Decode(&reply); err != nil || reply.Error != "" {
		client.Close()
		return nil, peer.ErrNotHere
	}
	if limit := p.cutAfter.Load(); limit > 0 {
		return limitedConn{client, io.LimitReader(client, limit)}, nil
	}
	return client, nil
}

type limitedConn struct {
	net.Conn
	reader io.Reader
}

func (c limitedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// fakeVaults grants every login, and notes the clusters that it is told to retire.
type fakeVaults struct{ retired sync.Map }

func (v *fakeVaults) RevokeTokens(_ context.Context, cluster *state.Cluster) {
	v.retired.Store(cluster.ID, true)
}
func (*fakeVaults) WorkspaceChanged(logicalcluster.Name) {}
func (*fakeVaults) Grant(*state.Cluster) (string, bool)  { return "grant", true }
func (*fakeVaults) RequestLogin(*state.Cluster) error    { return nil }

// fakeNodePools has at most one machine, which every deleted Cluster waits for.
type fakeNodePools struct{ machine atomic.Pointer[state.Machine] }

func (*fakeNodePools) Classes() []v1alpha1.CatalogNodeClass                { return nil }
func (*fakeNodePools) Observe(kcpwatch.Key, nodepools.View)                {}
func (n *fakeNodePools) RemainingMachine(*v1alpha1.Cluster) *state.Machine { return n.machine.Load() }
