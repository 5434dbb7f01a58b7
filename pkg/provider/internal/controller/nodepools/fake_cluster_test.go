package nodepools

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	podsRevision = 42
	cordon       = `{"spec":{"unschedulable":true}}`
	uncordon     = `{"spec":{"unschedulable":false}}`
	uninitTaint  = "node.cloudprovider.kubernetes.io/uninitialized"
)

// fakeCluster is a workload cluster's apiserver, and its keeper. It has no scheduler and no controllers.
type fakeCluster struct {
	conns chan net.Conn
	// keepAwakes counts the KeepAwake calls that have not ended.
	keepAwakes atomic.Int64
	// scaledRevision is the argument of the last ReportScalerSync.
	scaledRevision atomic.Int64
	asleep         atomic.Bool

	mu sync.Mutex
	// objects holds each resource's objects by their names.
	objects map[string]map[string]metav1.Object
	// changed is closed and replaced at each change to a resource.
	changed map[string]chan struct{}
	// refusals holds the status code for requests such as "GET pods" or "POST eviction".
	refusals map[string]int
	// writes has the body of each patch, "evict POD" for each eviction, and "POD: MESSAGE" for each Event.
	writes []string
	// pages holds a resource's encoded pages, which a list returns before its objects.
	pages map[string][][]byte
}

func newFakeCluster(t *testing.T) *fakeCluster {
	c := &fakeCluster{
		conns: make(chan net.Conn), objects: map[string]map[string]metav1.Object{},
		changed: map[string]chan struct{}{}, refusals: map[string]int{}, pages: map[string][][]byte{},
	}
	server := &http.Server{Handler: c}
	go server.Serve(pipeListener(c.conns)) //nolint:errcheck // it ends with Close
	t.Cleanup(func() { server.Close() })
	return c
}

type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func (c *fakeCluster) DialAuthProxy(context.Context, state.ID) (net.Conn, error) {
	client, server := net.Pipe()
	c.conns <- server
	return client, nil
}

func (c *fakeCluster) KeepAwake(ctx context.Context, _ state.ID) error {
	c.keepAwakes.Add(1)
	defer c.keepAwakes.Add(-1)
	<-ctx.Done()
	return nil
}

func (c *fakeCluster) ReportScalerSync(_ context.Context, _ state.ID, revision int64) (bool, error) {
	c.scaledRevision.Store(revision)
	return c.asleep.Load(), nil
}

func (c *fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	factory := request.RequestInfoFactory{
		APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api"),
	}
	info, _ := factory.NewRequestInfo(r)
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	if info.Verb == "watch" {
		c.watch(r.Context(), w, info.Resource)
		return
	}
	if page := c.page(info, r.FormValue("continue")); page != nil {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_, _ = w.Write(page)
		return
	}
	response, code := c.serve(r.Method+" "+cmp.Or(info.Subresource, info.Resource), info, body)
	w.WriteHeader(code)
	_, _ = w.Write(response)
}

func (c *fakeCluster) page(info *request.RequestInfo, token string) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n, _ := strconv.Atoi(token); info.Verb == "list" && n < len(c.pages[info.Resource]) {
		return c.pages[info.Resource][n]
	}
	return nil
}

// serve returns the response's body, so that the lock is not held while the client reads it.
func (c *fakeCluster) serve(operation string, info *request.RequestInfo, body []byte) (response []byte, code int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sent, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	switch operation {
	case "PATCH nodes":
		c.writes = append(c.writes, string(body))
	case "POST eviction":
		c.writes = append(c.writes, "evict "+info.Name)
	case "POST events":
		c.writes = append(c.writes, sent.(*corev1.Event).InvolvedObject.Name+": "+sent.(*corev1.Event).Message)
	}
	if code := c.refusals[operation]; code != 0 {
		return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"message":"refused"}`,
			code), code
	}

	var result any = struct{}{}
	switch info.Verb {
	case "list":
		result = c.list(info.Resource)
	case "update":
		c.store(info.Resource, info.Name, sent.(metav1.Object))
		result = sent
	case "patch":
		node := c.objects["nodes"][info.Name].(*corev1.Node)
		node.Spec.Unschedulable = string(body) == cordon
		c.store("nodes", node.Name, node)
	case "delete", "create": // the only create with a name is an eviction
		c.store(info.Resource, info.Name, nil)
	}
	response, _ = json.Marshal(result) //nolint:errchkjson // API objects always encode
	return response, http.StatusOK
}

func (c *fakeCluster) list(resource string) map[string]any {
	items := []metav1.Object{}
	for _, name := range slices.Sorted(maps.Keys(c.objects[resource])) {
		items = append(items, c.objects[resource][name])
	}
	list := map[string]any{"metadata": metav1.ListMeta{ResourceVersion: strconv.Itoa(podsRevision)}, "items": items}
	unstructuredKinds := map[string]string{"deployments": "DeploymentList", "statefulsets": "StatefulSetList"}
	if kind := unstructuredKinds[resource]; kind != "" {
		list["apiVersion"], list["kind"] = "apps/v1", kind
	}
	return list
}

func (c *fakeCluster) watch(ctx context.Context, w http.ResponseWriter, resource string) {
	for {
		c.mu.Lock()
		changed := cmp.Or(c.changed[resource], make(chan struct{}))
		c.changed[resource] = changed
		c.mu.Unlock()
		w.(http.Flusher).Flush()
		select {
		case <-ctx.Done():
			return
		case <-changed:
			fmt.Fprint(w, `{"type":"MODIFIED","object":{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata"}}`)
		}
	}
}

// store deletes the object if obj is nil. The caller holds the lock.
func (c *fakeCluster) store(resource, name string, obj metav1.Object) {
	if c.objects[resource] == nil {
		c.objects[resource] = map[string]metav1.Object{}
	}
	c.objects[resource][name] = obj
	if obj == nil {
		delete(c.objects[resource], name)
	}
	if changed := c.changed[resource]; changed != nil {
		close(changed)
		delete(c.changed, resource)
	}
}

func (c *fakeCluster) put(resource string, obj metav1.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store(resource, obj.GetName(), obj)
}

func (c *fakeCluster) remove(resource, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store(resource, name, nil)
}

func (c *fakeCluster) names(resource string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.objects[resource]))
}

func (c *fakeCluster) node(name string) *corev1.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.objects["nodes"][name].(*corev1.Node).DeepCopy()
}

// refuse answers an operation with a status code from now on. A code of 0 ends that.
func (c *fakeCluster) refuse(operation string, code int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusals[operation] = code
}

// takeWrites returns the writes since the last call, with each run of equal ones as one.
func (c *fakeCluster) takeWrites() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	writes := slices.Compact(c.writes)
	c.writes = nil
	return writes
}

// join registers a Node as a pool's kubelet does.
func (c *fakeCluster) join(name string, milliCPU int64) {
	pool, _, _ := strings.Cut(name, "-")
	c.put("nodes", &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{v1alpha1.PoolLabel: pool, corev1.LabelHostname: name},
		},
		Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: uninitTaint, Effect: corev1.TaintEffectNoSchedule}}},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Allocatable: corev1.ResourceList{
				"cpu": *resource.NewMilliQuantity(milliCPU, resource.DecimalSI), "pods": resource.MustParse("110"),
			},
		},
	})
}

func (c *fakeCluster) setNotReady(name string) {
	node := c.node(name)
	node.Status.Conditions[0].Status = corev1.ConditionUnknown
	node.Status.Conditions[0].Message = "the kubelet is silent"
	c.put("nodes", node)
}

// addPod adds a pod on a node, or an unschedulable one if node is "". Unless kind is "", the pod has a controller of
// that kind, with the pod's own name.
func (c *fakeCluster) addPod(kind, name, cpu, node string, edits ...func(*corev1.Pod)) {
	requests := corev1.ResourceList{"cpu": resource.MustParse(cpu)}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
		Spec: corev1.PodSpec{
			NodeName:   node,
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}},
		},
	}
	if kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: name, Controller: new(true)}}
	}
	if node == "" {
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}
	}
	for _, edit := range edits {
		edit(pod)
	}
	c.put("pods", pod)
}

// terminating makes a pod one that has been evicted, and takes a day to end.
func terminating(pod *corev1.Pod) {
	pod.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(24 * time.Hour)}
}

// addAddon adds a Deployment as Slipway applies it, and its pod. With edited, a tenant has changed the Deployment.
func (c *fakeCluster) addAddon(cpu, node string, edited bool) {
	const name = "dns"
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	deployment.APIVersion, deployment.Kind = "apps/v1", "Deployment"
	deployment.Annotations = map[string]string{baseline.Annotation: "applied/"}
	if edited {
		deployment.Annotations[baseline.Annotation] += "other content/other writers"
	}
	c.put("deployments", deployment)
	c.addPod("ReplicaSet", name, cpu, node, func(pod *corev1.Pod) {
		pod.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "hash"}
		pod.OwnerReferences[0].Name = name + "-hash"
	})
}

// addVolume adds a PersistentVolume that only the nodes with a label reach.
func (c *fakeCluster) addVolume(name, label, value string) {
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{value}},
	}}
	c.put("persistentvolumes", &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: "orders"},
			NodeAffinity: &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
			},
		},
	})
}

// addDisk adds the local volume disk to a node.
func (c *fakeCluster) addDisk(node string) { c.addVolume("disk", corev1.LabelHostname, node) }

func (c *fakeCluster) removeDisk() { c.remove("persistentvolumes", "disk") }
