// Package conditions sets the conditions in an object's status.
package conditions

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/kube/bounds"
)

// maxMessage is how many characters of a message are kept. Kubernetes allows 32 KiB, and a character takes up to 4
// bytes.
const maxMessage = 8 << 10

// State is a condition's reason and message. The zero value means that nothing new is known.
type State struct{ Reason, Message string }

// New returns a State with a formatted message.
func New(reason, format string, args ...any) State {
	return State{reason, fmt.Sprintf(format, args...)}
}

// Set sets a condition of obj, which is True if its reason is one of trueFor. The zero State changes nothing.
func Set(conditions *[]metav1.Condition, obj metav1.Object, conditionType string, state State, trueFor ...string) {
	if state.Reason == "" {
		return
	}
	status := metav1.ConditionFalse
	if slices.Contains(trueFor, state.Reason) {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: conditionType, Status: status, Reason: state.Reason, ObservedGeneration: obj.GetGeneration(),
		Message: bounds.Truncate(strings.ToValidUTF8(state.Message, "\uFFFD"), maxMessage),
	})
}
