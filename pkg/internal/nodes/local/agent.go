package local

import (
	"cmp"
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

const (
	agentDir      = "/var/lib/rancher/k3s/agent"
	podResolvConf = runDir + "/resolv.conf"

	// containerdConfig lets containerd run where root lacks CAP_SYS_RESOURCE, as in many CI jobs. containerdTemplate
	// imports it.
	containerdConfig   = "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nrestrict_oom_score_adj = true\n"
	containerdTemplate = "imports = ['" + runDir + "/containerd.toml']\n{{ template \"base\" . }}\n"
)

// writeAgentFiles writes the files of the user data, and those that k3s needs to share a kernel with its host.
func (m *machine) writeAgentFiles() error {
	for _, f := range m.Files {
		if !strings.HasPrefix(filepath.Clean(f.Path), "/etc/") {
			return fmt.Errorf("the user data writes %s, which a local node shares with its host", f.Path)
		}
		if err := writeFile(f.Path, f.Content, 0o600); err != nil {
			return err
		}
	}

	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it fails only for a bad pointer
	hostKiB := int64(host.Totalram * uint64(host.Unit) >> 10)
	config, configErr := yaml.Marshal(m.agentConfig(int64(runtime.NumCPU())*1000, hostKiB))
	pause, pauseErr := os.ReadFile(binDir + "/" + components.Pause.Name)
	return errors.Join(configErr, pauseErr,
		writeFile(join.ConfigFile+".d/local.yaml", string(config), 0o600),
		// Pods reach nothing outside their cluster. No server listens at this address, so their lookups fail at once.
		writeFile(podResolvConf, "nameserver "+m.Address.String()+"\n", 0o644),
		writeFile(agentDir+"/images/pause.tar", string(pauseImageArchive(pause)), 0o600),
		writeFile(runDir+"/containerd.toml", containerdConfig, 0o600),
		writeFile(agentDir+"/etc/containerd/config-v3.toml.tmpl", containerdTemplate, 0o600),
	)
}

// agentConfig returns what a local node adds to k3s's config file, on a host of the given size.
func (m *machine) agentConfig(hostMilliCPU, hostKiB int64) map[string]any {
	config := map[string]any{
		"node-ip":     m.Address,
		"resolv-conf": podResolvConf,
		"kubelet-arg+": []string{
			"fail-cgroupv1=false",
			"oom-score-adj=0",
			"volume-plugin-dir=/var/lib/kubelet/volume-plugins",
			fmt.Sprintf("system-reserved=cpu=%dm,memory=%dKi",
				reserved(hostMilliCPU, m.Request.MilliCPU), reserved(hostKiB, m.Request.MemoryMB<<10)),
			// The disk is the host's, and other programs may have filled most of it.
			"eviction-hard=nodefs.available<200Mi",
			"image-gc-high-threshold=100",
		},
		"kube-proxy-arg+": []string{"conntrack-max-per-core=0", "oom-score-adj=0"},
	}
	if m.OwnPause {
		config["pause-image"] = pauseImage
	}
	return config
}

// reserved returns how much of a host's resource to withhold, so that the requested amount is allocatable. A request
// of zero gets the whole host.
func reserved(host, requested int64) int64 { return max(0, host-cmp.Or(requested, host)) }
