// Package logging gives a process one log, in one format, whichever library a line comes from.
package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/sirupsen/logrus"
	"k8s.io/klog/v2"
)

// Format is how lines are written. The zero value is Text. It is a flag's value too.
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
)

// Type implements pflag.Value.
func (f *Format) Type() string { return "format" }

func (f *Format) String() string { return string(*f) }

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if *f = Format(value); *f != Text && *f != JSON {
		return fmt.Errorf("%q is not a log format: give text or json", value)
	}
	return nil
}

// To sends the lines of slog, of Kubernetes's libraries and of kine to w. about, unless it is nil, is asked
// for each line what that is about, and must not log.
func To(w io.Writer, format Format, about func() slog.Attr) {
	var handler slog.Handler = slog.NewTextHandler(w, nil)
	if format == JSON {
		handler = slog.NewJSONHandler(w, nil)
	}
	if about != nil {
		handler = naming{handler, about}
	}
	slog.SetDefault(slog.New(handler))
	klog.SetSlogLogger(slog.Default())
	logrus.SetOutput(io.Discard)
	hooks := logrus.LevelHooks{}
	hooks.Add(fromKine{})
	logrus.StandardLogger().ReplaceHooks(hooks)
}

// naming is Logger.With, for an attribute that changes: a spare gets its workspace while it runs.
type naming struct {
	slog.Handler
	about func() slog.Attr
}

func (n naming) Handle(ctx context.Context, record slog.Record) error {
	return n.Handler.WithAttrs([]slog.Attr{n.about()}).Handle(ctx, record)
}

func (n naming) WithAttrs(attrs []slog.Attr) slog.Handler {
	return naming{n.Handler.WithAttrs(attrs), n.about}
}

func (n naming) WithGroup(name string) slog.Handler {
	return naming{n.Handler.WithGroup(name), n.about}
}

type fromKine struct{}

func (fromKine) Levels() []logrus.Level { return logrus.AllLevels[:logrus.WarnLevel+1] }

func (fromKine) Fire(entry *logrus.Entry) error {
	level, attrs := slog.LevelError, []slog.Attr{slog.String("from", "kine")}
	if entry.Level == logrus.WarnLevel {
		level = slog.LevelWarn
	}
	for key, value := range entry.Data {
		attrs = append(attrs, slog.Any(key, value))
	}
	slog.LogAttrs(context.Background(), level, entry.Message, attrs...)
	return nil
}
