package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/nodes/local"
)

const (
	minFreeDisk = 1 << 30
	// inotifyPerCluster is how many inotify instances a stock k3s takes, to watch its certificates. Slipway's own build
	// takes one.
	inotifyPerCluster = 16
)

// checkComponent reports where a component's binary is, or whether it can be built. It returns true if it exists.
func (d *Doctor) checkComponent(c components.Component, flagValue string) bool {
	path, err := c.Find(flagValue)
	if path == "" && err == nil {
		d.report(c.Name, "it will be built at first use, or now by slipway components build", c.CheckTools())
		return false
	}
	return d.report(c.Name, path, err)
}

func (d *Doctor) checkCatalog(ctx context.Context) {
	var finding string
	versions, err := d.Catalog.Load(ctx, io.Discard)
	if err == nil {
		finding = strings.Join(versions.VersionNames(), ", ")
	}
	d.report("versions", finding, err)
}

// CheckSettings checks the values of SettingsFile, as the provider and the front would at their next start.
func (d *Doctor) CheckSettings(ctx context.Context) {
	if d.SettingsFile == "" {
		return
	}
	providerConfig, frontConfig, err := d.LoadSettings(d.SettingsFile)
	if err == nil {
		providerConfig.StateDir = string(d.Dir)
		providerConfig.Progress = d.Out
		err = errors.Join(providerConfig.Check(ctx), frontConfig.Check())
	}
	if d.report("settings", "the values in "+d.SettingsFile+" are valid", err) && providerConfig.KCP == nil {
		d.printf(note, "settings", "they name no kubeconfig, which slipway provider needs, and slipway up does not")
	}
}

func (d *Doctor) checkLocalNodes() {
	if err := local.Check(); err != nil {
		d.printf(note, "local nodes", "--local-nodes would not work: %v", err)
		return
	}
	d.printf(ok, "local nodes", "--local-nodes has all that it needs")
}

// checkStateDisk checks the state folder's disk. It looks at the nearest folder that exists, so that it creates none.
func (d *Doctor) checkStateDisk() {
	existing := string(d.Dir)
	var disk unix.Statfs_t
	for unix.Statfs(existing, &disk) != nil && existing != "/" {
		existing = filepath.Dir(existing)
	}
	free := disk.Bavail * uint64(disk.Bsize) //nolint:gosec // a block size is positive
	finding := fmt.Sprintf("%s, with %d GB free", d.Dir, free>>30)
	if existing != string(d.Dir) {
		finding += "; the folder does not exist yet"
	}

	switch err := unix.Access(existing+"/", unix.W_OK|unix.X_OK); {
	case err != nil:
		d.printf(fail, "state", "cannot write in %s (%v): give another --state-dir", existing, err)
	case disk.Type == unix.NFS_SUPER_MAGIC:
		d.printf(fail, "state", "%s is on NFS, where SQLite's write-ahead log is not safe: give a local --state-dir",
			d.Dir)
	case free < minFreeDisk:
		d.printf(fail, "state", "%s has only %d MB free: make room, or give another --state-dir", d.Dir, free>>20)
	default:
		d.report("state", finding, nil)
		if disk.Type == unix.TMPFS_MAGIC {
			d.printf(warn, "state", "it is in memory, and is lost at a reboot: give a --state-dir on a disk")
		}
	}
}

// checkInotify warns if the user's limit leaves room for fewer than ten more clusters.
func (d *Doctor) checkInotify(clusters int) {
	if os.Geteuid() == 0 {
		return // root gives each sandbox a user of its own, and so a limit of its own
	}
	setting, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_instances")
	limit, err := strconv.Atoi(strings.TrimSpace(string(setting)))
	if capacity := limit / inotifyPerCluster; err == nil && capacity < clusters+10 {
		d.printf(warn, "inotify", "this user's limit is enough for about %d clusters: "+
			"run sysctl -w fs.inotify.max_user_instances=8192", capacity)
	}
}
