package metawatch

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"slipway.dev/slipway/pkg/internal/bubble"
)

// lateKind is not found until it is served, and then answers with list and err.
type lateKind struct {
	metadata.ResourceInterface
	served time.Time
	list   *metav1.PartialObjectMetadataList
	err    error
}

func (k lateKind) List(context.Context, metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	if time.Now().Before(k.served) {
		return nil, apierrors.NewNotFound(schema.GroupResource{}, "")
	}
	return k.list, k.err
}

func TestAKindThatIsNotServedYetIsNoError(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		kind := lateKind{served: time.Now().Add(time.Hour), list: &metav1.PartialObjectMetadataList{}}
		list, err := listOnceServed(t.Context(), kind, metav1.ListOptions{})
		require.NoError(t, err)
		require.Same(t, kind.list, list)
		require.LessOrEqual(t, time.Since(kind.served), 30*time.Second)

		kind = lateKind{err: apierrors.NewServiceUnavailable("down")}
		_, err = listOnceServed(t.Context(), kind, metav1.ListOptions{})
		require.ErrorContains(t, err, "down")
	})
}
