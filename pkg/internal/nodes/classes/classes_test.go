package classes

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const good = "classes:\n  - name: small\n    driver: exec\n    command: [sh]\n" +
	"    cpu: 2\n    memory: 4Gi\n    maxMachines: 5\n"

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	for _, text := range []string{
		good, "\uFEFF" + strings.ReplaceAll(good, "\n", "\r\n"), "---\n" + good + "---\n",
	} {
		all, err := parse([]byte(text), "/")
		require.NoError(t, err)
		require.EqualValues(t, 2000, all[0].Capacity.Cpu().MilliValue())
		require.Equal(t, 10*time.Minute, all[0].JoinTimeout)
	}
}

func TestABadClassIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "no classes",
		good + "---\n" + good:          "more than one document",
		good + "---\n---\n" + good:     "more than one document",
		good + "    zone: a\n":         "line 8: field zone",
		good + "    zones: [a b]\n":    `class "small": "a b"`,
		good + "    joinTimeout: 10\n": "line 8: cannot read !!int `10` as a duration",
		good + "    offline: true\n":   "for the local driver",
		good + "    mirrors: {a: [mirror.example]}\n":  "not an http",
		good + strings.TrimPrefix(good, "classes:\n"):  "twice",
		strings.Replace(good, "4Gi", "4096", 1):        "give its unit",
		strings.Replace(good, "4Gi", "4GB", 1):         "memory must be a quantity",
		strings.Replace(good, "[sh]", "[./absent]", 1): "/absent",
		strings.Replace(good, "exec", "cloud", 1):      "give exec or local",
	} {
		_, err := parse([]byte(text), "/")
		require.ErrorContains(t, err, want, text)
		require.NotContains(t, err.Error(), "unmarshal", text)
	}
}
