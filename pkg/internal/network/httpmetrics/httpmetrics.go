// Package httpmetrics counts a server's responses by class.
package httpmetrics

import (
	"bufio"
	"net"
	"net/http"
	"time"
)

// Class is a group of status codes. A tenant's webhook can return any code, so a label for each would be unbounded.
type Class int

// The classes.
const (
	// OK is any code below 400.
	OK Class = iota
	// ClientError is any 4xx code but 429.
	ClientError
	// Throttled is 429.
	Throttled
	// ServerError is any code from 500.
	ServerError
	// Canceled is an error response to a request that had already been canceled.
	Canceled
)

// Labels holds the metric label of each Class.
var Labels = [...]string{OK: "ok", ClientError: "4xx", Throttled: "429", ServerError: "5xx", Canceled: "canceled"}

// Counter is called once for each request, when its response begins. So a watch is counted when it opens.
type Counter interface {
	Count(class Class, waited time.Duration)
}

// writer is a ResponseWriter that reports its response to a Counter.
type writer struct {
	http.ResponseWriter
	request   *http.Request
	startTime time.Time
	// counter is nil once the response has been counted.
	counter Counter
}

// Serve passes one request to next, and counts its response.
func Serve(w http.ResponseWriter, r *http.Request, next http.Handler, counter Counter) {
	counted := &writer{w, r, time.Now(), counter}
	defer counted.count(http.StatusOK) // the handler may write nothing
	next.ServeHTTP(counted, r)
}

// Instrument counts every response of a handler.
func Instrument(next http.Handler, counter Counter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { Serve(w, r, next, counter) })
}

func (w *writer) count(code int) {
	if w.counter == nil {
		return
	}
	class := ServerError
	switch {
	case code < http.StatusBadRequest:
		class = OK
	case w.request.Context().Err() != nil:
		class = Canceled
	case code == http.StatusTooManyRequests:
		class = Throttled
	case code < http.StatusInternalServerError:
		class = ClientError
	}
	w.counter.Count(class, time.Since(w.startTime))
	w.counter = nil
}

// WriteHeader does not count an informational response, such as 100 Continue.
func (w *writer) WriteHeader(code int) {
	if code >= http.StatusOK {
		w.count(code)
	}
	w.ResponseWriter.WriteHeader(code)
}

func (w *writer) Write(p []byte) (int, error) {
	w.count(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

// Hijack counts as 101, because a proxy hijacks the connection to answer an upgrade.
func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.count(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

// Unwrap is for http.ResponseController.
func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
