package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/nodes/local"
	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/up"
)

const (
	minFreeDisk = 1 << 30
	// inotifyPerCluster is how many inotify instances one k3s takes, to watch its certificates.
	inotifyPerCluster = 16
)

func doctorCommand() *cobra.Command {
	var (
		stateDir, kcp, eso, memory string
		vaultBinary, vaultKeyFile  string
		source                     catalog.Source
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, and name the fix for each fault",
		Args:  command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := state.At(stateDir)
			if err != nil {
				return err
			}
			d := &doctor{out: cmd.OutOrStdout()}
			sandboxes := d.check("sandbox", "this user can make one", sandbox.Check(cmd.Context()))
			d.component(components.KCP, kcp)
			if (source.File != "" || d.component(components.K3s, source.K3s)) && sandboxes {
				d.catalog(cmd.Context(), source)
			}
			d.component(components.ESO, eso)
			d.settings(cmd.Context(), cmd.Flag(configFlag).Value.String(), cmd.Flags(), dir)
			d.memory(memory)
			d.localNodes()
			d.stateDir(dir)
			d.vault(cmd.Context(), dir, vaultBinary, vaultKeyFile)
			d.snapshots(cmd.Context(), dir)
			d.postgres(cmd.Context(), dir)
			d.peers(cmd.Context(), dir)
			d.clusters(cmd.Context(), dir)
			d.mounts(dir)
			if d.faults > 0 {
				return fmt.Errorf("%d of the checks failed", d.faults)
			}
			return nil
		},
	}
	stateDirFlag(cmd.Flags(), &stateDir)
	kcpFlag(cmd.Flags(), &kcp)
	componentFlag(cmd.Flags(), components.K3s, &source.K3s)
	componentFlag(cmd.Flags(), components.ESO, &eso)
	vaultFlags(cmd.Flags(), &vaultBinary, &vaultKeyFile)
	cgroupFlag(cmd.Flags(), &memory)
	catalogFlag(cmd.Flags(), &source.File)
	return cmd
}

type doctor struct {
	out    io.Writer
	faults int
}

func (d *doctor) say(verdict, subject, finding string) {
	fmt.Fprintf(d.out, "%-5s %s: %s\n", verdict, subject, finding)
}

func (d *doctor) check(subject, finding string, err error) (passed bool) {
	if err != nil {
		d.faults++
		d.say("FAIL", subject, command.OneLine(err))
		return false
	}
	d.say("ok", subject, finding)
	return true
}

func (d *doctor) component(c components.Component, given string) (found bool) {
	path, err := c.Find(given)
	if path == "" && err == nil {
		d.check(c.Name, "it will be built at first use, or now by slipway components build", c.CheckTools())
		return false
	}
	return d.check(c.Name, path, err)
}

func (d *doctor) catalog(ctx context.Context, source catalog.Source) {
	var finding string
	versions, err := source.Load(ctx, io.Discard)
	if err == nil {
		finding = strings.Join(versions.VersionNames(), ", ")
	}
	d.check("versions", finding, err)
}

func (d *doctor) memory(given string) {
	if parent, err := cgroup.Parent(given); err == nil || given != "" {
		d.check("memory limits", "clusters get theirs in "+parent, err)
	} else {
		d.say("warn", "memory limits", fmt.Sprintf("clusters have none, as %v: give --cgroup one that this user may write, as from systemd's Delegate=memory", err))
	}
}

func (d *doctor) localNodes() {
	if err := local.Check(); err != nil {
		d.say("note", "local nodes", "--local-nodes would not work: "+err.Error())
	} else {
		d.say("ok", "local nodes", "--local-nodes has all that it needs")
	}
}

// stateDir checks the state folder's disk. It judges the nearest folder that exists, so that it makes none.
func (d *doctor) stateDir(dir state.Dir) {
	existing := string(dir)
	var disk unix.Statfs_t
	for unix.Statfs(existing, &disk) != nil && existing != "/" {
		existing = filepath.Dir(existing)
	}
	free := disk.Bavail * uint64(disk.Bsize) //nolint:gosec // a block size is positive
	var err error
	switch denied := unix.Access(existing+"/", unix.W_OK|unix.X_OK); {
	case denied != nil:
		err = fmt.Errorf("cannot write in %s (%w): give another --state-dir", existing, denied)
	case disk.Type == unix.NFS_SUPER_MAGIC:
		err = fmt.Errorf("%s is on NFS, where SQLite's write-ahead log is not safe: give a local --state-dir", dir)
	case free < minFreeDisk:
		err = fmt.Errorf("%s has only %d MB free: make room, or give another --state-dir", dir, free>>20)
	}
	finding := fmt.Sprintf("%s, with %d GB free", dir, free>>30)
	if existing != string(dir) {
		finding += "; the folder does not exist yet"
	}
	if d.check("state", finding, err) && disk.Type == unix.TMPFS_MAGIC {
		d.say("warn", "state", "it is in memory, and goes at a restart: give a --state-dir on a disk")
	}
}

// processes checks that the host's own processes run and answer. A host on which none runs passes.
func (d *doctor) processes(ctx context.Context, dir state.Dir, status *hostStatus) {
	if status.Supervisor == 0 && len(status.Processes) == 0 {
		return
	}
	for _, role := range []state.Role{state.RoleKCP, state.RoleProvider, state.RoleFront} {
		var err error
		switch i := slices.IndexFunc(status.Processes, func(p processStatus) bool { return p.Role == role }); {
		case i >= 0:
			err = ask(ctx, dir, status.Processes[i])
		case status.Supervisor != 0:
			err = fmt.Errorf("it does not run, though slipway up keeps starting it: see %s", dir.Path("logs", string(role)+".log"))
		case role == state.RoleKCP:
			continue
		default:
			err = fmt.Errorf("it does not run: start slipway %s", role)
		}
		finding := "it runs, and answers"
		if role == state.RoleKCP {
			finding = "it runs; the provider's check says whether it answers"
		}
		d.check(string(role)+" process", finding, err)
	}
}

// ask finds a process that runs, and does not work. A kcp that hangs shows in the provider's answer.
func ask(ctx context.Context, dir state.Dir, p processStatus) (err error) {
	switch p.Role {
	case state.RoleProvider:
		err = hoststatus.CheckProvider(ctx, dir)
	case state.RoleFront:
		_, err = hoststatus.FrontMetrics(ctx, dir, "text/plain")
	default:
	}
	if errors.Is(err, hoststatus.ErrNoAnswer) {
		return fmt.Errorf("%w: unless the host is overloaded, run kill -9 %d, after which slipway up or systemd starts another", err, p.PID)
	}
	return err
}

// mounts warns of what is kcp's reach, and so outside Slipway's.
func (d *doctor) mounts(dir state.Dir) {
	// The kcp of up either limits where its mounts lead or has none, unless --kcp-mounts says otherwise.
	last, _ := up.ReadLastStart(dir) // without it, this warns
	if last.KCPPort != 0 && cmp.Or(last.Given["kcp-mounts"], last.FromFile["kcp-mounts"]) != "true" {
		return
	}
	if host, err := state.Read[state.Host](dir.HostFile()); err == nil {
		d.say("warn", "mounts", fmt.Sprintf("with WorkspaceMounts on, a tenant can aim the mount proxy of the kcp at %s at any address: "+
			"unless you trust them all, limit what kcp can reach", host.KCP.URL))
	}
}

func (d *doctor) clusters(ctx context.Context, dir state.Dir) {
	status, err := readStatus(ctx, dir, true)
	if err != nil {
		d.check("clusters", "", err)
		return
	}
	d.processes(ctx, dir, status)
	for _, v := range status.OrphanedVaults {
		d.say("warn", "vault", v.advice())
	}
	for _, c := range status.Clusters {
		subject := "cluster " + string(c.ID)
		if c.Name != "" {
			subject += fmt.Sprintf(" (%s in %s)", c.Name, c.Workspace)
		}
		switch c.State {
		case string(state.Orphaned):
			d.say("warn", subject, c.Message)
		case stateUnreadable, stateFenced:
			d.check(subject, "", errors.New(c.Message))
		case string(keeperlink.DataMissing):
			where := "in " + string(dir.Cluster(c.ID))
			if c.Database != "" {
				where = "as the database " + c.Database
			}
			d.check(subject, "", fmt.Errorf("%s: put the data back %s, or have its tenant run kubectl slipway restore", c.Message, where))
		case stateSilent, string(keeperlink.Failed), string(keeperlink.DatastoreDown):
			d.check(subject, "", fmt.Errorf("%s %s: see %s", c.State, c.Message, dir.Cluster(c.ID).LogFile("keeper")))
		}
	}
	// Root gives each sandbox a user of its own, and so a limit of its own.
	setting, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_instances")
	if limit, err := strconv.Atoi(strings.TrimSpace(string(setting))); err == nil && os.Geteuid() != 0 && limit/inotifyPerCluster < len(status.Clusters)+10 {
		d.say("warn", "inotify", fmt.Sprintf("this user's limit is enough for about %d clusters: run sysctl -w fs.inotify.max_user_instances=8192", limit/inotifyPerCluster))
	}
}
