package up

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/internal/ports"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

const maxTokenReviewSize = 1 << 20

// tokenWebhook answers kcp's TokenReviews from the token file at a path. kcp reads that file only when it starts, so
// this is how it learns of the users who have been added since.
type tokenWebhook string

func (path tokenWebhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review authenticationv1.TokenReview
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxTokenReviewSize)).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	users, err := readUsers(string(path))
	if err != nil {
		slog.Error("the users who were added since kcp started cannot log in", "error", err)
	}
	answer := authenticationv1.TokenReview{TypeMeta: review.TypeMeta}
	for _, user := range users {
		if subtle.ConstantTimeCompare([]byte(user[tokenColumn]), []byte(review.Spec.Token)) == 1 {
			answer.Status.Authenticated = true
			answer.Status.User = authenticationv1.UserInfo{
				Username: user[nameColumn], UID: user[uidColumn], Groups: user.groups(),
			}
		}
	}
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(answer); err != nil {
		slog.Warn("answer kcp's token review", "error", err)
	}
}

func (in *instance) webhookConfigFile() string { return in.dir.Path("kcp", "token-webhook.kubeconfig") }

// startTokenWebhook serves the token file, to kcp alone, until ctx ends.
func (in *instance) startTokenWebhook(ctx context.Context) error {
	ca := in.settings.KCPCA
	serving, servingErr := ca.IssueTLS(pki.Leaf{Name: "token-webhook", Hosts: []string{ports.IP}})
	client, clientErr := ca.Issue(pki.Leaf{Name: "kcp"})
	if err := errors.Join(servingErr, clientErr); err != nil {
		return err
	}
	listener, err := in.listenForKCP(ctx)
	if err != nil {
		return fmt.Errorf("listen for kcp's token reviews: %w", err)
	}
	server := &http.Server{
		Handler:           tokenWebhook(tokenFile(in.dir)),
		ReadHeaderTimeout: 10 * time.Second,
		TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{serving}, ClientCAs: ca.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
		},
	}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() { _ = server.ServeTLS(listener, "", "") }() // it ends with ErrServerClosed

	kubeconfig, err := kube.Kubeconfig("token-webhook",
		&clientcmdapi.Cluster{Server: "https://" + listener.Addr().String(), CertificateAuthorityData: []byte(ca.Cert)},
		&clientcmdapi.AuthInfo{ClientCertificateData: []byte(client.Cert), ClientKeyData: []byte(client.Key)})
	if err != nil {
		return err
	}
	return atomicfile.Write(in.webhookConfigFile(), kubeconfig)
}

// listenForKCP listens on a new port, or on the one that a running kcp knows. Such a kcp has outlived a killed
// supervisor, and is stopped if that port cannot be had.
func (in *instance) listenForKCP(ctx context.Context) (net.Listener, error) {
	var config net.ListenConfig
	if in.dir.IsRunning(state.RoleKCP) && in.settings.WebhookPort != 0 {
		if listener, err := config.Listen(ctx, "tcp", ports.Loopback(in.settings.WebhookPort)); err == nil {
			return listener, nil
		}
	}
	err := stopRoles(ctx, in.dir, state.RoleKCP)
	if err != nil {
		return nil, err
	}
	if in.settings.WebhookPort, err = ports.ReserveEphemeral(ctx); err != nil {
		return nil, err
	}
	if err := in.settings.save(in.dir); err != nil {
		return nil, err
	}
	return config.Listen(ctx, "tcp", ports.Loopback(in.settings.WebhookPort))
}
