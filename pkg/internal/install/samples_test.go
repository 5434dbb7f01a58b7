package install

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachSampleRoleEndsWithItsClusterRole(t *testing.T) {
	assert.Contains(t, SampleRoles(), "edit")
	for _, sample := range SampleRoles() {
		objects, err := sampleObjects(sample)
		require.NoError(t, err)
		last := objects[len(objects)-1]
		assert.Equal(t, "ClusterRole "+sampleRolePrefix+sample, last.GetKind()+" "+last.GetName())
	}
}
