package userclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

var (
	// ErrDeleted means that an object was deleted during a wait for it.
	ErrDeleted = errors.New("it was deleted meanwhile")

	errNoAnswer = errors.New("the provider has not answered: ask the operator whether it is running")
)

// waitFor watches obj until done returns true or an error, and returns the last state that it saw. It fails with
// ErrDeleted as soon as obj is terminating, gone, or replaced by another object of the same name.
func (c kindClient[T]) waitFor(ctx context.Context, obj metav1.Object, done func(*T) (bool, error)) (*T, error) {
	return c.WaitFor(ctx, obj.GetName(), func(latest *T) (bool, error) {
		if latest == nil {
			return false, ErrDeleted
		}
		if m := kube.MetaOf(latest); m.GetUID() != obj.GetUID() || m.GetDeletionTimestamp() != nil {
			return false, ErrDeleted
		}
		return done(latest)
	})
}

// waitUntilGone waits until obj is gone, or has been replaced by another object of the same name. It returns the last
// state that it saw.
func (c kindClient[T]) waitUntilGone(ctx context.Context, obj metav1.Object) (*T, error) {
	return c.WaitFor(ctx, obj.GetName(), func(latest *T) (bool, error) {
		return latest == nil || kube.MetaOf(latest).GetUID() != obj.GetUID(), nil
	})
}

// getOrWait waits until done accepts an object that the provider creates soon after a workspace is bound. It tries a
// Get first, because a wait needs the rights to list and to watch, and would keep retrying without them.
func (c kindClient[T]) getOrWait(ctx context.Context, name string, done func(*T) (bool, error)) (*T, error) {
	obj, err := c.Get(ctx, name)
	switch {
	case kube.IsObjectNotFound(err, name):
	case apierrors.IsNotFound(err), apierrors.IsUnauthorized(err):
		return nil, cmp.Or(c.workspace.CheckBound(ctx, ""), err)
	case err != nil:
		return nil, err
	}
	if finished, err := done(obj); finished || err != nil {
		return obj, err
	}
	return c.WaitFor(ctx, name, done)
}

func timedOut(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// readyCondition returns the Ready condition, or nil.
func readyCondition(conditions []metav1.Condition) *metav1.Condition {
	return meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
}

// currentCondition returns a Cluster's condition, or nil if it is missing or its observedGeneration is out of date.
func currentCondition(cluster *v1alpha1.Cluster, conditionType string) *metav1.Condition {
	condition := meta.FindStatusCondition(cluster.Status.Conditions, conditionType)
	if condition == nil || condition.ObservedGeneration != cluster.Generation {
		return nil
	}
	return condition
}

func isTrue(condition *metav1.Condition) bool {
	return condition != nil && condition.Status == metav1.ConditionTrue
}

func hasReason(condition *metav1.Condition, reasons ...string) bool {
	return condition != nil && slices.Contains(reasons, condition.Reason)
}

func isOverLimit(condition *metav1.Condition) bool {
	return hasReason(condition, v1alpha1.ReasonPolicyLimit, v1alpha1.ReasonLimitReached)
}

// progress prints the steps of a wait. It keeps the last message, which explains a timeout.
type progress struct {
	out         io.Writer
	startTime   time.Time
	lastMessage string
}

func (w *Workspace) newProgress(out io.Writer) *progress {
	return &progress{out, w.startTime, errNoAnswer.Error()}
}

// report prints a line if the message has changed. A change of the prefix alone prints nothing.
func (p *progress) report(prefix, message string) {
	if message != p.lastMessage {
		p.lastMessage = message
		fmt.Fprintf(p.out, "%5.1fs  %s%s\n", time.Since(p.startTime).Seconds(), prefix, message)
	}
}

// explainTimeout replaces a timeout with the last message, and returns any other error unchanged.
func (p *progress) explainTimeout(err error) error {
	if timedOut(err) {
		return errors.New(p.lastMessage)
	}
	return err
}

func (p *progress) elapsed() time.Duration { return time.Since(p.startTime).Round(time.Second) }
