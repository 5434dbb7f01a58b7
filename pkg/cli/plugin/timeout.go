package plugin

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
)

// patience is the --timeout flag.
type patience time.Duration

func timeoutFlag(cmd *cobra.Command) *patience {
	p := patience(5 * time.Minute)
	cmd.Flags().Var(&p, "timeout", "how long to wait; 0 is without end")
	return &p
}

func (p *patience) String() string { return time.Duration(*p).String() }

func (p *patience) Type() string { return "duration" }

func (p *patience) Set(text string) error {
	d, err := time.ParseDuration(text)
	if d < 0 {
		return errors.New("it cannot be negative")
	}
	*p = patience(d)
	return err
}

func (p *patience) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if *p == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(*p))
}
