// Package join produces what a machine needs to become a node: a token, k3s agent's files, and the command that
// installs k3s. The kubectl plugin uses it too, so it has to build for every operating system.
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
	// DefaultInstall runs k3s's own installer. Like any install command, it is a shell script whose $1 is the version.
	DefaultInstall = `curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION="$1" sh -s - agent`
	// LocalAddress is what clusters advertise on a host that has only local nodes. No other machine reaches it.
	LocalAddress = "198.18.0.1"

	// ConfigFile is where k3s agent looks for its settings.
	ConfigFile     = "/etc/rancher/k3s/config.yaml"
	registriesFile = "/etc/rancher/k3s/registries.yaml"
	agentDir       = "/var/lib/rancher/k3s/agent/"
)

// Node describes a machine that joins a cluster.
type Node struct {
	// Server is the URL of the cluster's node route.
	Server string
	// Token is a Token with the cluster's Prefix.
	Token     string
	Version   string
	KubeProxy v1alpha1.KubeProxy

	// The other fields are for a NodePool's machine, which has a Name. Its kubelet runs with cloud-provider=external,
	// and so waits for the cloud controller.
	Name, Pool string
	Taints     []v1alpha1.Taint
	Kubelet    v1alpha1.Kubelet
	Mirrors    map[string][]string
	PauseImage string
	Install    string
}

// AgentConfig is the part of k3s agent's ConfigFile that Slipway writes.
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
		c.KubeletArgs = []string{"cloud-provider=external"}
		c.NodeLabels = []string{v1alpha1.PoolLabel + "=" + n.Pool}
	}
	for _, taint := range n.Taints {
		c.NodeTaints = append(c.NodeTaints, fmt.Sprintf("%s=%s:%s", taint.Key, taint.Value, taint.Effect))
	}

	k := n.Kubelet
	if k.ReservedMilliCPU > 0 || k.ReservedMemoryMB > 0 {
		c.KubeletArgs = append(c.KubeletArgs,
			fmt.Sprintf("kube-reserved=cpu=%dm,memory=%dMi", k.ReservedMilliCPU, k.ReservedMemoryMB))
	}
	addIfSet := func(format string, value int32) {
		if value > 0 {
			c.KubeletArgs = append(c.KubeletArgs, fmt.Sprintf(format, value))
		}
	}
	addIfSet("max-pods=%d", k.MaxPods)
	addIfSet("pod-max-pids=%d", k.PodPIDsLimit)
	addIfSet("container-log-max-size=%dMi", k.ContainerLogMaxSizeMB)

	if n.KubeProxy.Mode == v1alpha1.ProxyNFTables {
		c.KubeProxyArgs = []string{"proxy-mode=nftables"}
	}
	return c
}

// registries returns the content of registriesFile. It makes the cluster the first mirror of every registry. The node
// authenticates to that mirror with its kubelet's certificate.
func (n Node) registries() any {
	type object = map[string]any
	mirrors := object{"*": object{"endpoint": []string{n.Server}}}
	for registry, endpoints := range n.Mirrors {
		mirrors[registry] = object{"endpoint": append([]string{n.Server}, endpoints...)}
	}
	login := object{"tls": object{
		"ca_file":   agentDir + "server-ca.crt",
		"cert_file": agentDir + "client-kubelet.crt",
		"key_file":  agentDir + "client-kubelet.key",
	}}
	return object{"mirrors": mirrors, "configs": object{strings.TrimPrefix(n.Server, "https://"): login}}
}

// cloudConfig is the part of cloud-init's user data that Slipway writes.
type cloudConfig struct {
	Files    []File     `json:"write_files"`
	Commands [][]string `json:"runcmd"`
}

// File is a file that cloud-init writes.
type File struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	Content     string `json:"content"`
}

func (n Node) files() []File {
	return []File{{ConfigFile, "0600", toYAML(n.agentConfig())}, {registriesFile, "0600", toYAML(n.registries())}}
}

func (n Node) installCommand() []string {
	return []string{"sh", "-c", cmp.Or(n.Install, DefaultInstall), "install", n.Version}
}

func toYAML(v any) string {
	text, _ := yaml.Marshal(v) // the values hold only strings
	return string(text)
}

// CloudInit returns the node's user data.
func (n Node) CloudInit() string {
	return "#cloud-config\n" + toYAML(cloudConfig{n.files(), [][]string{n.installCommand()}})
}

// Script returns commands for root's shell that do what CloudInit's user data does. quote turns a text into one word
// of that shell.
func (n Node) Script(quote func(string) string) string {
	script := "mkdir -p " + path.Dir(ConfigFile) + "\n"
	for _, f := range n.files() {
		script += fmt.Sprintf("(umask 077 && printf %%s %s >%s)\n", quote(f.Content), f.Path)
	}
	command := n.installCommand()
	for i, word := range command {
		command[i] = quote(word)
	}
	return script + strings.Join(command, " ") + "\n"
}

// UserData is what Parse finds in a node's user data.
type UserData struct {
	Files []File
	// Agent is the content of ConfigFile, which is among Files.
	Agent AgentConfig
	// Version is the version of k3s that the user data would install.
	Version string
}

// Parse reads what CloudInit wrote.
func Parse(userData string) (*UserData, error) {
	var cloud cloudConfig
	if err := yaml.Unmarshal([]byte(userData), &cloud); err != nil {
		return nil, fmt.Errorf("the user data is not cloud-config: %w", err)
	}
	for _, f := range cloud.Files {
		if f.Path == ConfigFile && len(cloud.Commands) > 0 && len(cloud.Commands[0]) > 0 {
			install := cloud.Commands[0]
			data := &UserData{Files: cloud.Files, Version: install[len(install)-1]}
			return data, yaml.Unmarshal([]byte(f.Content), &data.Agent)
		}
	}
	return nil, errors.New("the user data does not install k3s: give what kubectl slipway join --cloud-init prints")
}
