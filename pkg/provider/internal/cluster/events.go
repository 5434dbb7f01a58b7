package cluster

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// announce writes an Event for each reason that is new in an object's conditions.
func (p *pass) announce(ctx context.Context, about metav1.OwnerReference, before, after []metav1.Condition) {
	told := map[string]bool{}
	for _, condition := range after {
		if old := meta.FindStatusCondition(before, condition.Type); (old == nil || old.Reason != condition.Reason) && !told[condition.Message] {
			told[condition.Message] = true
			objects.Event(ctx, p.workspace, about, condition)
		}
	}
}
