package driver

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func script(text string) Exec {
	return Exec{Command: []string{"sh", "-c", text, "driver"}}
}

func TestAProgramGetsItsVerbItsRequestAndTheUserData(t *testing.T) {
	m, err := script(`[ "$1 $2" = 'create {"owner":"o","class":"c","name":"$(n)"}' ] && echo "{\"id\":\"$(cat)\"}"`).
		Create(t.Context(), Request{Owner: "o", Class: "c", Name: "$(n)"}, "data")
	require.NoError(t, err)
	require.Equal(t, "data", m.ID)
}

func TestOnlyAWholeAnswerCounts(t *testing.T) {
	for _, answer := range []string{
		"", "{}", "null", "[]", `{"machines":[{"id":"a"}]}`, `{"machines":[]} more`,
		`{"id":"a b"}`, `{"id":"a","addresses":{"internal":["b"]}}`,
	} {
		_, createErr := script("echo '"+answer+"'").Create(t.Context(), Request{}, "")
		_, listErr := script("echo '"+answer+"'").List(t.Context(), Request{})
		require.Error(t, createErr, answer)
		require.Error(t, listErr, answer)
	}
	_, err := script(`echo '{"machines":[]}'; exit 1`).List(t.Context(), Request{})
	require.ErrorContains(t, err, "it gave no reason")
}
