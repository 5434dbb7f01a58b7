package cgroup

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSharedRoom(t *testing.T) {
	for name, test := range map[string]struct {
		files files
		want  int
	}{
		"v1, where the workspace has less room": {files{
			"memory.limit_in_bytes": "1000", "memory.stat": "rss 0\ntotal_cache 400\ntotal_rss 500\ntotal_rss_huge 9\n",
			"workspace-w/memory.limit_in_bytes": "600", "workspace-w/memory.stat": "rss 0\ntotal_rss 400\n",
		}, 200},
		"v2, where the workspace has no limit": {files{
			subtreeControl: "", "memory.max": "1000", "memory.stat": "anon 700\nfile 300\nanon_thp 9\n",
			"workspace-w/" + subtreeControl: "", "workspace-w/memory.max": "max",
		}, 300},
		"no limits": {files{}, math.MaxInt},
	} {
		t.Run(name, func(t *testing.T) {
			group := Group{Tree: Tree{Memory: test.files.create(t)}, Workspace: "w", ID: "id"}
			require.Equal(t, test.want, group.SharedRoom())
		})
	}
}
