package operator

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// changedFlags returns the flags that a command line would run with, apart from those left at their defaults.
func changedFlags(t *testing.T, args ...string) (map[string]string, error) {
	t.Helper()
	root, changed := rootCommand(), map[string]string{}
	root.SilenceErrors, root.SilenceUsage = true, true
	cmd, _, err := root.Find(args)
	require.NoError(t, err)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Changed && f.Name != configFlag {
				changed[f.Name] = f.Value.String()
			}
		})
		return nil
	}
	root.SetArgs(args)
	return changed, root.Execute()
}

func settingsFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "settings.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestTheSampleServesEveryCommand(t *testing.T) {
	const sample = "../../../config/samples/settings.yaml"
	sampleDir, err := filepath.Abs(filepath.Dir(sample))
	require.NoError(t, err)
	got, err := changedFlags(t, "provider", "--config", sample)
	require.NoError(t, err)
	require.Equal(t, map[string]string{
		"state-dir": "/var/lib/slipway", "kubeconfig": sampleDir + "/provider.kubeconfig",
		"public-address": "slipway.example.com:7443",
		"spares":         "1", "cluster-memory-mb": "2048", "retention": "72h0m0s",
	}, got)

	got, err = changedFlags(t, "front", "--config", sample)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"state-dir": "/var/lib/slipway", "listen": ":7443"}, got)

	for _, line := range []string{
		"up", "doctor", "status", "down", "backup FILE", "restore FILE", "recover", "vault reset",
	} {
		got, err = changedFlags(t, append(strings.Fields(line), "--config", sample)...)
		require.NoError(t, err, line)
		require.Equal(t, "/var/lib/slipway", got["state-dir"], line)
	}

	content, err := os.ReadFile(sample)
	require.NoError(t, err)
	uncommented := regexp.MustCompile(`(?m)^# ([a-z-]+:|  )`).ReplaceAllString(string(content), "$1")
	got, err = changedFlags(t, "up", "--config", settingsFile(t, uncommented))
	require.NoError(t, err)
	require.Contains(t, got, "catalog", "the keys that are commented out work too")
	require.Subset(t, got, map[string]string{
		"egress-allow": "10.1.0.0/16,10.2.0.7/32", "host-labels": "disk=ssd,zone=a",
	})
}

func TestTheCommandLineWins(t *testing.T) {
	file := settingsFile(t,
		"spares: 3\nlocal-nodes: true\negress-allow: [10.1.0.0/16]\ninstallation-key-file: /of/the/file\nport: 8000\n")
	got, err := changedFlags(t, "up", "--spares=0", "--config", file, "--local-nodes=false",
		"--egress-allow=10.9.0.0/16", "--snapshot-key-file=typed")
	require.NoError(t, err)
	require.Equal(t, map[string]string{
		"spares": "0", "local-nodes": "false", "egress-allow": "10.9.0.0/16",
		"snapshot-key-file": "typed", "port": "8000",
	}, got)
}

func TestValuesOfSettings(t *testing.T) {
	t.Setenv("HOME", "/home/op")
	for _, c := range [][2]string{
		{"state-dir: 'a #1, $b'", "DIR/a #1, $b"},
		{"state-dir: ~/state", "/home/op/state"},
		{"k3s: k3s-new", "k3s-new"},
		{"k3s: ./k3s-new", "DIR/k3s-new"},
		{"snapshot-store: snapshots", "DIR/snapshots"},
		{"snapshot-store: s3://b/p?region=r", "s3://b/p?region=r"},
		{`catalog: ""`, ""},
		{"host-name: 007", "007"},
		{"domain: no", "no"},
		{`spares: "2"`, "2"},
		{"retention: 0", "0s"},
		{"catalog: a\u00a0b #\u00a0why:\u00a0so", "DIR/a\u00a0b"},
		{"catalog: 'a:\u00a0'", "DIR/a:\u00a0"},
		{"host-labels: {rack: 1.10}", "rack=1.10"},
		{"host-labels: zone=a,disk=ssd", "disk=ssd,zone=a"},
	} {
		file := settingsFile(t, "\ufeff---\r\n"+c[0]+"\r\n")
		got, err := changedFlags(t, "up", "--config", file)
		require.NoError(t, err)
		key, _, _ := strings.Cut(c[0], ":")
		assert.Equal(t, map[string]string{key: strings.Replace(c[1], "DIR", filepath.Dir(file), 1)}, got)
	}
}

// The front has none of these keys: a mistake is named by whichever command reads the file first.
func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for content, want := range map[string]string{
		"spraes: 1":                      `line 3: unknown key "spraes": did you mean spares?`,
		"publicAddress: a:1":             `line 3: unknown key "publicAddress": did you mean public-address?`,
		"--max_awake: 1":                 `line 3: unknown key "--max_awake": did you mean max-awake?`,
		"detach: true":                   `line 3: detach is for one run: give --detach on the command line`,
		"zebra: true":                    `line 3: unknown key "zebra": the keys are the flags`,
		"colour: red\nspares: many":      `line 4: spares takes a whole number, not "many"`,
		"domain: b":                      "line 3: domain repeats the domain of line 2",
		"port: 70000":                    "line 3: port takes a whole number from 0 to 65535",
		"spares: 010":                    "line 3: spares is 010, which may be octal",
		"retention: 3":                   "line 3: retention takes a duration",
		"local-nodes: maybe":             "line 3: local-nodes takes true or false",
		"catalog:":                       "line 3: catalog has no value",
		"catalog: [a, b]":                "line 3: catalog takes one value, not a list",
		"vault:\n  address: a":           "line 3: vault takes one value, not keys",
		"egress-allow: [nowhere]":        `line 3: egress-allow: "nowhere" is not an address`,
		"host-labels:\n  a: b\n  a: c":   `line 3: host-labels has an entry "a", in line 5, that is repeated`,
		"host-labels: {a: 'b,c=d'}":      "line 3: host-labels has an entry \"a\", in line 3, that holds a comma",
		"---\nspares: 1":                 "line 3: a second document",
		"spares: 1\nlisten: a: b":        "line 4: mapping values are not allowed",
		"spares:\u00a01\nport: 1":        "line 3 has a no-break space (U+00A0)",
		"host-name: a\u00a0":             "line 3 has a no-break space (U+00A0)",
		"host-name: a\u00a0# why":        "line 3 has a no-break space (U+00A0)",
		"host-labels:\n\u00a0\u00a0a: b": "line 4 has a no-break space (U+00A0)",
		"\u200bspares: 1":                "line 3 has an invisible character (U+200B)",
		"host-name: “a”":                 "line 3 has curly quotes",

		"snapshot-key-file: a\ninstallation-key-file: b": "line 4: installation-key-file repeats the " +
			"snapshot-key-file of line 3",
	} {
		file := settingsFile(t, "# settings\ndomain: a\n"+content+"\n")
		_, err := changedFlags(t, "front", "--config", file)
		assert.ErrorContains(t, err, file+": "+want)
	}
	for path, want := range map[string]string{
		"":                               "--config is empty",
		settingsFile(t, ""):              "yaml is empty",
		settingsFile(t, "# cut short\n"): "yaml is empty",
		os.DevNull:                       "not a regular file",
		"missing.yaml":                   "missing.yaml: no such file",
	} {
		_, err := changedFlags(t, "front", "--config="+path)
		assert.ErrorContains(t, err, want)
	}
}

func TestEachFlagThatNamesAFileIsResolved(t *testing.T) {
	namesFile := regexp.MustCompile(`^(a|the) (\w+ )?(file|folder|binary)\b`)
	settingsSchema().Keys.VisitAll(func(f *pflag.Flag) {
		if namesFile.MatchString(f.Usage) {
			assert.True(t, isPath(f.Name, "a/b"), "add %s to pathFlags", f.Name)
		}
	})
}
