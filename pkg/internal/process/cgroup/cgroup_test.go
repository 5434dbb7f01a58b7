package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// fakeCgroup returns an ordinary folder with the given control files.
func fakeCgroup(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func TestAParentNeedsTheMemoryController(t *testing.T) {
	for name, test := range map[string]struct {
		files  map[string]string
		usable bool
	}{
		"v2":                {map[string]string{"cgroup.subtree_control": "cpu memory\n"}, true},
		"v2 without memory": {map[string]string{"cgroup.subtree_control": "cpu\n"}, false},
		"v1":                {map[string]string{"memory.limit_in_bytes": "0"}, true},
		"not a cgroup":      {nil, false},
	} {
		_, err := Parent(fakeCgroup(t, test.files))
		require.Equal(t, test.usable, err == nil, "%s: %v", name, err)
	}
}

func TestLimitAndKillsWorkUnderBothVersions(t *testing.T) {
	for limit, events := range map[string]string{
		"memory.max":            "memory.events",
		"memory.limit_in_bytes": "memory.oom_control",
	} {
		dir := fakeCgroup(t, map[string]string{limit: "", events: "oom_kill_disable 0\noom_kill 3\n"})
		require.NoError(t, Group(dir).SetLimit(2))
		written, err := os.ReadFile(filepath.Join(dir, limit))
		require.NoError(t, err)
		require.Equal(t, "2097152", string(written))
		require.Equal(t, 3, Group(dir).OOMKills())
	}
}
