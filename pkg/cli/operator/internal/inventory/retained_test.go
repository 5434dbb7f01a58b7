package inventory

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSelect(t *testing.T) {
	all := []Retained{
		{ID: "vault", Kind: "Vault", Workspace: "root:a", LogicalCluster: "lc1"},
		{ID: "new", Kind: "Cluster", Name: "dev", Workspace: "root:a", LogicalCluster: "lc1"},
		{ID: "old", Kind: "Cluster", Name: "dev", Workspace: "root:a", LogicalCluster: "lc1"},
		{ID: "first", Kind: "Cluster", Name: "dev", Workspace: "root:reused", LogicalCluster: "lc2"},
		{ID: "second", Kind: "Cluster", Name: "dev", Workspace: "root:reused", LogicalCluster: "lc3"},
	}
	for _, c := range []struct {
		arg          string
		includeOlder bool
		want         []Retained
		wantErr      string
	}{
		{arg: "old", want: all[2:3]},
		{arg: "root:a", want: all[:2]},
		{arg: "root:a", includeOlder: true, want: all[:3]},
		{arg: "lc3", want: all[4:]},
		{arg: "root:reused", wantErr: "both lc2 and lc3"},
		{arg: "root:b", wantErr: "nothing is kept"},
	} {
		got, err := Select(all, c.arg, c.includeOlder)
		assert.Equal(t, c.want, got, c.arg)
		if c.wantErr != "" {
			assert.ErrorContains(t, err, c.wantErr)
		}
	}
}
