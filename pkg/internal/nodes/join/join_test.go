package join

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestTextStaysTextInCloudInit(t *testing.T) {
	const nasty = "a'\"\nruncmd: [reboot] # $(x) {{ y }}"
	userData := Node{
		Server: nasty, Token: nasty, Version: nasty, Name: "n",
		Taints: []v1alpha1.Taint{{Key: nasty, Effect: "NoSchedule"}},
	}.CloudInit()
	require.True(t, strings.HasPrefix(userData, "#cloud-config\n"))
	data, err := Parse(userData)
	require.NoError(t, err)
	var cloud cloudConfig
	require.NoError(t, yaml.Unmarshal([]byte(userData), &cloud))
	require.Equal(t, [][]string{{"sh", "-c", DefaultInstall, "install", nasty}}, cloud.Commands)
	require.Equal(t, []string{nasty, nasty, nasty, nasty + "=:NoSchedule"},
		[]string{data.Version, data.Agent.Server, data.Agent.Token, data.Agent.NodeTaints[0]})
}

func TestTheClusterIsTheFirstMirror(t *testing.T) {
	n := Node{Server: "https://192.0.2.1:7000", Mirrors: map[string][]string{"docker.io": {"https://mirror.test"}}}
	require.Equal(t, `configs:
  192.0.2.1:7000:
    tls:
      ca_file: /var/lib/rancher/k3s/agent/server-ca.crt
      cert_file: /var/lib/rancher/k3s/agent/client-kubelet.crt
      key_file: /var/lib/rancher/k3s/agent/client-kubelet.key
mirrors:
  '*':
    endpoint:
    - https://192.0.2.1:7000
  docker.io:
    endpoint:
    - https://192.0.2.1:7000
    - https://mirror.test
`, toYAML(n.registries()))
}

func TestATokenIsABootstrapToken(t *testing.T) {
	require.True(t, NewToken().WellFormed())
	require.NotEqual(t, NewToken().SHA256(), NewToken().SHA256())
	require.False(t, (NewToken() + "\n").WellFormed())
}
