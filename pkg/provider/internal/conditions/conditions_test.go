package conditions

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
)

func TestAConditionsMessageIsAlwaysValid(t *testing.T) {
	for _, message := range []string{strings.Repeat("a", 40_000), strings.Repeat("𝔸", 40_000),
		"a log with \xff in it"} {
		var conditions []metav1.Condition
		Set(&conditions, &metav1.ObjectMeta{}, "Ready", State{"Failed", message})
		require.Zero(t, len(validation.ValidateConditions(conditions, nil)))
		require.True(
			t,
			utf8.ValidString(conditions[0].Message),
			"kcp would store another text, and each pass would write",
		)
		require.Equal(t, message[:8], conditions[0].Message[:8])
	}
}
