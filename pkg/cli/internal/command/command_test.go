package command

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func TestExecute(t *testing.T) {
	for name, c := range map[string]struct {
		err        error
		wantCode   int
		wantStderr string
	}{
		"success":            {},
		"an error":           {errors.Join(errors.New("a"), errors.New("b")), 1, "error: a; b\n"},
		"a silent exit code": {ExitError{Code: 3}, 3, ""},
		"a code and a cause": {ExitError{Code: 127, Err: errors.New("a")}, 127, "error: a\n"},
	} {
		t.Run(name, func(t *testing.T) {
			var stderr strings.Builder
			root := &cobra.Command{RunE: func(*cobra.Command, []string) error { return c.err }}
			root.SetArgs([]string{})
			root.SetErr(&stderr)
			require.Equal(t, c.wantCode, Execute(root))
			require.Equal(t, c.wantStderr, stderr.String())
		})
	}
}
