package classes

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"
)

func FuzzAClassThatIsAcceptedCanMakeMachines(f *testing.F) {
	for _, seed := range []string{
		good, "", good + "    zone: a\n",
		good + "    zones: [a, b]\n    resources: {example.com/gpu: 1}\n" +
			"    mirrors: {a: ['https://mirror.example']}\n    joinTimeout: 1m\n",
		"classes: [{name: a, driver: local, cpu: 500m, memory: 64Mi, maxMachines: 1}]",
		"classes: [{name: a, maxMachines: 1}]",
		strings.Replace(good, "cpu: 2", "cpu: 10P", 1),
		strings.Replace(good, "4Gi", "'1e19'", 1),
		strings.Replace(good, "4Gi", "'1e999999999'", 1),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		all, err := parse(raw, t.TempDir())
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		require.NotEmpty(t, all)
		names := map[string]bool{}
		for _, c := range all {
			require.False(t, names[c.Name])
			names[c.Name] = true
			require.Empty(t, validation.IsDNS1123Label(c.Name))
			require.True(t, c.Driver == Local || filepath.IsAbs(c.Command[0]))
			require.Positive(t, c.MaxMachines)
			require.GreaterOrEqual(t, min(c.DriverTimeout, c.JoinTimeout, c.NotReadyTimeout), time.Second)
			// A driver is told these two.
			require.Positive(t, c.Capacity.Cpu().MilliValue())
			require.GreaterOrEqual(t, c.Capacity.Memory().Value()>>20, int64(64))
		}
	})
}
