package keeper

import (
	"context"

	"slipway.dev/slipway/pkg/internal/k3s"
)

// process is what the supervisor needs of a k3s.Slot.
type process interface {
	apiServer
	PID() int
	Done() <-chan struct{}
	Err() error
	LastError() string
	Stop()

	AwaitAPI(context.Context) error
	AwaitAPIAgain(context.Context) error
	AwaitStandby(context.Context) error
	AwaitControllers(context.Context) error
	AwaitFirstWork(context.Context) error
	Ping(context.Context) error
	CatchTry(context.Context) (release func())
}

func startK3s(config k3s.Config) (process, error) { return k3s.Start(config) }
