package local

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
)

// driverWith returns a driver that has stopped machines of these requests.
func driverWith(t *testing.T, requests ...driver.Request) Driver {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	for _, request := range requests {
		require.NoError(t, os.MkdirAll(dir.Path(machinesDir, request.Name, "var"), 0o700))
		m := &machine{Request: request, Address: netip.MustParseAddr("198.18.1.1")}
		require.NoError(t, state.Write(dir.Path(machinesDir, request.Name, machineFile), m))
	}
	return Driver{Dir: dir}
}

func TestListShowsOnlyTheMachinesOfAnOwnerAndClass(t *testing.T) {
	request := driver.Request{Owner: "me", Class: "small", Name: "a"}
	none, err := driverWith(t).List(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, []driver.Machine{}, none, "the driver's contract has an empty list, and no null")

	d := driverWith(t, request,
		driver.Request{Owner: "me", Class: "large", Name: "b"}, driver.Request{Owner: "you", Class: "small", Name: "c"})
	require.NoError(t, os.Mkdir(d.Dir.Path(machinesDir, "unstarted"), 0o700))
	listed, err := d.List(t.Context(), request)
	require.NoError(t, err)
	addresses := state.MachineAddresses{Internal: []string{"198.18.1.1"}}
	require.Equal(t, []driver.Machine{{ID: "a", Name: "a", Addresses: addresses}}, listed)
	require.Empty(t, Processes(d.Dir))

	require.NoError(t, os.WriteFile(d.Dir.Path(machinesDir, "a", machineFile), []byte("{"), 0o600))
	_, err = d.List(t.Context(), request)
	require.Error(t, err, "a machine that cannot be read must not pass for one that is gone")
}

func TestDestroyRemovesOnlyTheNamedMachine(t *testing.T) {
	d := driverWith(t, driver.Request{Name: "a"}, driver.Request{Name: "b"})
	for _, name := range []string{"", ".", "a/../b"} {
		require.ErrorContains(t, d.Destroy(t.Context(), driver.Request{Name: name}), "not a DNS label")
	}
	for range 2 {
		require.NoError(t, d.Destroy(t.Context(), driver.Request{Name: "a"}))
		require.NoDirExists(t, d.Dir.Path(machinesDir, "a"))
		require.DirExists(t, d.Dir.Path(machinesDir, "b", "var"))
	}
}

func TestASecondMachineOfOneNameIsRefused(t *testing.T) {
	request := driver.Request{Name: "a"}
	require.ErrorContains(t, driverWith(t, request).add(t.Context(), &machine{Request: request}), "already")
}

func TestUserDataWritesOnlyUnderEtc(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "file")
	for _, path := range []string{outside, "/etc/.." + outside} {
		m := &machine{Files: []join.File{{Path: path}}}
		require.ErrorContains(t, m.writeAgentFiles(), "shares with its host")
		require.NoFileExists(t, outside)
	}
}

func TestANodeReservesTheRestOfItsHost(t *testing.T) {
	for request, want := range map[driver.Request]string{
		{}:                                  "cpu=0m,memory=0Ki",
		{MilliCPU: 500, MemoryMB: 1024}:     "cpu=1500m,memory=3145728Ki",
		{MilliCPU: 9000, MemoryMB: 1 << 20}: "cpu=0m,memory=0Ki",
	} {
		m := &machine{Request: request, Address: netip.MustParseAddr("198.18.1.1")}
		config, err := yaml.Marshal(m.agentConfig(2000, 4<<20))
		require.NoError(t, err)
		require.Contains(t, string(config), "- system-reserved="+want+"\n")
		require.Contains(t, string(config), "node-ip: 198.18.1.1\n")
		require.NotContains(t, string(config), "pause-image", "it would override the user data's")
	}
	require.Equal(t, pauseImage, (&machine{OwnPause: true}).agentConfig(0, 0)["pause-image"])
}

func TestANodesCgroupsAreChildrenOfTheMountedOnes(t *testing.T) {
	root := t.TempDir()
	for _, dir := range []string{"cpu,cpuacct/job", "systemd/a:b", "unified"} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o700))
	}
	require.Equal(t, []cgroup{
		{"cpu,cpuacct", root + "/cpu,cpuacct", root + "/cpu,cpuacct/job/node"},
		{"name=systemd", root + "/systemd", root + "/systemd/a:b/node"},
		{"", root + "/unified", root + "/unified/node"},
	}, childCgroups(root, "3:rdma:/\n2:cpu,cpuacct:/job\n1:name=systemd:/a:b\n0::/\n", "node"))
}

func TestRemoveCgroupsWaitsAMinuteForABusyOne(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "node")
		cgroups := []cgroup{{Dir: dir + "-absent"}, {Dir: dir}}
		// A file keeps a folder from being removed, as a process does a cgroup.
		busy := filepath.Join(dir, "pods", "busy")
		require.NoError(t, writeFile(busy, "", 0o600))
		require.Error(t, removeCgroups(t.Context(), cgroups))

		time.AfterFunc(59*time.Second, func() { _ = os.Remove(busy) })
		require.NoError(t, removeCgroups(t.Context(), cgroups))
		require.NoDirExists(t, dir)
	})
}

func TestTheBridgePluginGetsTheSubnetAndWhatTheRuntimeSent(t *testing.T) {
	config, err := bridgePluginConfig(strings.NewReader(`{"name": "cbr0", "type": "flannel", "prevResult": {}}`),
		[]byte("FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET=10.42.3.1/24\nFLANNEL_MTU=1450\n"))
	require.NoError(t, err)
	require.JSONEq(t, `{"name": "cbr0", "prevResult": {},
		"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "forceAddress": true, "mtu": 1450,
		"ipam": {"type": "host-local", "ranges": [[{"subnet": "10.42.3.0/24"}]], "routes": [{"dst": "10.42.0.0/16"}]}
	}`, string(config))
}

func untar(t *testing.T, archive []byte) map[string][]byte {
	files := map[string][]byte{}
	r := tar.NewReader(bytes.NewReader(archive))
	for header, err := r.Next(); !errors.Is(err, io.EOF); header, err = r.Next() {
		require.NoError(t, err)
		files[header.Name], err = io.ReadAll(r)
		require.NoError(t, err)
	}
	return files
}

func TestThePauseImageRunsItsProgram(t *testing.T) {
	archive := pauseImageArchive([]byte("program"))
	for range 10 {
		require.Equal(t, archive, pauseImageArchive([]byte("program")), "the entries have a fixed order")
	}
	files := untar(t, archive)
	var manifest []struct {
		Config           string
		RepoTags, Layers []string
	}
	require.NoError(t, json.Unmarshal(files["manifest.json"], &manifest))
	require.Equal(t, []string{pauseImage}, manifest[0].RepoTags)

	layer := files[manifest[0].Layers[0]]
	var config oci.Image
	require.NoError(t, json.Unmarshal(files[manifest[0].Config], &config))
	require.Equal(t, oci.Image{
		Platform: oci.Platform{Architecture: runtime.GOARCH, OS: "linux"},
		Config:   oci.ImageConfig{User: "65535:65535", Entrypoint: []string{"/pause"}},
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
	}, config)
	require.Equal(t, "program", string(untar(t, layer)["pause"]))
}
