package join

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestTextStaysTextInCloudInit(t *testing.T) {
	const nasty = "a'\"\nruncmd: [reboot] # $(x) {{ y }}"
	userData := Node{Server: nasty, Token: nasty, Version: nasty, Name: "n", Taints: []v1alpha1.Taint{{Key: nasty, Effect: "NoSchedule"}}}.CloudInit()
	require.True(t, strings.HasPrefix(userData, "#cloud-config\n"))
	cloud, agent, version, err := Parse(userData)
	require.NoError(t, err)
	require.Equal(t, [][]string{{"sh", "-c", DefaultInstall, "install", nasty}}, cloud.Commands)
	require.Equal(t, []string{nasty, nasty, nasty, nasty + "=:NoSchedule"}, []string{version, agent.Server, agent.Token, agent.NodeTaints[0]})
}

func TestATokenIsABootstrapToken(t *testing.T) {
	require.True(t, NewToken().WellFormed())
	require.NotEqual(t, NewToken().SHA256(), NewToken().SHA256())
	require.False(t, (NewToken() + "\n").WellFormed())
}
