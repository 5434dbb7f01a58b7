package k3s

import (
	"bufio"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatEachLoadSets(t *testing.T) {
	const limit = 1536 << 20
	for name, test := range map[string]struct {
		gcPercent int
		load      Load
		want      []string
	}{
		"busy":                       {0, Busy, []string{fmt.Sprint("300 ", limit, " false")}},
		"busy, with a higher choice": {500, Busy, []string{fmt.Sprint("500 ", limit, " false")}},
		"idle":                       {0, Idle, []string{fmt.Sprint("25 ", limit, " true")}},
		"unchanged":                  {0, Booting, nil},
		"frozen": {
			50, Frozen, []string{fmt.Sprint("50 ", limit, " true"), fmt.Sprint("-1 ", frozenHeadroom, " false")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			keeper, k3s := net.Pipe()
			received := make(chan []string)
			go func() {
				var lines []string
				for scanner := bufio.NewScanner(k3s); scanner.Scan(); fmt.Fprintln(k3s) {
					lines = append(lines, scanner.Text())
				}
				received <- lines
			}()
			s := &Slot{collector: &collector{in: Inputs{GCPercent: test.gcPercent, MemoryMB: 2048}, conn: keeper}}
			require.NoError(t, s.SetLoad(test.load))
			s.collector.close()
			require.Equal(t, test.want, <-received)
		})
	}
}

func TestAStockK3sIsLeftAlone(t *testing.T) {
	require.NoError(t, (&Slot{collector: &collector{}}).SetLoad(Frozen))
}
