package plugin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestAnExportThatCannotWorkChangesNothing(t *testing.T) {
	const recipient = "--recipient=age1enj724g3gypnhg54tylrmmrswr3msygg3v8pukwentu3clz6aelqx7t605"
	t.Setenv(passphraseVariable, "")
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{"theirs": "", "blank": " \r\n", "lines": "one\ntwo\n"} {
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
	for arguments, want := range map[string]string{
		"dev":                                  "an argument is missing",
		"dev theirs " + recipient:              "theirs exists",
		"dev absent/new " + recipient:          "cannot write absent/new",
		"dev new --passphrase-file=blank":      "the passphrase in blank is empty",
		"dev new --passphrase-file=lines":      "lines has several lines",
		"dev new --recipient=AGE-SECRET-KEY-1": "--recipient is not an age public key",
		"other new " + recipient:               `no Snapshot and no Cluster "other"`,

		"dev new --passphrase-file=lines " + recipient: "either a passphrase or recipients",
	} {
		commandTest{line: "snapshot export " + arguments, wantErr: want}.run(t)
	}
	left, err := filepath.Glob("*")
	require.NoError(t, err)
	require.Equal(t, []string{"blank", "lines", "theirs"}, left)
}

func TestAClusterCanBeCalledLikeASubcommand(t *testing.T) {
	commandTest{line: "snapshot -- export", wantErr: `"export"`}.run(t)
}

func TestAnImportWarnsOfWhatWidensAClonesAccess(t *testing.T) {
	var stderr strings.Builder
	warnOfInherited(&stderr, &v1alpha1.Access{AdminAccess: []string{"203.0.113.0/24"}})
	require.Empty(t, stderr.String())
	warnOfInherited(&stderr, &v1alpha1.Access{
		APIServer: v1alpha1.APIServer{OIDC: &v1alpha1.OIDC{IssuerURL: "https://id.example.com/\x1b[2K"}},
	})
	require.Contains(t, stderr.String(), "logins from the OIDC issuer https://id.example.com/")
	require.NotContains(t, stderr.String(), "\x1b")
}
