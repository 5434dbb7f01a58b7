//go:build e2e

package bench

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"text/tabwriter"

	"github.com/stretchr/testify/require"
)

// figure is one line of the report.
type figure struct {
	name, unit string
	// baseline is bare k3s's value, unless the name says otherwise. It is zero if there is nothing to compare with.
	slipway, baseline float64
	// target is nil for a figure that is only reported.
	target target
}

// target describes a figure's goal, and reports whether the figure meets it.
type target func(figure) (wanted string, met bool)

func maxRatio(most float64) target {
	return func(f figure) (string, bool) { return fmt.Sprint("ratio at most ", most), f.slipway/f.baseline <= most }
}

func minRatio(least float64) target {
	return func(f figure) (string, bool) {
		return fmt.Sprint("ratio at least ", least), f.slipway/f.baseline >= least
	}
}

func maxExtra(most float64) target {
	return func(f figure) (string, bool) {
		return fmt.Sprintf("at most %+g %s", most, f.unit), f.slipway-f.baseline <= most
	}
}

func atMost(most float64) target {
	return func(f figure) (string, bool) { return fmt.Sprintf("at most %g %s", most, f.unit), f.slipway <= most }
}

// report prints the figures, and fails the test for each that misses its target.
func report(t *testing.T, figures []figure) {
	t.Helper()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\nOn %d cores:\n\nFIGURE\tSLIPWAY\tBESIDE\tRATIO\tDIFFERENCE\tTARGET\t\n", runtime.NumCPU())
	for _, f := range figures {
		comparison, result := "\t\t", "\t"
		if f.baseline != 0 {
			comparison = fmt.Sprintf("%.2f %s\t%.2f\t%+.2f %s", f.baseline, f.unit, f.slipway/f.baseline,
				f.slipway-f.baseline, f.unit)
		}
		if f.target != nil {
			wanted, met := f.target(f)
			result = wanted + "\tmet"
			if !met {
				result = wanted + "\tMISSED"
				t.Errorf("%s misses its target", f.name)
			}
		}
		fmt.Fprintf(table, "%s\t%.2f %s\t%s\t%s\n", f.name, f.slipway, f.unit, comparison, result)
	}
	fmt.Fprintln(table)
	require.NoError(t, table.Flush())
}
