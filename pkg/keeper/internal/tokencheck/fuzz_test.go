package tokencheck

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/relay"
)

func FuzzOnlyASignedTokenThatHasNotExpiredCounts(f *testing.F) {
	const header = `{"alg":"ES256"}`
	for _, claims := range []string{
		`{"sub":"system:serviceaccount:a:b"}`, `{"exp":1}`, `{"iss":"https://issuer.invalid","aud":"slipway"}`,
		`{"sub":"x` + strings.Repeat("é", maxSubject) + `"}`, "null", "[]",
	} {
		f.Add(header, []byte(claims), []byte("signature"))
	}
	f.Add(`{"alg":"none"}`, []byte("{}"), []byte{})
	f.Add(`{"alg":"HS256"}`, []byte("{}"), []byte("signature"))
	f.Add(header, []byte("{}"), make([]byte, 64))
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(f, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(f, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	require.NoError(f, err)
	checker := &Checker{Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("there is no network")
	}}
	oidc := &v1alpha1.OIDC{IssuerURL: "https://issuer.invalid", ClientID: "slipway"}

	f.Fuzz(func(t *testing.T, header string, payload, signature []byte) {
		encode := base64.RawURLEncoding.EncodeToString
		unsigned := encode([]byte(header)) + "." + encode(payload) + "." + encode(signature)
		require.Error(t, checker.Check(t.Context(), unsigned, string(keyPEM), oidc))

		object, err := signer.Sign(payload)
		require.NoError(t, err)
		signed, err := object.CompactSerialize()
		require.NoError(t, err)
		var claims jwt.Claims
		readable := json.Unmarshal(payload, &claims) == nil
		err = checker.Check(t.Context(), signed, string(keyPEM), nil)
		switch {
		case !readable || (claims.Expiry != nil && claims.Expiry.Time().Before(time.Now().Add(-time.Hour))):
			require.ErrorIs(t, err, ErrInvalid)
		case claims.Expiry == nil && claims.NotBefore == nil && claims.IssuedAt == nil:
			require.NoError(t, err)
		}
		for _, token := range []string{unsigned, signed} {
			subject := Subject(token)
			require.True(t, len(subject) <= maxSubject && utf8.ValidString(subject), subject)
		}
	})
}

func FuzzNoTokenIsLeftWhereOneIsLookedFor(f *testing.F) {
	f.Add("Bearer token", "", "")
	f.Add("bEARER  token ", "v5.channel.k8s.io", "")
	f.Add("Basic x", "a,\tbase64url.bearer.authorization.k8s.io.dG9rZW4", "base64url.bearer.authorization.k8s.io.!")
	f.Fuzz(func(t *testing.T, authorization, protocols, more string) {
		const offered = "v4.channel.k8s.io"
		r := &http.Request{Header: http.Header{
			"Authorization": {authorization}, "Sec-Websocket-Protocol": {protocols, more, offered},
		}}
		if token, bearer := strings.CutPrefix(authorization, "Bearer "); bearer {
			require.Equal(t, strings.TrimSpace(token), relay.Token(r))
		}
		relay.DropTokens(r.Header)
		require.Empty(t, relay.Token(r))
		require.Contains(t, strings.Split(r.Header.Get("Sec-Websocket-Protocol"), ","), offered)
	})
}
