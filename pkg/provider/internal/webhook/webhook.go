// Package webhook registers the admission webhooks of package ownership in kcp.
package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/ownership"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

const (
	// recheckInterval is how soon the configurations are put back, if they were changed or kcp has lost them.
	recheckInterval = time.Minute
	requestTimeout  = 10 * time.Second
	// hostElectionKey picks the host whose front kcp calls. A webhook has only one URL.
	hostElectionKey = "admission-webhook"
	// workspacesAnnotation holds the workspaces that have developers, as a JSON list. The next provider reads it.
	workspacesAnnotation = "slipway.dev/workspaces-with-developers"
	// requestsWorkspace is CEL for a request's logical cluster. On an update, a client can forge the new object's.
	requestsWorkspace = "(oldObject == null ? object : oldObject).metadata.annotations['kcp.io/cluster']"
)

type workspaces = sets.Set[logicalcluster.Name]

// Registrar points kcp's webhook configurations at this host's front, while this is the host to serve them.
type Registrar struct {
	// Export is a client for the provider's workspace.
	Export dynamic.Interface
	Hosts  hosts.Registry
	// FrontURL has no path, and URLToken is the result of ownership.URLToken.
	FrontURL, URLToken string
	// SyncWorkspaces takes the workspaces for which the developers' webhook is registered, and returns those that need
	// it.
	SyncWorkspaces func(registered workspaces) workspaces

	// While synced is true, kcp has caBundle and registered from this host.
	synced     bool
	caBundle   string
	registered workspaces
	nextCheck  time.Time
	failing    bool
}

// Sync writes the configurations if they may be out of date. It only logs a failure, because clusters serve without
// them. It must not be called concurrently.
func (r *Registrar) Sync(ctx context.Context, caBundle string) {
	if !r.Hosts.LeaseValid() || !r.Hosts.OwnsKey(hostElectionKey) {
		r.synced = false
		return
	}
	isCurrent := r.synced && r.caBundle == caBundle && r.SyncWorkspaces(r.registered).Equal(r.registered)
	if isCurrent && time.Now().Before(r.nextCheck) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := errors.Join(r.registerMutating(ctx, caBundle), r.registerGuard(ctx, caBundle))
	r.synced, r.caBundle, r.nextCheck = err == nil, caBundle, time.Now().Add(recheckInterval)
	if err != nil && !r.failing && !errors.Is(err, context.Canceled) {
		slog.Warn("cannot register the admission webhooks: if kcp is up, run slipway install again", "error", err)
	}
	r.failing = err != nil
}

func (r *Registrar) at(path, caBundle string) admissionv1.WebhookClientConfig {
	url := r.FrontURL + ownership.PathPrefix + r.URLToken + path
	return admissionv1.WebhookClientConfig{URL: &url, CABundle: []byte(caBundle)}
}

func (r *Registrar) registerMutating(ctx context.Context, caBundle string) error {
	client := kube.MutatingWebhooks.On(r.Export)
	want := config.Manifest[admissionv1.MutatingWebhookConfiguration]("kcp/creator-webhook.yaml")
	have, err := getOrEmpty(ctx, client, want.Name)
	if err != nil {
		return err
	}
	var stored []logicalcluster.Name
	_ = json.Unmarshal([]byte(have.Annotations[workspacesAnnotation]), &stored) // a new configuration has none
	r.registered = r.SyncWorkspaces(sets.New(stored...))
	list, _ := json.Marshal(sets.List(r.registered)) //nolint:errchkjson // it holds only strings
	metav1.SetMetaDataAnnotation(&want.ObjectMeta, workspacesAnnotation, string(list))

	creator, developers := &want.Webhooks[0], &want.Webhooks[1] // in the order in which kcp has to call them
	creator.ClientConfig = r.at(ownership.CreatorPath, caBundle)
	developers.ClientConfig = r.at(ownership.DevelopersPath, caBundle)
	developers.MatchConditions = append(developers.MatchConditions, admissionv1.MatchCondition{
		Name: "has-developers", Expression: requestsWorkspace + " in " + string(list),
	})
	if r.registered.Len() == 0 {
		want.Webhooks = want.Webhooks[:1]
	}
	if len(want.Webhooks) == len(have.Webhooks) && equality.Semantic.DeepDerivative(want.Webhooks, have.Webhooks) {
		return nil
	}
	want.ResourceVersion = have.ResourceVersion
	return save(ctx, client, want)
}

func (r *Registrar) registerGuard(ctx context.Context, caBundle string) error {
	client := kube.ValidatingWebhooks.On(r.Export)
	want := config.Manifest[admissionv1.ValidatingWebhookConfiguration]("kcp/creator-guard.yaml")
	want.Webhooks[0].ClientConfig = r.at(ownership.WrongCreatorPath, caBundle)
	have, err := getOrEmpty(ctx, client, want.Name)
	if err != nil || equality.Semantic.DeepDerivative(want.Webhooks, have.Webhooks) {
		return err
	}
	want.ResourceVersion = have.ResourceVersion
	return save(ctx, client, want)
}

func getOrEmpty[T any](ctx context.Context, client kube.Client[T], name string) (*T, error) {
	obj, err := client.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return new(T), nil
	}
	return obj, err
}

// save creates obj, or updates it if it has a resource version.
func save[T any](ctx context.Context, client kube.Client[T], obj *T) (err error) {
	if kube.MetaOf(obj).GetResourceVersion() == "" {
		_, err = client.Create(ctx, obj)
	} else {
		_, err = client.Update(ctx, obj)
	}
	return err
}
