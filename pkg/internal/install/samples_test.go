package install

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachSampleRoleStartsWithItsClusterRole(t *testing.T) {
	assert.Contains(t, SampleRoles(), "edit")
	for _, sample := range SampleRoles() {
		objects, err := sampleObjects(sample)
		require.NoError(t, err)
		assert.Equal(t, "ClusterRole "+sampleRolePrefix+sample, objects[0].GetKind()+" "+objects[0].GetName())
	}
}
