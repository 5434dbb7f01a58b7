// Package join says what a machine needs to become a node: a token, k3s agent's files, and the command
// that installs it. The plugin uses it too, so it builds for every system.
package join

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
)

const (
	// DefaultInstall is k3s's own installer. Like any other, it is a shell script whose $1 is the version.
	DefaultInstall = `curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION="$1" sh -s - agent`

	// ConfigFile is where k3s agent looks for its settings.
	ConfigFile     = "/etc/rancher/k3s/config.yaml"
	registriesFile = "/etc/rancher/k3s/registries.yaml"
	agentDir       = "/var/lib/rancher/k3s/agent/"
	cloudHeader    = "#cloud-config\n"
)

// Node describes a machine that joins.
type Node struct {
	// Server is the URL of the cluster's node route. Token has its Prefix.
	Server, Token string
	Version       string
	KubeProxy     v1alpha1.KubeProxy

	// The rest is for a machine of a pool, which has a Name, and waits for the cloud controller.
	Name, Pool string
	Taints     []v1alpha1.Taint
	Kubelet    v1alpha1.Kubelet
	Mirrors    map[string][]string
	PauseImage string
	Install    string
}

// AgentConfig is as much of k3s agent's ConfigFile as Slipway writes.
type AgentConfig struct {
	Server        string   `json:"server"`
	Token         string   `json:"token"`
	NodeName      string   `json:"node-name,omitempty"`
	NodeLabels    []string `json:"node-label,omitempty"`
	NodeTaints    []string `json:"node-taint,omitempty"`
	PauseImage    string   `json:"pause-image,omitempty"`
	KubeletArgs   []string `json:"kubelet-arg,omitempty"`
	KubeProxyArgs []string `json:"kube-proxy-arg,omitempty"`
}

func (n Node) agentConfig() AgentConfig {
	c := AgentConfig{Server: n.Server, Token: n.Token, NodeName: n.Name, PauseImage: n.PauseImage}
	if n.Name != "" {
		c.KubeletArgs, c.NodeLabels = []string{"cloud-provider=external"}, []string{v1alpha1.PoolLabel + "=" + n.Pool}
	}
	for _, taint := range n.Taints {
		c.NodeTaints = append(c.NodeTaints, fmt.Sprintf("%s=%s:%s", taint.Key, taint.Value, taint.Effect))
	}
	k := n.Kubelet
	if k.ReservedMilliCPU > 0 || k.ReservedMemoryMB > 0 {
		c.KubeletArgs = append(c.KubeletArgs, fmt.Sprintf("kube-reserved=cpu=%dm,memory=%dMi", k.ReservedMilliCPU, k.ReservedMemoryMB))
	}
	set := func(format string, value int32) {
		if value > 0 {
			c.KubeletArgs = append(c.KubeletArgs, fmt.Sprintf(format, value))
		}
	}
	set("max-pods=%d", k.MaxPods)
	set("pod-max-pids=%d", k.PodPIDsLimit)
	set("container-log-max-size=%dMi", k.ContainerLogMaxSizeMB)
	if n.KubeProxy.Mode == v1alpha1.ProxyNFTables {
		c.KubeProxyArgs = []string{"proxy-mode=nftables"}
	}
	return c
}

// registries has the node ask its cluster first for every image, as the node.
func (n Node) registries() any {
	type mirror struct {
		Endpoint []string `json:"endpoint"`
	}
	type login struct {
		TLS struct {
			CA   string `json:"ca_file"`
			Cert string `json:"cert_file"`
			Key  string `json:"key_file"`
		} `json:"tls"`
	}
	mirrors := map[string]mirror{"*": {[]string{n.Server}}}
	for registry, endpoints := range n.Mirrors {
		mirrors[registry] = mirror{append([]string{n.Server}, endpoints...)}
	}
	var own login
	own.TLS.CA, own.TLS.Cert, own.TLS.Key = agentDir+"server-ca.crt", agentDir+"client-kubelet.crt", agentDir+"client-kubelet.key"
	return struct {
		Mirrors map[string]mirror `json:"mirrors"`
		Configs map[string]login  `json:"configs"`
	}{mirrors, map[string]login{strings.TrimPrefix(n.Server, "https://"): own}}
}

// CloudConfig is as much of cloud-init's user data as Slipway writes.
type CloudConfig struct {
	Files    []File     `json:"write_files"`
	Commands [][]string `json:"runcmd"`
}

// File is one that cloud-init writes.
type File struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	Content     string `json:"content"`
}

func (n Node) cloudConfig() CloudConfig {
	return CloudConfig{
		Files:    []File{{ConfigFile, "0600", encode(n.agentConfig())}, {registriesFile, "0600", encode(n.registries())}},
		Commands: [][]string{{"sh", "-c", cmp.Or(n.Install, DefaultInstall), "install", n.Version}},
	}
}

func encode(v any) string {
	text, _ := yaml.Marshal(v) // these hold only strings
	return string(text)
}

// CloudInit returns the node's user data.
func (n Node) CloudInit() string { return cloudHeader + encode(n.cloudConfig()) }

// Script returns the same as commands for root's shell. quote makes one word of a text.
func (n Node) Script(quote func(string) string) string {
	config := n.cloudConfig()
	script := "mkdir -p " + path.Dir(ConfigFile) + "\n"
	for _, f := range config.Files {
		script += fmt.Sprintf("(umask 077 && printf %%s %s >%s)\n", quote(f.Content), f.Path)
	}
	for _, command := range config.Commands {
		for i, word := range command {
			command[i] = quote(word)
		}
		script += strings.Join(command, " ") + "\n"
	}
	return script
}

// Parse reads what CloudInit wrote.
func Parse(userData string) (cloud CloudConfig, agent AgentConfig, version string, err error) {
	if err := yaml.Unmarshal([]byte(userData), &cloud); err != nil {
		return cloud, agent, "", fmt.Errorf("the user data is not cloud-config: %w", err)
	}
	for _, f := range cloud.Files {
		if f.Path == ConfigFile && len(cloud.Commands) > 0 && len(cloud.Commands[0]) > 0 {
			err = yaml.Unmarshal([]byte(f.Content), &agent)
			return cloud, agent, cloud.Commands[0][len(cloud.Commands[0])-1], err
		}
	}
	return cloud, agent, "", errors.New("the user data does not install k3s: give what kubectl slipway join --cloud-init prints")
}

// LocalAddress is what clusters advertise on a host that has only local nodes. No other machine reaches it.
const LocalAddress = "198.18.0.1"
