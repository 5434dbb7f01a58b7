package keeper

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

// vouchedServer serves the virtual apiserver's requests. Their sockets come over the keeper's own,
// which only this user can open, so what they say of the caller is believed.
func (k *keeper) vouchedServer() *http.Server {
	return &http.Server{ErrorLog: relay.DiscardLog, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:gosec // the front keeps the time
		who, err := keeperlink.DecodeCaller(r.Header.Get(relay.CallerHeader))
		if err != nil || who.User == "" {
			apistatus.Write(w, apierrors.NewInternalError(errors.New("the front named no caller")))
			return
		}
		if !who.IsProvider {
			counted := httpmetrics.Observe(w, r, &k.tally.virtual)
			defer counted.Done()
			w = counted
		}
		k.handle(w, r, who)
	})}
}
