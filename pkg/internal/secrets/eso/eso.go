// Package eso integrates the External Secrets Operator (ESO). It has ESO's kinds and the objects that a cluster needs
// for it, and runs ESO's controller and webhook.
//
// A tenant's SecretStore can make the controller read any file, run a program and call any URL. So both processes run
// in sandboxes. The controller can reach only three ports in its sandbox, which the keeper serves.
package eso

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

const (
	// User is the controller's user name in the cluster.
	User = "slipway:external-secrets"
	// WebhookHost is the name at which the apiserver calls the webhook, through the egress proxy.
	WebhookHost = "external-secrets.slipway.internal"

	// StoreMount is the path at which the ClusterSecretStore finds the workspace's secrets engine, in every cluster.
	// ESO strips it from the start of a key, so it has to be a name that users would not give to a folder.
	StoreMount = "slipway-workspace"
	// StoreLogin is the path at which the ClusterSecretStore finds the cluster's auth method.
	StoreLogin = "slipway-cluster"
)

// The ports inside the sandboxes.
const (
	apiPort     = 6443
	vaultPort   = 8200
	proxyPort   = 3128
	webhookPort = 9443
)

// Controller is a running controller, whose listeners are closed when it ends.
type Controller struct {
	*sandbox.Sandbox
	// API is where the controller expects the apiserver. Serve it with APITLS, which admits only the controller.
	API    net.Listener
	APITLS *tls.Config
	// Vault is where the controller expects the store's server, in plain HTTP. Proxy is its HTTP proxy.
	Vault, Proxy net.Listener
}

// StartController starts the controller. The caller sets Program and Output in spec, and may set Owner and KeepOpen.
func StartController(spec sandbox.Spec) (*Controller, error) {
	link, err := pki.NewLink("slipway-external-secrets")
	if err != nil {
		return nil, err
	}
	kubeconfig, err := kube.Kubeconfig("cluster",
		&clientcmdapi.Cluster{
			Server: fmt.Sprint("https://127.0.0.1:", apiPort), CertificateAuthorityData: []byte(link.CA),
		},
		&clientcmdapi.AuthInfo{
			ClientCertificateData: []byte(link.Client.Cert), ClientKeyData: []byte(link.Client.Key),
		})
	if err != nil {
		return nil, err
	}
	proxy := fmt.Sprintf("http://127.0.0.1:%d", proxyPort)
	spec.Args = []string{
		"--concurrent=4",
		// Otherwise an ExternalSecret that comes before its store is validated fails, and backs off.
		"--enable-flood-gate=false",
	}
	spec.Env = []string{"HTTPS_PROXY=" + proxy, "HTTP_PROXY=" + proxy}
	spec.Listen = []uint16{apiPort, vaultPort, proxyPort}
	box, err := start(spec, map[string]string{"kubeconfig": string(kubeconfig)})
	if err != nil {
		return nil, err
	}
	return &Controller{
		Sandbox: box, API: box.Listeners[0], APITLS: link.Server, Vault: box.Listeners[1], Proxy: box.Listeners[2],
	}, nil
}

// Webhook is a running webhook. It only validates the objects that it is sent, so it can reach nothing.
type Webhook struct {
	*sandbox.Sandbox
	// TLS is the client's configuration for a connection to the webhook.
	TLS *tls.Config
}

// StartWebhook starts the webhook, from a spec like StartController's. It does not wait for the webhook to listen.
func StartWebhook(spec sandbox.Spec) (*Webhook, error) {
	ca, err := pki.NewCA("slipway-external-secrets-webhook")
	if err != nil {
		return nil, err
	}
	serving, issueErr := ca.Issue(pki.Leaf{Name: "webhook", Hosts: []string{"localhost"}})
	// The webhook requires a kubeconfig, but never uses it.
	kubeconfig, encodeErr := kube.Kubeconfig("none",
		&clientcmdapi.Cluster{Server: "https://127.0.0.1"}, &clientcmdapi.AuthInfo{})
	if err := errors.Join(issueErr, encodeErr); err != nil {
		return nil, err
	}
	files := map[string]string{
		"kubeconfig": string(kubeconfig), "ca.crt": ca.Cert, "tls.crt": serving.Cert, "tls.key": serving.Key,
	}
	spec.Args = []string{
		"webhook", fmt.Sprint("--port=", webhookPort), "--cert-dir=" + sandbox.DataDir,
		"--healthz-addr=0", "--check-interval=24h",
	}
	box, err := start(spec, files)
	if err != nil {
		return nil, err
	}
	return &Webhook{box, &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost", MinVersion: tls.VersionTLS13}}, nil
}

// DialWebhook connects to the webhook.
func (w *Webhook) DialWebhook(ctx context.Context, _, _ string) (net.Conn, error) {
	return w.Dial(ctx, webhookPort)
}

// start completes spec with the files and with what both processes share, and starts it.
func start(spec sandbox.Spec, files map[string]string) (*sandbox.Sandbox, error) {
	spec.Files = files
	spec.Name = "external-secrets"
	spec.Hostname = "external-secrets"
	spec.Output = redactingWriter(spec.Output)
	spec.Args = append(spec.Args, "--metrics-addr=0", "--zap-time-encoding=rfc3339")
	spec.Env = append(spec.Env, "HOME="+sandbox.DataDir, "KUBECONFIG="+sandbox.DataDir+"/kubeconfig")
	return sandbox.Start(spec)
}
