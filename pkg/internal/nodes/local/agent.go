package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/nodes/join"
)

const agentDir = "/var/lib/rancher/k3s/agent"

// configure writes the user data's files, and what k3s needs to share a kernel with its host.
func (m *machine) configure() error {
	for _, f := range m.Files {
		if !strings.HasPrefix(filepath.Clean(f.Path), "/etc/") {
			return fmt.Errorf("the user data writes %s, which a local node shares with its host", f.Path)
		} else if err := writeFile(f.Path, f.Content, 0o600); err != nil {
			return err
		}
	}
	own := struct {
		NodeIP     string   `json:"node-ip"`
		Resolver   string   `json:"resolv-conf"`
		PauseImage string   `json:"pause-image,omitempty"`
		Kubelet    []string `json:"kubelet-arg+"`
		KubeProxy  []string `json:"kube-proxy-arg+"`
	}{
		NodeIP: m.Address.String(), Resolver: ownDir + "/resolv.conf",
		Kubelet: []string{
			"fail-cgroupv1=false", "oom-score-adj=0", "volume-plugin-dir=/var/lib/kubelet/volume-plugins", "system-reserved=" + m.restOfHost(),
			// The disk is the host's, and others may have filled most of it.
			"eviction-hard=nodefs.available<200Mi", "image-gc-high-threshold=100",
		},
		KubeProxy: []string{"conntrack-max-per-core=0", "oom-score-adj=0"},
	}
	if m.OwnPause {
		own.PauseImage = pauseImage
	}
	config, configErr := yaml.Marshal(own)
	pause, pauseErr := os.ReadFile(binDir + "/" + components.Pause.Name)
	image, imageErr := imageOf(pause)
	return errors.Join(configErr, pauseErr, imageErr,
		writeFile(join.ConfigFile+".d/local.yaml", string(config), 0o600),
		// Nothing answers there, and at once: pods reach nothing outside their cluster.
		writeFile(own.Resolver, "nameserver "+m.Address.String()+"\n", 0o644),
		writeFile(agentDir+"/images/pause.tar", string(image), 0o600),
		// Root may lack CAP_SYS_RESOURCE, as in many a CI job.
		writeFile(ownDir+"/containerd.toml", "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nrestrict_oom_score_adj = true\n", 0o600),
		writeFile(agentDir+"/etc/containerd/config-v3.toml.tmpl", "imports = ['"+ownDir+"/containerd.toml']\n{{ template \"base\" . }}\n", 0o600),
	)
}

// restOfHost leaves the node's pods the size that was asked for.
func (m *machine) restOfHost() string {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	rest := func(host, asked int64) int64 {
		if asked == 0 {
			return 0
		}
		return max(0, host-asked)
	}
	return fmt.Sprintf("cpu=%dm,memory=%dKi",
		rest(int64(runtime.NumCPU())*1000, m.Request.MilliCPU), rest(int64(info.Totalram*uint64(info.Unit)>>10), m.Request.MemoryMB<<10))
}
