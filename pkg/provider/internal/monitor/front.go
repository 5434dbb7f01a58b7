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
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/state"
)

// readFrontMetrics returns no metrics, and no error, for a front that does not serve its socket yet.
func readFrontMetrics(ctx context.Context, dir state.Dir) (families []*dto.MetricFamily, err error) {
	if !dir.IsRunning(state.RoleFront) {
		return nil, errors.New("no front runs on the state folder: start slipway front")
	}
	format := expfmt.NewFormat(expfmt.TypeProtoDelim)
	metrics, err := hoststatus.FrontMetrics(ctx, dir, string(format))
	if err != nil {
		return nil, err
	}
	for decoder := expfmt.NewDecoder(bytes.NewReader(metrics), format); ; {
		family := &dto.MetricFamily{}
		err := decoder.Decode(family)
		if errors.Is(err, io.EOF) {
			return families, nil
		}
		if err != nil {
			return nil, fmt.Errorf("read the front's metrics: %w", err)
		}
		families = append(families, family)
	}
}

// gatherFront returns the front's metrics, with slipway_front_up.
func gatherFront(dir state.Dir) ([]*dto.MetricFamily, error) {
	families, err := readFrontMetrics(context.Background(), dir)
	up := prometheus.NewGauge(prometheus.GaugeOpts{Name: "slipway_front_up", Help: "1 if the front runs and answers."})
	up.Set(upValue(err))
	registry := prometheus.NewRegistry()
	registry.MustRegister(up)
	upFamily, err := registry.Gather()
	return append(families, upFamily...), err
}

// gather asks the front and the keepers at the same time, so that their delays do not add up. Their metrics have
// different names, so the two lists need no merging.
func (m *Monitor) gather() ([]*dto.MetricFamily, error) {
	var (
		group     errgroup.Group
		fromFront []*dto.MetricFamily
	)
	group.Go(func() (err error) {
		fromFront, err = gatherFront(m.dir)
		return err
	})
	families, err := m.registry.Gather()
	err = errors.Join(err, group.Wait())
	return append(families, fromFront...), err
}
