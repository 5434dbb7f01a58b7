// Package httpmetrics tells how a server has answered its requests, in few enough classes to count by.
package httpmetrics

import (
	"bufio"
	"net"
	"net/http"
	"time"
)

// Class is a kind of answer. A tenant's webhook can pick any status code, so none is counted by itself.
type Class int

// The classes.
const (
	// OK is any code below 400.
	OK Class = iota
	Refused
	Throttled
	Failed
	// Canceled is for a request that was given up before its answer, whatever was then written.
	Canceled
)

// Labels holds the name of each Class.
var Labels = [...]string{OK: "ok", Refused: "4xx", Throttled: "429", Failed: "5xx", Canceled: "canceled"}

// Counter hears of each request once, when its answer begins. So a watch counts as it opens.
type Counter interface {
	Count(class Class, waited time.Duration)
}

// Writer stands in for a request's ResponseWriter.
type Writer struct {
	http.ResponseWriter
	request *http.Request
	began   time.Time
	// counter is nil once it has heard.
	counter Counter
}

// Observe returns the Writer to answer r with. The handler calls its Done as it returns.
func Observe(w http.ResponseWriter, r *http.Request, counter Counter) *Writer {
	return &Writer{w, r, time.Now(), counter}
}

// Instrument observes every request of a handler.
func Instrument(next http.Handler, counter Counter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		counted := Observe(w, r, counter)
		defer counted.Done()
		next.ServeHTTP(counted, r)
	})
}

func (w *Writer) count(code int) {
	if w.counter == nil {
		return
	}
	class := Failed
	switch {
	case code < http.StatusBadRequest:
		class = OK
	case w.request.Context().Err() != nil:
		class = Canceled
	case code == http.StatusTooManyRequests:
		class = Throttled
	case code < http.StatusInternalServerError:
		class = Refused
	}
	w.counter.Count(class, time.Since(w.began))
	w.counter = nil
}

// WriteHeader passes over an interim answer, such as 100 Continue.
func (w *Writer) WriteHeader(code int) {
	if code >= http.StatusOK {
		w.count(code)
	}
	w.ResponseWriter.WriteHeader(code)
}

func (w *Writer) Write(p []byte) (int, error) {
	w.count(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

// Hijack is how a proxy answers an upgrade.
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.count(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

// Unwrap is for http.ResponseController.
func (w *Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// Done counts a request whose handler has written nothing.
func (w *Writer) Done() { w.count(http.StatusOK) }
