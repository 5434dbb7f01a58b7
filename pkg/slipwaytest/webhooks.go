package slipwaytest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"slipway.dev/slipway/pkg/internal/client/portforward"
	"slipway.dev/slipway/pkg/internal/client/webhookcert"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

// WebhookInstallOptions describes the webhooks that the test's own process serves. Start points each at that process,
// and keeps only the path of the Service or the URL that it names. The test then starts its server:
//
//	webhook.NewServer(webhook.Options{
//		Host:    env.WebhookInstallOptions.LocalServingHost,
//		Port:    env.WebhookInstallOptions.LocalServingPort,
//		CertDir: env.WebhookInstallOptions.LocalServingCertDir,
//	})
//
// The cluster's calls arrive through the test's own connection to it, so they need no route to this machine.
type WebhookInstallOptions struct {
	// Paths are files or folders with webhook configurations. They are read like Environment.CRDDirectoryPaths.
	Paths []string
	// MutatingWebhooks are installed too.
	MutatingWebhooks []*admissionv1.MutatingWebhookConfiguration
	// ValidatingWebhooks are installed too.
	ValidatingWebhooks []*admissionv1.ValidatingWebhookConfiguration
	// IgnoreSchemeConvertible gives a conversion webhook to every CRD that has several versions, whatever the
	// Environment's Scheme has.
	IgnoreSchemeConvertible bool

	// LocalServingHost is the address to serve on. If it is empty, Start sets it to 127.0.0.1.
	LocalServingHost string
	// LocalServingPort is the port to serve on. If it is zero, Start sets it to a free one.
	LocalServingPort int
	// LocalServingCertDir holds tls.crt and tls.key. Start sets it, and Stop removes the folder.
	LocalServingCertDir string
	// LocalServingCAData is that certificate's CA, in PEM. Start sets it.
	LocalServingCAData []byte
}

// webhookConfigs holds copies of the configurations to install.
type webhookConfigs struct {
	mutating   []*admissionv1.MutatingWebhookConfiguration
	validating []*admissionv1.ValidatingWebhookConfiguration
}

func (o *WebhookInstallOptions) load() (*webhookConfigs, error) {
	configs := &webhookConfigs{}
	for _, config := range o.MutatingWebhooks {
		configs.mutating = append(configs.mutating, config.DeepCopy())
	}
	for _, config := range o.ValidatingWebhooks {
		configs.validating = append(configs.validating, config.DeepCopy())
	}
	for _, path := range o.Paths {
		manifests, err := readManifests(path)
		if err != nil {
			return nil, fmt.Errorf("read the webhooks: %w", err)
		}
		mutating, mutatingErr := decodeAll(kube.MutatingWebhooks, manifests)
		validating, validatingErr := decodeAll(kube.ValidatingWebhooks, manifests)
		if err := cmp.Or(mutatingErr, validatingErr); err != nil {
			return nil, err
		}
		if len(mutating)+len(validating) == 0 {
			return nil, fmt.Errorf("%s has no webhook configuration, and subfolders are not read", path)
		}
		configs.mutating = append(configs.mutating, mutating...)
		configs.validating = append(configs.validating, validating...)
	}
	return configs, cmp.Or(checkDistinct(configs.mutating), checkDistinct(configs.validating))
}

// checkDistinct fails if one configuration would replace another. kubebuilder gives every project's the same name.
func checkDistinct[T interface{ GetName() string }](configs []T) error {
	names := sets.New[string]()
	for _, config := range configs {
		if names.Has(config.GetName()) {
			return fmt.Errorf("two webhook configurations are named %s: rename one", config.GetName())
		}
		names.Insert(config.GetName())
	}
	return nil
}

func (c *webhookConfigs) install(ctx context.Context, client dynamic.Interface, endpoint *webhookEndpoint) error {
	for _, config := range c.mutating {
		for i := range config.Webhooks {
			endpoint.redirect(&config.Webhooks[i].ClientConfig)
		}
		if err := install(ctx, client, kube.MutatingWebhooks, config); err != nil {
			return err
		}
	}
	for _, config := range c.validating {
		for i := range config.Webhooks {
			endpoint.redirect(&config.Webhooks[i].ClientConfig)
		}
		if err := install(ctx, client, kube.ValidatingWebhooks, config); err != nil {
			return err
		}
	}
	return nil
}

// webhookEndpoint is where the cluster calls the test's webhook server. The address is the same in the cluster as here.
type webhookEndpoint struct {
	address string
	target  tunnel.Target
	certDir string
	ca      []byte
	// reservation keeps other programs from the port while the cluster starts. It is nil if the test chose the port.
	reservation net.Listener
	// forward is nil until connect has succeeded.
	forward *portforward.Forward
}

// newEndpoint writes a serving certificate, and sets the LocalServing fields.
func (o *WebhookInstallOptions) newEndpoint(ctx context.Context) (_ *webhookEndpoint, err error) {
	o.LocalServingHost = cmp.Or(o.LocalServingHost, "127.0.0.1")
	address := net.JoinHostPort(o.LocalServingHost, strconv.Itoa(o.LocalServingPort))
	e := &webhookEndpoint{address: address}
	if o.LocalServingPort == 0 {
		if e.reservation, err = new(net.ListenConfig).Listen(ctx, "tcp", address); err != nil {
			return nil, fmt.Errorf("find a port for the webhooks: %w", err)
		}
		o.LocalServingPort = e.reservation.Addr().(*net.TCPAddr).Port
		e.address = net.JoinHostPort(o.LocalServingHost, strconv.Itoa(o.LocalServingPort))
	}
	if err := e.writeCertificate(); err != nil {
		return nil, errors.Join(fmt.Errorf("serve the webhooks on %s: %w", e.address, err), e.close())
	}
	o.LocalServingCertDir, o.LocalServingCAData = e.certDir, e.ca
	return e, nil
}

func (e *webhookEndpoint) writeCertificate() (err error) {
	if e.target, err = tunnel.ParseAddress(e.address); err != nil {
		return err
	}
	if e.certDir, err = os.MkdirTemp("", "slipwaytest-certs-"); err != nil {
		return err
	}
	e.ca, err = webhookcert.Ensure(e.certDir, []tunnel.Target{e.target})
	return err
}

// releasePort lets the test's server listen.
func (e *webhookEndpoint) releasePort() {
	if e.reservation != nil {
		e.reservation.Close()
	}
}

func (e *webhookEndpoint) connect(ctx context.Context, cluster *rest.Config, out io.Writer) (err error) {
	e.forward, err = portforward.Start(ctx, portforward.Config{
		Cluster: cluster,
		Ports:   []portforward.Port{{Target: e.target, Local: e.address}},
		Log:     func(message string) { fmt.Fprintln(out, "slipwaytest:", message) },
	})
	if err != nil {
		return fmt.Errorf("forward the webhooks' port: %w", err)
	}
	return nil
}

func (e *webhookEndpoint) close() (err error) {
	e.releasePort()
	if e.forward != nil {
		err = e.forward.Stop()
	}
	return errors.Join(err, os.RemoveAll(e.certDir))
}

func (e *webhookEndpoint) url(path string) *string {
	return new((&url.URL{Scheme: "https", Host: e.address, Path: path}).String())
}

// redirect points a webhook at the endpoint. It leaves one that names no valid server for the apiserver to refuse.
func (e *webhookEndpoint) redirect(config *admissionv1.WebhookClientConfig) {
	var path string
	if config.Service != nil {
		path = ptr.Deref(config.Service.Path, "")
	} else if parsed, err := url.Parse(ptr.Deref(config.URL, "")); err == nil && parsed.Host != "" {
		path = parsed.Path
	} else {
		return
	}
	*config = admissionv1.WebhookClientConfig{URL: e.url(path), CABundle: e.ca}
}
