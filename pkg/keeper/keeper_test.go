package keeper

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// fakeAPI stands for a slot's apiserver, and hands each request to the test.
type fakeAPI struct {
	*httptest.Server
	requests   chan *http.Request
	supervised atomic.Bool
}

func newFakeAPI(t *testing.T) *fakeAPI {
	api := &fakeAPI{requests: make(chan *http.Request, 1)}
	api.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		api.requests <- r
		if r.URL.Path == "/stream" {
			<-r.Context().Done()
		}
	}))
	api.Server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	api.StartTLS()
	t.Cleanup(api.Close)
	return api
}

func (f *fakeAPI) DialAPI(ctx context.Context, network, _ string) (net.Conn, error) {
	return (&net.Dialer{}).DialContext(ctx, network, f.Listener.Addr().String())
}

func (f *fakeAPI) DialSupervisor(ctx context.Context, network, address string) (net.Conn, error) {
	f.supervised.Store(true)
	return f.DialAPI(ctx, network, address)
}

func (f *fakeAPI) TLS(vouch bool) *tls.Config {
	config := &tls.Config{InsecureSkipVerify: true}
	if vouch {
		config.Certificates = f.Server.TLS.Certificates
	}
	return config
}

func certificate(serial string) *x509.Certificate { return &x509.Certificate{Raw: []byte(serial)} }

func listed(serial string, expires time.Time) state.Credential {
	return state.Credential{Fingerprint: pki.FingerprintOf(certificate(serial)), User: "user-" + serial, Groups: []string{"a", "b"}, Expires: expires}
}

func call(k *keeper, path, serial string, header http.Header) int {
	r := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "https://cluster"+path, nil)
	if header != nil {
		r.Header = header
	}
	if serial != "" {
		r.TLS.PeerCertificates = []*x509.Certificate{certificate(serial)}
	}
	w := httptest.NewRecorder()
	k.handleDirect(w, r)
	return w.Code
}

func serving(t *testing.T) (*keeper, *fakeAPI) {
	k, api := newKeeper(state.Dir(t.TempDir()), state.NewID()), newFakeAPI(t)
	k.credentials.replace([]state.Credential{listed("good", time.Now().Add(time.Hour)), listed("old", time.Now())})
	to := newUpstream(api)
	t.Cleanup(to.close)
	k.route.Set(route{upstream: to})
	return k, api
}

func TestOnlyTheKeeperSaysWhoAsks(t *testing.T) {
	k, api := serving(t)
	forged := func() http.Header {
		return http.Header{
			"X-Remote-User": {"root"}, "X-Remote-Group": {"system:masters"}, "X-Remote-Uid": {"0"}, "X-Remote-Extra-A": {"b"},
			"X-Forwarded-For": {"10.0.0.1"}, "X-Real-Ip": {"10.0.0.1"}, "Connection": {"X-Remote-User"}, "Authorization": {"Bearer t"},
		}
	}
	require.Equal(t, http.StatusOK, call(k, "/a%2Fb?x=1;y=2", "good", forged()))
	got := <-api.requests
	require.Equal(t, "/a%2Fb?x=1;y=2", got.RequestURI)
	require.Equal(t, http.Header{"X-Remote-User": {"user-good"}, "X-Remote-Group": {"a", "b"}, "X-Forwarded-For": {"192.0.2.1"}}, got.Header)
	require.NotEmpty(t, got.TLS.PeerCertificates)

	require.Equal(t, http.StatusOK, call(k, "/", "", forged()))
	got = <-api.requests
	require.Equal(t, http.Header{"Authorization": {"Bearer t"}, "X-Forwarded-For": {"192.0.2.1"}}, got.Header)
	require.Empty(t, got.TLS.PeerCertificates)

	for _, serial := range []string{"old", "unknown"} {
		require.Equal(t, http.StatusUnauthorized, call(k, "/", serial, forged()))
	}
	require.Empty(t, api.requests)
}

func TestRevokingEndsARequestInFlight(t *testing.T) {
	k, api := serving(t)
	ended := make(chan int)
	go func() { ended <- call(k, "/stream", "good", nil) }()
	inFlight := <-api.requests
	good := k.credentials.find(certificate("good"))
	k.credentials.replace([]state.Credential{good.Credential})
	require.NoError(t, good.valid.Err())
	k.credentials.replace(nil)
	<-ended
	<-inFlight.Context().Done()
	require.Equal(t, http.StatusUnauthorized, call(k, "/", "good", nil))
}

func TestARequestWaitsForASlotButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, to := newKeeper(state.Dir(t.TempDir()), state.NewID()), &upstream{retiring: t.Context()}
		began := time.Now()
		_, refusal := k.awaitUpstream(t.Context(), nil)
		require.ErrorContains(t, refusal, "still starting")
		require.Equal(t, holdTimeout, time.Since(began))

		time.AfterFunc(time.Second, func() { k.route.Set(route{upstream: to}) })
		got, refusal := k.awaitUpstream(t.Context(), nil)
		require.Nil(t, refusal)
		require.Same(t, to, got)

		k.route.Set(route{refusal: "it is lost"})
		_, refusal = k.awaitUpstream(t.Context(), nil)
		require.EqualError(t, refusal, "it is lost")
	})
}

func TestATenantLearnsWhyButNoPath(t *testing.T) {
	full := hostError{"start k3s", &os.PathError{Op: "write", Path: "/var/lib/secret", Err: syscall.ENOSPC}}
	now, message := describe(full)
	require.Equal(t, keeperlink.Failed, now)
	require.Equal(t, "the host could not start k3s (no space left on device): ask its operator to read the keeper's log", message)

	now, _ = describe(hostError{"open", fmt.Errorf("x: %w", datastore.ErrMissing)})
	require.Equal(t, keeperlink.DataMissing, now)
	_, message = describe(errors.New("k3s ended: bad flag"))
	require.Equal(t, "k3s ended: bad flag", message)
}
