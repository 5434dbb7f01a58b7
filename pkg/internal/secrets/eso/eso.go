// Package eso knows the External Secrets Operator: its kinds, what a cluster needs for it, and how
// to run its controller and its webhook.
//
// A store can make the controller read any file, run a program and call any URL. So each of the two
// runs in a sandbox, and the controller's only ways out are three ports there that the keeper serves.
package eso

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/runtime/schema"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
)

const (
	group = "external-secrets.io"

	// User is who the controller is in the cluster.
	User = "slipway:external-secrets"
	// WebhookHost is the name at which the apiserver calls the webhook, through the egress proxy.
	WebhookHost = "external-secrets.slipway.internal"

	// StoreMount is what the store calls the workspace's engine, in every cluster. ESO cuts it off the
	// start of a key, so it is not a name that users give a folder.
	StoreMount = "slipway-workspace"
	// StoreLogin is what the store calls the cluster's login.
	StoreLogin = "slipway-cluster"

	apiPort, vaultPort, proxyPort, webhookPort = 6443, 8200, 3128, 9443
)

// ClusterStores is the resource of ClusterSecretStores.
var ClusterStores = schema.GroupVersionResource{Group: group, Version: "v1", Resource: "clustersecretstores"}

// Config describes either process.
type Config struct {
	Binary string
	// Dir is the process's own folder, which is emptied.
	Dir string
	// Owner, Hold and Confine are those of a sandbox.Spec.
	Confine func(pid int)
	Owner   string
	Hold    *os.File
	Log     io.Writer
}

// Controller is a running controller, whose listeners are closed when it ends.
type Controller struct {
	*sandbox.Sandbox
	// API is where it expects the apiserver, under APITLS, which admits only its own certificate.
	API    net.Listener
	APITLS *tls.Config
	// Vault is the store's server, in plain HTTP. Proxy is its HTTP proxy.
	Vault, Proxy net.Listener
}

// StartController starts the controller.
func StartController(config Config) (*Controller, error) {
	link, err := pki.NewLink("slipway-external-secrets")
	if err != nil {
		return nil, err
	}
	kubeconfig, err := kube.Kubeconfig("cluster",
		&clientcmdapi.Cluster{Server: fmt.Sprintf("https://127.0.0.1:%d", apiPort), CertificateAuthorityData: []byte(link.CA)},
		&clientcmdapi.AuthInfo{ClientCertificateData: []byte(link.Client.Cert), ClientKeyData: []byte(link.Client.Key)})
	if err != nil {
		return nil, err
	}
	proxy := fmt.Sprintf("http://127.0.0.1:%d", proxyPort)
	box, err := start(config, map[string]string{"kubeconfig": string(kubeconfig)}, sandbox.Spec{
		Args: []string{
			"--concurrent=4",
			// Otherwise an ExternalSecret that comes before its store is validated fails, and backs off.
			"--enable-flood-gate=false",
		},
		Env:    []string{"HTTPS_PROXY=" + proxy, "HTTP_PROXY=" + proxy},
		Listen: []uint16{apiPort, vaultPort, proxyPort},
	})
	if err != nil {
		return nil, err
	}
	return &Controller{Sandbox: box, API: box.Listeners[0], APITLS: link.Server, Vault: box.Listeners[1], Proxy: box.Listeners[2]}, nil
}

// Webhook is a running webhook. It only judges the objects that it is sent, so it has no way out.
type Webhook struct {
	*sandbox.Sandbox
	// TLS verifies it.
	TLS *tls.Config
}

// StartWebhook starts the webhook. It does not wait for it to listen.
func StartWebhook(config Config) (*Webhook, error) {
	ca, err := pki.NewCA("slipway-external-secrets-webhook")
	if err != nil {
		return nil, err
	}
	serving, issueErr := ca.Issue(pki.Leaf{Name: "webhook", Hosts: []string{"localhost"}})
	// It wants a kubeconfig, and never uses it.
	kubeconfig, encodeErr := kube.Kubeconfig("none", &clientcmdapi.Cluster{Server: "https://127.0.0.1"}, &clientcmdapi.AuthInfo{})
	if err := errors.Join(issueErr, encodeErr); err != nil {
		return nil, err
	}
	box, err := start(config, map[string]string{"kubeconfig": string(kubeconfig), "ca.crt": ca.Cert, "tls.crt": serving.Cert, "tls.key": serving.Key}, sandbox.Spec{
		Args: []string{"webhook", fmt.Sprintf("--port=%d", webhookPort), "--cert-dir=" + sandbox.DataDir, "--healthz-addr=0", "--check-interval=24h"},
	})
	if err != nil {
		return nil, err
	}
	return &Webhook{box, &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost", MinVersion: tls.VersionTLS13}}, nil
}

// DialWebhook connects to the webhook.
func (w *Webhook) DialWebhook(ctx context.Context, _, _ string) (net.Conn, error) {
	return w.Dial(ctx, webhookPort)
}

func start(config Config, files map[string]string, spec sandbox.Spec) (*sandbox.Sandbox, error) {
	if err := errors.Join(os.RemoveAll(config.Dir), os.MkdirAll(config.Dir, 0o700)); err != nil {
		return nil, err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(config.Dir, name), []byte(content), 0o600); err != nil {
			return nil, err
		}
	}
	spec.Program, spec.Name, spec.Hostname = config.Binary, "external-secrets", "external-secrets"
	spec.Dir, spec.Owner, spec.Hold, spec.Confine, spec.Output = config.Dir, config.Owner, config.Hold, config.Confine, &redactor{log: config.Log}
	spec.Args = append(spec.Args, "--metrics-addr=0", "--zap-time-encoding=rfc3339")
	spec.Env = append(spec.Env, "HOME="+sandbox.DataDir, "KUBECONFIG="+sandbox.DataDir+"/kubeconfig")
	return sandbox.Start(spec)
}
