// Package logging gives a process one log, in one format, whichever library a line comes from.
package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/sirupsen/logrus"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

// Format is how log lines are written. The zero value means Text. It implements pflag.Value.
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

// Setup sends the output of slog, klog and kine to w. If attr is not nil, it is called for each line, and its result is
// added to that line. attr must not log.
func Setup(w io.Writer, format Format, attr func() slog.Attr) {
	var handler slog.Handler = slog.NewTextHandler(w, nil)
	if format == JSON {
		handler = slog.NewJSONHandler(w, nil)
	}
	if attr != nil {
		handler = dynamicAttrHandler{handler, attr}
	}
	slog.SetDefault(slog.New(handler))
	klog.SetSlogLogger(slog.Default())
	utilruntime.ErrorHandlers = []utilruntime.ErrorHandler{handleUnlessCanceled}
	logrus.SetOutput(io.Discard)
	hooks := logrus.LevelHooks{}
	hooks.Add(kineHook{})
	logrus.StandardLogger().ReplaceHooks(hooks)
}

var defaultErrorHandlers = utilruntime.ErrorHandlers

// handleUnlessCanceled drops the errors of client-go's informers that have been told to stop. Each would otherwise log
// the request that the stop has interrupted.
func handleUnlessCanceled(ctx context.Context, err error, message string, keysAndValues ...any) {
	if ctx.Err() != nil {
		return
	}
	for _, handle := range defaultErrorHandlers {
		handle(ctx, err, message, keysAndValues...)
	}
}

// dynamicAttrHandler is like Logger.With for an attribute that changes. A spare, for example, gets its workspace while
// it runs.
type dynamicAttrHandler struct {
	slog.Handler
	attr func() slog.Attr
}

func (h dynamicAttrHandler) Handle(ctx context.Context, record slog.Record) error {
	return h.Handler.WithAttrs([]slog.Attr{h.attr()}).Handle(ctx, record)
}

func (h dynamicAttrHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return dynamicAttrHandler{h.Handler.WithAttrs(attrs), h.attr}
}

func (h dynamicAttrHandler) WithGroup(name string) slog.Handler {
	return dynamicAttrHandler{h.Handler.WithGroup(name), h.attr}
}

// kineHook forwards kine's warnings and errors from logrus to slog.
type kineHook struct{}

func (kineHook) Levels() []logrus.Level { return logrus.AllLevels[:logrus.WarnLevel+1] }

func (kineHook) Fire(entry *logrus.Entry) error {
	level := slog.LevelError
	if entry.Level == logrus.WarnLevel {
		level = slog.LevelWarn
	}
	attrs := []slog.Attr{slog.String("from", "kine")}
	for key, value := range entry.Data {
		attrs = append(attrs, slog.Any(key, value))
	}
	slog.LogAttrs(context.Background(), level, entry.Message, attrs...)
	return nil
}
