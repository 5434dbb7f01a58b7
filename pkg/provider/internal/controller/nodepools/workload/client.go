// Package workload reads and changes a tenant's cluster for its node pools, through the cluster's keeper.
package workload

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// Keepers is the part of keeperlink.Client that node pools need.
type Keepers interface {
	DialAuthProxy(ctx context.Context, id state.ID) (net.Conn, error)
	KeepAwake(ctx context.Context, id state.ID) error
	ReportScalerSync(ctx context.Context, id state.ID, revision int64) (asleep bool, err error)
}

// Client is a connection to one cluster.
type Client struct {
	keepers   Keepers
	id        state.ID
	transport *http.Transport
	// scaler and cloudController authenticate as keeperlink.ScalerUser and keeperlink.CloudControllerUser.
	scaler, cloudController *coreclient.CoreV1Client

	// unlistedVolumeChanges counts the changes to volumes and their claims since the last successful List began. It
	// starts at 1, for everything before the first List.
	unlistedVolumeChanges atomic.Int64
}

// NewClient returns a Client that has not connected yet.
func NewClient(keepers Keepers, id state.ID) *Client {
	c := &Client{keepers: keepers, id: id, transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return keepers.DialAuthProxy(ctx, id)
		},
		DisableCompression: true,
		IdleConnTimeout:    time.Minute,
	}}
	c.scaler = coreclient.NewForConfigOrDie(c.configFor(keeperlink.ScalerUser))
	c.cloudController = coreclient.NewForConfigOrDie(c.configFor(keeperlink.CloudControllerUser))
	c.unlistedVolumeChanges.Store(1)
	return c
}

func (c *Client) configFor(user string) *rest.Config {
	return &rest.Config{
		Host: "http://keeper", Transport: userTransport{c.transport, user}, QPS: -1, WarningHandler: rest.NoWarnings{},
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
	}
}

// userTransport tells the keeper which user a request is from, and fails a request whose response is too large.
type userTransport struct {
	next http.RoundTripper
	user string
}

func (t userTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	caller := keeperlink.Caller{User: t.user, Address: netip.IPv6Loopback(), IsProvider: true}
	r.Header.Set(relay.CallerHeader, caller.Encode())
	response, err := t.next.RoundTrip(r)
	// A watch is read one event at a time, and needs no limit.
	if err != nil || (response.StatusCode == http.StatusOK && r.URL.Query().Has("watch")) {
		return response, err
	}

	defer response.Body.Close()
	limit := int64(maxResponseBytes + 1)
	if response.StatusCode >= http.StatusMultipleChoices {
		limit = maxErrorBytes // of a body that is cut short, only the status code counts
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, limit))
	if err != nil {
		return nil, err
	}
	if len(body) > maxResponseBytes {
		return nil, errResponseTooLarge
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

const metadataAsJSON = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"

// Watch calls onChange for each change to a pod, a Node, a volume or a volume's claim. When ctx ends, it closes the
// Client's connections.
func (c *Client) Watch(ctx context.Context, onChange func()) {
	watchOnce := func(resource string) {
		request := c.scaler.RESTClient().Get().Resource(resource).Param("watch", "true")
		stream, err := request.SetHeader("Accept", metadataAsJSON).Stream(ctx)
		if err != nil {
			return // List reports what is wrong
		}
		defer stream.Close()
		onChange() // for what was deleted between two watches

		// The objects are not decoded, which could take many times their size.
		var event struct{ Type watch.EventType }
		for events := json.NewDecoder(stream); events.Decode(&event) == nil; onChange() {
			if strings.HasPrefix(resource, "persistentvolume") && event.Type != watch.Error {
				c.unlistedVolumeChanges.Add(1)
			}
		}
	}
	var running sync.WaitGroup
	for _, resource := range []string{"pods", "nodes", "persistentvolumes", "persistentvolumeclaims"} {
		running.Go(func() { wait.Until(func() { watchOnce(resource) }, time.Second, ctx.Done()) })
	}
	running.Wait()
	c.transport.CloseIdleConnections()
}

// VolumesUnchanged reports whether a List has succeeded, and Watch has seen no change to the volumes since. That is all
// that can be known of a cluster that has been switched off.
func (c *Client) VolumesUnchanged() bool { return c.unlistedVolumeChanges.Load() == 0 }

// ReportScaled tells the keeper that the pods of a State have been acted on, so that they need no wake. If the report
// is lost, the cluster may be woken once more.
func (c *Client) ReportScaled(ctx context.Context, s *State) {
	_, _ = c.keepers.ReportScalerSync(ctx, c.id, s.revision)
}

// Evict evicts a pod. If a PodDisruptionBudget refuses that, apierrors.IsTooManyRequests is true of the error.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	}
	request := c.scaler.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name)
	// The request is not retried, because each refusal comes with a Retry-After of ten seconds.
	err := request.SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx).Error()
	return utilerrors.FilterOut(err, apierrors.IsNotFound)
}

// RecordWarning writes an Event about a pod.
func (c *Client) RecordWarning(ctx context.Context, pod *corev1.Pod, reason, message string) error {
	now := metav1.Now()
	return c.scaler.RESTClient().Post().Namespace(pod.Namespace).Resource("events").Body(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", pod.UID, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
		},
		Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: keeperlink.ScalerUser}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}).Do(ctx).Error()
}
