// Package kcptest is an in-memory kcp, on which a test runs the real informers and controllers with no process and no
// socket. It takes the place of envtest, and of a fake client. It works inside a testing/synctest bubble, where
// synctest.Wait returns once the controllers have settled, and time.Sleep only advances the fake clock.
//
// It has resource versions, conflicts, generations, finalizers, the status subresource, dry runs, watches and the
// defaults of Slipway's schemas. It has no validation, no authorization and no garbage collector.
package kcptest

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/kcp/sdk/apis/core"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	exportPath = "/clusters/root:slipway"
	// Endpoint is the URL of the export's virtual workspace.
	Endpoint = "http://kcp.invalid/services/apiexport"
)

// Request is what an Interceptor is told of a request.
type Request struct {
	*request.RequestInfo
	// Workspace is a logical cluster's name, or "*".
	Workspace string
	Body      []byte
	Context   context.Context
}

// Interceptor sees each request before it is served. It may block, and it may edit the RequestInfo. If it returns an
// error, that is the response.
type Interceptor func(Request) error

// Server is the in-memory kcp.
type Server struct {
	t testing.TB

	mu          sync.Mutex
	interceptor Interceptor
	objects     map[objectKey]*unstructured.Unstructured
	// history has every change. The resource version of one is its index plus 1.
	history []change
	// changed is closed and replaced at each change.
	changed chan struct{}
}

// New returns a kcp with Slipway's export, to which no workspace is bound yet.
func New(t testing.TB) *Server {
	s := &Server{t: t, objects: map[objectKey]*unstructured.Unstructured{}, changed: make(chan struct{})}
	slice := &apisv1alpha1.APIExportEndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.ExportName}}
	slice.Status.APIExportEndpoints = []apisv1alpha1.APIExportEndpoint{{URL: Endpoint}}
	Create(t, kube.ExportEndpointSlices.On(s.Export()), slice)
	return s
}

// Config returns a provider's client configuration.
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: "http://kcp.invalid" + exportPath, Transport: s, QPS: -1}
}

// Export returns a client for the provider's workspace, where Hosts, Placements and Policies are.
func (s *Server) Export() dynamic.Interface { return dynamic.NewForConfigOrDie(s.Config()) }

// Bind creates the workspace root:NAME, with the logical cluster NAME, and a binding called slipway that accepts every
// claim. It returns a client for that workspace.
func (s *Server) Bind(name logicalcluster.Name) dynamic.Interface {
	client, err := kube.WorkspaceClient(s.Config(), name.Path())
	require.NoError(s.t, err)
	Create(s.t, kube.LogicalClusters.On(client), &corev1alpha1.LogicalCluster{ObjectMeta: metav1.ObjectMeta{
		Name:        corev1alpha1.LogicalClusterName,
		Annotations: map[string]string{core.LogicalClusterPathAnnotationKey: "root:" + name.String()},
	}})
	binding := &apisv1alpha1.APIBinding{ObjectMeta: metav1.ObjectMeta{Name: "slipway"}}
	for resource := range schemas() {
		binding.Status.BoundResources = append(binding.Status.BoundResources,
			apisv1alpha1.BoundAPIResource{Group: v1alpha1.GroupName, Resource: resource})
	}
	for _, claimed := range []schema.GroupVersionResource{
		kube.Secrets.Resource, kube.Events.Resource, kube.LogicalClusters.Resource, kube.Workspaces.Resource,
	} {
		claim := apisv1alpha1.AcceptablePermissionClaim{State: apisv1alpha1.ClaimAccepted}
		claim.Group, claim.Resource = claimed.Group, claimed.Resource
		binding.Spec.PermissionClaims = append(binding.Spec.PermissionClaims, claim)
	}
	Create(s.t, kube.APIBindings.On(client), binding)
	return client
}

// Intercept replaces the Interceptor, which may be nil.
func (s *Server) Intercept(interceptor Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interceptor = interceptor
}

// Writes returns how many changes have been stored, so that a test can show that a controller has gone quiet.
func (s *Server) Writes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.history)
}

// Create creates an object, or fails the test.
func Create[T any](t testing.TB, client kube.Client[T], obj *T) *T {
	t.Helper()
	created, err := client.Create(context.Background(), obj)
	require.NoError(t, err)
	return created
}

// Get returns an object, or nil if it does not exist.
func Get[T any](t testing.TB, client kube.Client[T], name string) *T {
	t.Helper()
	obj, err := client.Get(context.Background(), name)
	require.True(t, err == nil || apierrors.IsNotFound(err), err)
	return obj
}

// Edit reads an object, has edit change it, and writes it back.
func Edit[T any](t testing.TB, client kube.Client[T], name string, edit func(*T), subresource ...string) {
	t.Helper()
	require.NoError(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		obj, err := client.Get(context.Background(), name)
		if err == nil {
			edit(obj)
			_, err = client.Update(context.Background(), obj, subresource...)
		}
		return err
	}))
}

// Go calls run in a goroutine. The test's cleanup, or stop, cancels its context and waits for it to return.
func Go(t testing.TB, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// Advance moves a bubble's fake clock forward, and returns once every other goroutine is blocked.
func Advance(by time.Duration) {
	time.Sleep(by)
	synctest.Wait()
}
