package fdpass

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func FuzzAMessageArrivesWholeOrLeavesNoFileOpen(f *testing.F) {
	for _, seed := range []string{`{"op":"watch"}`, `{"op":`, `{} {}`, "\xff", "1" + strings.Repeat(" ", MaxMessage)} {
		f.Add([]byte(seed), uint8(1))
	}
	f.Add([]byte("null"), uint8(0))
	f.Add([]byte("null"), uint8(maxFiles+1))
	f.Fuzz(func(t *testing.T, sent []byte, count uint8) {
		if len(sent) == 0 || len(sent) > 2*MaxMessage {
			t.Skip("the kernel does not carry it")
		}
		receiver, theirs, err := Pair()
		require.NoError(t, err)
		defer receiver.Close()
		defer theirs.Close()
		r, w, err := os.Pipe()
		require.NoError(t, err)
		defer r.Close()
		fds := make([]int, count%(2*maxFiles))
		for i := range fds {
			fds[i] = int(w.Fd())
		}
		require.NoError(t,
			errors.Join(unix.Sendmsg(int(theirs.Fd()), sent, unix.UnixRights(fds...), nil, 0), w.Close()))

		var got, want any
		files, err := receiver.Receive(&got)
		if json.Unmarshal(sent, &want) != nil || len(sent) > MaxMessage || len(fds) > maxFiles {
			require.Error(t, err)
		} else {
			require.NoError(t, err)
			require.Equal(t, want, got)
			require.Len(t, files, len(fds))
			files.Close()
		}
		require.NoError(t, r.SetReadDeadline(time.Now().Add(time.Minute)))
		_, err = r.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF, "a copy of the file is still open")
	})
}
