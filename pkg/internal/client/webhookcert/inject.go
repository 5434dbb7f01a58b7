package webhookcert

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

// resyncPeriod is how soon a write that has failed is tried again.
const resyncPeriod = 30 * time.Second

var apiServices = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}

// callers lists the resources that make the apiserver call a server. Each function returns an object's client configs,
// which have the fields of a WebhookClientConfig.
var callers = map[schema.GroupVersionResource]func(object map[string]any) []map[string]any{
	kube.MutatingWebhooks.Resource:   admissionClientConfigs,
	kube.ValidatingWebhooks.Resource: admissionClientConfigs,
	kube.CRDs.Resource:               conversionClientConfigs,
	apiServices:                      apiServiceClientConfigs,
}

func conversionClientConfigs(crd map[string]any) []map[string]any {
	return nestedMap(crd, "spec", "conversion", "webhook", "clientConfig")
}

func apiServiceClientConfigs(service map[string]any) []map[string]any {
	if insecure, _, _ := unstructured.NestedBool(service, "spec", "insecureSkipTLSVerify"); insecure {
		return nil // it may not have a caBundle too
	}
	return nestedMap(service, "spec")
}

func admissionClientConfigs(object map[string]any) (configs []map[string]any) {
	webhooks, _ := object["webhooks"].([]any)
	for _, webhook := range webhooks {
		fields, _ := webhook.(map[string]any)
		configs = append(configs, nestedMap(fields, "clientConfig")...)
	}
	return configs
}

// nestedMap returns the map at a path, and not a copy of it, or nothing.
func nestedMap(object map[string]any, path ...string) []map[string]any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	if fields, ok := value.(map[string]any); ok {
		return []map[string]any{fields}
	}
	return nil
}

// Injector adds a CA to the caBundle of each webhook, conversion webhook and APIService that calls one of the Targets.
// It keeps the other CAs in a bundle, so the server in the cluster still works after the forward has ended.
type Injector struct {
	Client  dynamic.Interface
	Targets []tunnel.Target
	// CA is from Ensure.
	CA []byte
	// Log receives a line for each change and each failure. It may be called concurrently.
	Log func(message string)

	synced []cache.InformerSynced
	// warned holds the warnings that have been logged.
	warned sync.Map
}

// Start handles the existing objects, and the new and changed ones, until ctx ends. It does not wait.
func (in *Injector) Start(ctx context.Context) {
	for resource := range callers {
		client := in.Client.Resource(resource)
		handle := func(object any) { in.inject(ctx, resource, object.(*unstructured.Unstructured).DeepCopy()) }
		_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
				ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
					return client.List(ctx, options)
				},
				WatchFuncWithContext: client.Watch,
			}, in.Client),
			ObjectType:   &unstructured.Unstructured{},
			ResyncPeriod: resyncPeriod,
			Handler: cache.ResourceEventHandlerFuncs{
				AddFunc:    handle,
				UpdateFunc: func(_, object any) { handle(object) },
			},
		})
		go informer.RunWithContext(ctx)
		in.synced = append(in.synced, informer.HasSynced)
	}
}

// WaitForSync returns when the objects that existed at Start have been handled.
func (in *Injector) WaitForSync(ctx context.Context) error {
	if !cache.WaitForCacheSync(ctx.Done(), in.synced...) {
		return fmt.Errorf("list the cluster's webhooks: %w", context.Cause(ctx))
	}
	return nil
}

func (in *Injector) inject(ctx context.Context, resource schema.GroupVersionResource, u *unstructured.Unstructured) {
	name := u.GetKind() + " " + u.GetName()
	changed := false
	for _, fields := range callers[resource](u.Object) {
		var config admissionv1.WebhookClientConfig
		if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &config) != nil {
			continue
		}
		target := targetOf(config)
		isTarget := func(t tunnel.Target) bool { return t.String() == target.String() }
		switch {
		case !slices.ContainsFunc(in.Targets, isTarget), bytes.Contains(config.CABundle, in.CA):
		case len(config.CABundle) == 0 && !target.IsService() && target.Host != tunnel.Localhost:
			// Any bundle replaces the public CAs, so the real server at that URL would no longer be trusted.
			in.warn("the %s trusts the public CAs for %s, and is left alone: give it ca.crt as its caBundle",
				name, target)
		default:
			fields["caBundle"] = base64.StdEncoding.EncodeToString(withCA(config.CABundle, in.CA))
			changed = true
		}
	}
	if !changed {
		return
	}

	switch _, err := in.Client.Resource(resource).Update(ctx, u, metav1.UpdateOptions{FieldManager: caName}); {
	case err == nil:
		in.Log("added the certificate's CA to the " + name)
	case apierrors.IsConflict(err), apierrors.IsNotFound(err), ctx.Err() != nil: // another event follows
	default:
		in.warn("add the certificate's CA to the %s: %v", name, err)
	}
}

// warn logs a warning once, although each resync repeats its cause.
func (in *Injector) warn(format string, args ...any) {
	message := "warning: " + fmt.Sprintf(format, args...)
	if _, repeated := in.warned.LoadOrStore(message, true); !repeated {
		in.Log(message)
	}
}

// targetOf returns what a client config calls, or the zero Target.
func targetOf(config admissionv1.WebhookClientConfig) tunnel.Target {
	if service := config.Service; service != nil {
		port := uint16(ptr.Deref(service.Port, 443)) //nolint:gosec // the apiserver has validated it
		return tunnel.Target{Namespace: service.Namespace, Service: service.Name, Port: port}
	}
	parsed, err := url.Parse(ptr.Deref(config.URL, ""))
	if err != nil {
		return tunnel.Target{}
	}
	target, _ := tunnel.ParseAddress(net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "443")))
	return target
}

// withCA returns a bundle with ca in the place of this package's earlier CAs.
func withCA(bundle, ca []byte) []byte {
	certs, _ := cert.ParseCertsPEM(bundle)                                  // a placeholder has no certificate to keep
	kept, _ := cert.EncodeCertificates(slices.DeleteFunc(certs, isOurs)...) // it writes to memory
	return append(kept, ca...)
}
