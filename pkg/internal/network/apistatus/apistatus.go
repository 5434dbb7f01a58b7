// Package apistatus writes and reads HTTP errors in the form that Kubernetes clients understand.
package apistatus

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Write sends err as a Status object.
func Write(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) //nolint:errchkjson // it fails only when the client has gone
}

// maxStatusSize is far above the size of any Status.
const maxStatusSize = 64 << 10

// FromResponse returns the error in a response. If the body is no Status, the message is the HTTP status line.
func FromResponse(resp *http.Response) *apierrors.StatusError {
	status := metav1.Status{Code: int32(resp.StatusCode), Message: resp.Status} //nolint:gosec // three digits
	_ = json.NewDecoder(io.LimitReader(resp.Body, maxStatusSize)).Decode(&status)
	return &apierrors.StatusError{ErrStatus: status}
}

// New returns an error with a code, a reason and a message, and no details.
func New(code int32, reason metav1.StatusReason, message string) *apierrors.StatusError {
	return &apierrors.StatusError{
		ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message},
	}
}
