//go:build e2e

package bench

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"text/tabwriter"

	"slipway.dev/slipway/e2e/internal/stack"
)

// figure is one line of the report.
type figure struct {
	name, unit string
	// beside is what it is compared with: bare k3s, unless the name says otherwise. It is zero if there is nothing.
	slipway, beside float64
	// target is nil for a figure that is only reported.
	target target
}

// target says what it wants of a figure, and whether that holds.
type target func(figure) (wanted string, met bool)

func maxRatio(most float64) target {
	return func(f figure) (string, bool) { return fmt.Sprint("ratio at most ", most), f.slipway/f.beside <= most }
}

func minRatio(least float64) target {
	return func(f figure) (string, bool) {
		return fmt.Sprint("ratio at least ", least), f.slipway/f.beside >= least
	}
}

func maxExtra(most float64) target {
	return func(f figure) (string, bool) {
		return fmt.Sprintf("at most %+g %s", most, f.unit), f.slipway-f.beside <= most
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
		comparison, verdict := "\t\t", "\t"
		if f.beside != 0 {
			comparison = fmt.Sprintf("%.2f %s\t%.2f\t%+.2f %s", f.beside, f.unit, f.slipway/f.beside, f.slipway-f.beside, f.unit)
		}
		if f.target != nil {
			wanted, met := f.target(f)
			if verdict = wanted + "\tmet"; !met {
				verdict = wanted + "\tMISSED"
				t.Errorf("%s misses its target", f.name)
			}
		}
		fmt.Fprintf(table, "%s\t%.2f %s\t%s\t%s\n", f.name, f.slipway, f.unit, comparison, verdict)
	}
	fmt.Fprintln(table)
	stack.Must(t, table.Flush())
}
