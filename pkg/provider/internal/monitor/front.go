package monitor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/state"
)

// front is the way to the front's own metrics.
type front struct{ dir state.Dir }

// ask returns nothing, and no error, for a front of a release without metrics.
func (f front) ask(ctx context.Context) (families []*dto.MetricFamily, err error) {
	if !f.dir.IsRunning(state.RoleFront) {
		return nil, errors.New("no front runs on the state folder: start slipway front")
	}
	format := expfmt.NewFormat(expfmt.TypeProtoDelim)
	metrics, err := hoststatus.FrontMetrics(ctx, f.dir, string(format))
	if err != nil {
		return nil, err
	}
	for decoder := expfmt.NewDecoder(bytes.NewReader(metrics), format); ; {
		family := &dto.MetricFamily{}
		if err := decoder.Decode(family); errors.Is(err, io.EOF) {
			return families, nil
		} else if err != nil {
			return nil, fmt.Errorf("read the front's metrics: %w", err)
		}
		families = append(families, family)
	}
}

// Gather returns the front's metrics, and whether it is there.
func (f front) Gather() ([]*dto.MetricFamily, error) {
	families, problem := f.ask(context.Background())
	own := prometheus.NewRegistry()
	own.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "slipway_front_up", Help: "1 if the front runs and answers."}, func() float64 { return oneUnless(problem) }))
	up, err := own.Gather()
	return append(families, up...), err
}

// gather asks the front and the keepers at once, so that their delays do not add up. Their names differ.
func (m *Monitor) gather() ([]*dto.MetricFamily, error) {
	var (
		fronts   []*dto.MetricFamily
		frontErr error
		asked    = make(chan struct{})
	)
	go func() {
		defer close(asked)
		fronts, frontErr = m.front.Gather()
	}()
	families, err := m.registry.Gather()
	<-asked
	return append(families, fronts...), errors.Join(err, frontErr)
}
