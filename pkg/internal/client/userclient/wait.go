package userclient

import (
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

const noAnswer = "the provider has not answered: ask the operator whether it runs"

// ErrDeleted means that an object went while it was waited for.
var ErrDeleted = errors.New("it was deleted meanwhile")

// current returns nil for a condition that is missing, or about an earlier spec.
func current(c *v1alpha1.Cluster, kind string) *metav1.Condition {
	if condition := meta.FindStatusCondition(c.Status.Conditions, kind); condition != nil && condition.ObservedGeneration == c.Generation {
		return condition
	}
	return nil
}

// steps shows the progress of a wait. It keeps the last message, which is the reason if the wait runs out.
type steps struct {
	out   io.Writer
	began time.Time
	last  string
}

func (w *Workspace) newSteps(out io.Writer) *steps { return &steps{out, w.entered, noAnswer} }

// say writes a line if the message is new.
func (s *steps) say(message string) { s.sayWith("", message) }

// sayWith is say, with a prefix whose change alone is no news.
func (s *steps) sayWith(prefix, message string) {
	if message != s.last {
		s.last = message
		fmt.Fprintf(s.out, "%5.1fs  %s%s\n", time.Since(s.began).Seconds(), prefix, message)
	}
}

func (s *steps) elapsed() time.Duration { return time.Since(s.began).Round(time.Second) }

// deleted reports whether a cluster has gone, or is going, given the object that now has its name.
func deleted(cluster, now *v1alpha1.Cluster) bool {
	return now == nil || now.UID != cluster.UID || now.DeletionTimestamp != nil
}
