package kcpwatch

import (
	"testing"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/stretchr/testify/require"
)

func TestOnlyAnotherSchemaOfABoundKindOutdatesTheCache(t *testing.T) {
	binding := func(uids ...string) *apisv1alpha1.APIBinding {
		b := &apisv1alpha1.APIBinding{}
		for i, uid := range uids {
			b.Status.BoundResources = append(b.Status.BoundResources, apisv1alpha1.BoundAPIResource{
				Resource: []string{"clusters", "snapshots"}[i], Schema: apisv1alpha1.BoundAPIResourceSchema{UID: uid},
			})
		}
		return b
	}
	require.True(t, schemasChanged(binding("a"), binding("b", "c")))
	require.False(t, schemasChanged(binding(), binding("a")))
	require.False(t, schemasChanged(binding("a"), binding("a", "c")))
}
