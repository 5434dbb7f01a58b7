//go:build e2e

// Package bench compares Slipway with bare k3s, the same binary in the same run. Run it with
// "make bench", on a machine that does nothing else. docs/performance.md gives the method.
package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	boots    = 5
	requests = 5000
	// settle is longer than the two minutes after which Go collects an idle heap.
	settle         = 150 * time.Second
	samples        = 12
	sampleInterval = 5 * time.Second
)

// figure is one line of the report.
type figure struct {
	name, unit    string
	slipway, bare float64
	// The target is one of these, if there is one.
	maxRatio, maxExtra float64
	// limit is the target of a figure for which bare k3s has nothing.
	limit float64
}

func TestAgainstBareK3s(t *testing.T) {
	k3s, err := stack.Component("k3s")
	stack.Must(t, err)
	helper := stack.Build(t, "pkg/internal/sandbox/insandbox")
	in := stack.Start(t)
	w := in.Demo()

	// They take turns, and neither runs while the other boots.
	var ours, theirs []float64
	for range boots {
		began := time.Now()
		w.Kubectl("slipway", "create", "timed").Run(t)
		ours = append(ours, time.Since(began).Seconds())
		if !meta.IsStatusConditionTrue(w.Get(t, "timed").Status.Conditions, v1alpha1.ConditionSecretsReady) {
			t.Fatal("the time does not include the secret store")
		}
		w.Kubectl("slipway", "delete", "timed").Run(t)

		b := startBare(t, helper, k3s, t.TempDir())
		theirs = append(theirs, b.acting)
		b.stop()
	}
	t.Logf("boots, in seconds: Slipway %.2f, bare %.2f", ours, theirs)
	figures := []figure{{name: "create to Ready", unit: "s", slipway: median(ours), bare: median(theirs), maxRatio: 1.25}}

	c, off, b := w.Create(t, "idle"), w.Create(t, "off", "--secrets=false"), startBare(t, helper, k3s, t.TempDir())
	w.AwaitReason(t, "idle", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
	memory := idleMemory(t, in.Family(t, c.ID()), in.Family(t, off.ID()), []int{b.pid})
	figures = append(figures,
		figure{name: "idle private memory, secrets unused", unit: "MB", slipway: memory[0], bare: memory[2], maxRatio: 1.3},
		figure{name: "idle private memory, secrets off", unit: "MB", slipway: memory[1], bare: memory[2], maxRatio: 1.1})
	w.Kubectl("slipway", "delete", "off").Run(t)

	latency := medianGET(t, b.config, c.Config(t), w.Virtual(t, c).Config(t))
	figures = append(figures,
		figure{name: "median GET, direct route", unit: "ms", slipway: latency[1], bare: latency[0], maxExtra: 0.5},
		figure{name: "median GET, virtual apiserver", unit: "ms", slipway: latency[2], bare: latency[0], maxExtra: 1})
	b.stop()
	figures = append(figures, secretFigures(t, w, c)...)
	w.Kubectl("slipway", "delete", "idle").Run(t)

	c = w.Create(t, "slots")
	figures = slices.Concat(figures, wakeFigures(t, w, c, helper, k3s), rollFigures(t, w, c))
	w.Kubectl("slipway", "delete", "slots").Run(t)
	report(t, append(figures, spareFigures(t, in, median(theirs))...))
}

// idleMemory returns the median, over time, of each group's anonymous resident memory.
func idleMemory(t *testing.T, groups ...[]int) []float64 {
	t.Helper()
	<-time.After(settle) // being idle is what is measured
	series := make([][]float64, len(groups))
	for range samples {
		for i, pids := range groups {
			var sum float64
			for _, pid := range pids {
				kB, err := strconv.ParseFloat(stack.ProcField(pid, "RssAnon"), 64)
				stack.Must(t, err)
				sum += kB / 1024
			}
			series[i] = append(series[i], sum)
		}
		<-time.After(sampleInterval)
	}
	return medians(series)
}

// medianGET has the targets take turns, each on one HTTP/2 connection.
func medianGET(t *testing.T, targets ...*rest.Config) []float64 {
	t.Helper()
	clients := make([]*http.Client, len(targets))
	for i, target := range targets {
		var err error
		clients[i], err = rest.HTTPClientFor(target)
		stack.Must(t, err)
	}
	series := make([][]float64, len(targets))
	for range requests {
		for i, target := range targets {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, target.Host+"/api/v1/namespaces/default", nil)
			stack.Must(t, err)
			began := time.Now()
			resp, err := clients[i].Do(req)
			stack.Must(t, err)
			_, err = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
			series[i] = append(series[i], time.Since(began).Seconds()*1000)
			if err != nil || resp.StatusCode != http.StatusOK {
				t.Fatalf("%s: %s, %v", target.Host, resp.Status, err)
			}
		}
	}
	return medians(series)
}

func medians(series [][]float64) []float64 {
	result := make([]float64, len(series))
	for i, values := range series {
		result[i] = median(values)
	}
	return result
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func report(t *testing.T, figures []figure) {
	t.Helper()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\nOn %d cores:\n\nFIGURE\tSLIPWAY\tBESIDE\tRATIO\tDIFFERENCE\tTARGET\t\n", runtime.NumCPU())
	for _, f := range figures {
		ratio, extra := f.slipway/f.bare, f.slipway-f.bare
		beside := fmt.Sprintf("%.2f %s\t%.2f\t%+.2f %s", f.bare, f.unit, ratio, extra, f.unit)
		target, met := fmt.Sprintf("ratio at most %g", f.maxRatio), ratio <= f.maxRatio
		if f.maxExtra > 0 {
			target, met = fmt.Sprintf("at most %+g %s", f.maxExtra, f.unit), extra <= f.maxExtra
		} else if f.limit > 0 {
			beside, target, met = "\t\t", fmt.Sprintf("at most %g %s", f.limit, f.unit), f.slipway <= f.limit
		}
		verdict := "met"
		if f.maxRatio+f.maxExtra+f.limit == 0 {
			if target, verdict = "", ""; f.bare == 0 {
				beside = "\t\t"
			}
		} else if !met {
			verdict = "MISSED"
			t.Errorf("%s misses its target", f.name)
		}
		fmt.Fprintf(table, "%s\t%.2f %s\t%s\t%s\t%s\n", f.name, f.slipway, f.unit, beside, target, verdict)
	}
	fmt.Fprintln(table)
	stack.Must(t, table.Flush())
}
