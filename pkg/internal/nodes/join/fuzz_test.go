package join

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func FuzzUserDataComesBackAsItWasWritten(f *testing.F) {
	f.Add("pool-a", "K10abc::abcdef.0123456789abcdef", "v1.35.1+k3s1")
	f.Add("a\ntoken: other", "'\"#", "1e3")
	f.Add("null", "true", "~")
	f.Fuzz(func(t *testing.T, name, token, version string) {
		all := name + " " + token + " " + version
		unprintable := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
		if !utf8.ValidString(all) || strings.ContainsFunc(all, unprintable) {
			t.Skip("it is not text")
		}
		n := Node{Server: "https://192.0.2.1:30000", Token: token, Version: version, Name: name, Pool: name}
		data, err := Parse(n.CloudInit())
		require.NoError(t, err)
		require.Equal(t, n.agentConfig(), data.Agent)
		require.Equal(t, version, data.Version)
	})
}

func FuzzOnlyUserDataThatInstallsK3sParses(f *testing.F) {
	for _, seed := range []string{
		Node{Token: "token", Version: "v1"}.CloudInit(), "", "runcmd: [[]]\nwrite_files: [{path: " + ConfigFile + "}]",
		"- a",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, userData string) {
		if data, err := Parse(userData); err == nil {
			var cloud cloudConfig
			require.NoError(t, yaml.Unmarshal([]byte(userData), &cloud))
			require.Contains(t, cloud.Commands[0], data.Version)
			require.True(t, slices.ContainsFunc(data.Files, func(f File) bool { return f.Path == ConfigFile }))
		}
	})
}

func FuzzATokensUserHoldsNoneOfItsSecret(f *testing.F) {
	for _, seed := range []string{"abcdef.0123456789abcdef", "abcdef.0123456789abcdef\n", "abc", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if token := Token(text); token.WellFormed() {
			id, secret, _ := strings.Cut(text, ".")
			require.Equal(t, "system:bootstrap:"+id, token.User())
			require.Len(t, secret, 16)
		}
	})
}
