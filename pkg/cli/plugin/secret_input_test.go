package plugin

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSecretInput(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("dir/skipped", 0o700))
	for name, content := range map[string]string{"dir/a": "1", "dir/b": "2", "x=y": "3", "env": "A=4\n"} {
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}

	for name, c := range map[string]struct {
		args, files, envFiles, stdin string
		want                         map[string]string
		wantErr                      string
	}{
		"pairs":              {args: "a=1 b= c=@env", want: map[string]string{"a": "1", "b": "", "c": "@env"}},
		"a value from stdin": {args: "a=-", stdin: "1\n", want: map[string]string{"a": "1\n"}},
		"JSON from stdin":    {args: "-", stdin: `{"a":"1","b":[2]}`, want: map[string]string{"a": "1", "b": "[2]"}},
		"env from stdin":     {args: "-", stdin: "A=1", want: map[string]string{"A": "1"}},
		"a file":             {files: "dir/a k=dir/b", want: map[string]string{"a": "1", "k": "2"}},
		"a folder":           {files: "dir", want: map[string]string{"a": "1", "b": "2"}},
		"an env file":        {envFiles: "env", want: map[string]string{"A": "4"}},

		"nothing":                     {wantErr: "there are no values"},
		"no equals sign":              {args: "a=1 hunter2", wantErr: "argument 3 is not KEY=VALUE"},
		"a duplicate":                 {args: "A=1", envFiles: "env", wantErr: "both argument 2 and line 1 of env"},
		"a duplicate in JSON":         {args: "-", stdin: "{\"a\":1,\n\"a\":2}", wantErr: "and line 2 of standard"},
		"a null":                      {args: "-", stdin: `{"a":null}`, wantErr: "has a null"},
		"empty stdin":                 {args: "a=-", wantErr: "standard input is empty"},
		"stdin twice":                 {args: "a=- b=-", stdin: "1", wantErr: "named twice"},
		"stdin without a key":         {files: "-", stdin: "1", wantErr: "has no name"},
		"a value in place of a file":  {files: "k=hunter2", wantErr: "names no file that exists"},
		"an equals sign in file name": {files: "x=y", wantErr: "x=y has a key that a Secret cannot hold"},
	} {
		t.Run(name, func(t *testing.T) {
			in := newSecretInput(strings.NewReader(c.stdin), io.Discard)
			err := in.addAll(strings.Fields(c.args), strings.Fields(c.files), strings.Fields(c.envFiles))
			if c.wantErr != "" {
				require.ErrorContains(t, err, c.wantErr)
				require.NotContains(t, err.Error(), "hunter2")
				return
			}
			require.NoError(t, err)
			got := map[string]string{}
			for key, value := range in.values {
				got[key] = string(value)
			}
			require.Equal(t, c.want, got)
		})
	}
}
