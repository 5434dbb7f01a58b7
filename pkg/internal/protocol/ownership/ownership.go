// Package ownership is what the front and the provider agree on for the admission webhooks that record and enforce who
// owns an object. The provider registers them in kcp. The front serves them, and relays DevelopersPath to the provider.
package ownership

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/state"
)

// The paths of the webhooks, each of which follows PathPrefix and the URLToken.
const (
	PathPrefix = "/slipway/admission/"

	// CreatorPath is for the webhook that records an object's creator.
	CreatorPath = "/creator"
	// WrongCreatorPath is for the webhook that kcp calls only for a request that has to be refused.
	WrongCreatorPath = "/wrong-creator"
	// DevelopersPath is for the webhook that confines developers.
	DevelopersPath = "/developers"
)

// maxReviewSize holds two objects of the largest size that kcp accepts.
const maxReviewSize = 7 << 20

// URLToken returns the part of the webhooks' URLs that keeps strangers from calling them. It is the same on all hosts
// of an installation. kcp's errors can leak the URL, so a webhook must have no side effects, and reveal little.
func URLToken(host *state.Host) string {
	mac := hmac.New(sha256.New, []byte(host.CA.Key))
	mac.Write([]byte(PathPrefix))
	return hex.EncodeToString(mac.Sum(nil))
}

// Webhook decides on one request. It returns an error to refuse it, which becomes a 403 unless it is a StatusError.
// Otherwise, it returns the annotations that the object is to have, or nil to leave them as they are.
type Webhook func(context.Context, *admissionv1.AdmissionRequest) (annotations map[string]string, _ error)

func (decide Webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewSize)).Decode(&review)
	if err != nil || review.Request == nil {
		http.Error(w, "this is not an AdmissionReview", http.StatusBadRequest)
		return
	}
	annotations, err := decide(r.Context(), review.Request)
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: err == nil}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		response.Result = &status.ErrStatus
	} else if err != nil {
		response.Result = &metav1.Status{
			Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: err.Error(),
		}
	} else if annotations != nil {
		patch := []map[string]any{{"op": "add", "path": "/metadata/annotations", "value": annotations}}
		response.Patch, _ = json.Marshal(patch) //nolint:errchkjson // it holds only strings
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	review.Request, review.Response = nil, response
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) //nolint:errchkjson // kcp may have given up
}
