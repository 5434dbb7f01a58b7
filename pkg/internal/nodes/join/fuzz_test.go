package join

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzUserDataComesBackAsItWasWritten(f *testing.F) {
	f.Add("pool-a", "K10abc::abcdef.0123456789abcdef", "v1.35.1+k3s1")
	f.Add("a\ntoken: other", "'\"#", "1e3")
	f.Add("null", "true", "~")
	f.Fuzz(func(t *testing.T, name, token, version string) {
		if all := name + " " + token + " " + version; !utf8.ValidString(all) || strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Skip("it is not text")
		}
		n := Node{Server: "https://192.0.2.1:30000", Token: token, Version: version, Name: name, Pool: name}
		_, agent, installs, err := Parse(n.CloudInit())
		require.NoError(t, err)
		require.Equal(t, n.agentConfig(), agent)
		require.Equal(t, version, installs)
	})
}

func FuzzOnlyUserDataThatInstallsK3sParses(f *testing.F) {
	for _, seed := range []string{Node{Token: "token", Version: "v1"}.CloudInit(), "", "runcmd: [[]]\nwrite_files: [{path: " + ConfigFile + "}]", "- a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, userData string) {
		if cloud, _, version, err := Parse(userData); err == nil {
			require.Contains(t, cloud.Commands[0], version)
			require.True(t, slices.ContainsFunc(cloud.Files, func(f File) bool { return f.Path == ConfigFile }))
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
