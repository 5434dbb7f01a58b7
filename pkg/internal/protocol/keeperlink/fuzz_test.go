package keeperlink

import (
	"encoding/json"
	"net/netip"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
)

func FuzzACallerArrivesAsTheFrontNamedIt(f *testing.F) {
	f.Add("user", "group", "192.0.2.1")
	f.Add(`","own":true,"x":"`, "a\r\nb", "fe80::1%eth0")
	f.Add("", "", "")
	f.Fuzz(func(t *testing.T, user, group, address string) {
		if !utf8.ValidString(user) || !utf8.ValidString(group) || !utf8.ValidString(address) {
			t.Skip("kcp names a caller in JSON")
		}
		sent := Caller{User: user, Groups: []string{group}}
		sent.Address, _ = netip.ParseAddr(address)
		require.True(t, httpguts.ValidHeaderFieldValue(sent.Encode()))
		got, err := DecodeCaller(sent.Encode())
		require.NoError(t, err)
		require.Equal(t, sent, got)
	})
}

func FuzzOnlyAWholeReplyWithNoErrorSucceeds(f *testing.F) {
	for _, seed := range []string{
		`{}`,
		`{"error":"no"}`,
		`{"status":{"state":"Ready","slotPIDs":[1],"ofALaterRelease":1}}`,
		`{"status":{"idleSince":"never"}}`,
		`{"status":`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		if len(sent) > fdpass.MaxMessage {
			t.Skip("no keeper can send it")
		}
		conn, keeper, err := fdpass.Pair()
		require.NoError(t, err)
		defer keeper.Close()
		_, err = keeper.Write(sent)
		require.NoError(t, err)

		var want Reply
		got, err := exchange(t.Context(), conn, Request{Op: OpWatch}, nil)
		if json.Unmarshal(sent, &want) != nil || want.Error != "" {
			require.Error(t, err)
			require.False(t, isGone(err), "it would be sent again, or count as done")
			require.Zero(t, got)
		} else {
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}
