// Package admission serves the admission webhooks that kcp calls for Slipway's kinds. config/kcp/creator-*.yaml say for
// which requests, and what happens if the front does not answer.
package admission

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/protocol/ownership"
)

// Wrap returns a handler that serves the paths of package ownership, and passes all other requests to next. urlToken
// returns the result of ownership.URLToken.
func Wrap(next, provider http.Handler, urlToken func() (string, error)) http.Handler {
	isToken := func(given string) bool {
		want, err := urlToken()
		return err == nil && subtle.ConstantTimeCompare([]byte(given), []byte(want)) == 1
	}
	webhooks := map[string]http.Handler{
		ownership.CreatorPath:      ownership.Webhook(recordCreator),
		ownership.WrongCreatorPath: ownership.Webhook(refuseWrongCreator),
		ownership.DevelopersPath:   provider,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rest, hasPrefix := strings.CutPrefix(r.URL.Path, ownership.PathPrefix)
		given, name, _ := strings.Cut(rest, "/")
		if webhook := webhooks["/"+name]; hasPrefix && webhook != nil && isToken(given) {
			throttle.LoggedIn(r)
			webhook.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// recordCreator sets CreatedByAnnotation on a new object, and undoes any later change of it.
func recordCreator(_ context.Context, req *admissionv1.AdmissionRequest) (map[string]string, error) {
	var object, old metav1.PartialObjectMetadata
	if err := json.Unmarshal(req.Object.Raw, &object); err != nil {
		return nil, err
	}
	creator, hasCreator := req.UserInfo.Username, true
	if req.Operation != admissionv1.Create {
		if err := json.Unmarshal(req.OldObject.Raw, &old); err != nil {
			return nil, err
		}
		creator, hasCreator = old.Annotations[v1alpha1.CreatedByAnnotation]
	}
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, v1alpha1.CreatedByAnnotation, creator)
	if !hasCreator {
		delete(object.Annotations, v1alpha1.CreatedByAnnotation)
	}
	return object.Annotations, nil
}

// refuseWrongCreator only words the refusal. kcp has already found that the request's CreatedByAnnotation is wrong.
func refuseWrongCreator(context.Context, *admissionv1.AdmissionRequest) (map[string]string, error) {
	return nil, fmt.Errorf("the annotation %s could not be corrected: "+
		"leave it out of a new object, and unchanged in any other", v1alpha1.CreatedByAnnotation)
}
