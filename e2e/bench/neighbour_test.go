//go:build e2e

package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"slipway.dev/slipway/e2e/internal/stack"
)

const (
	neighbourCreates = 3
	// loadHeadStart lets a load reach its full strength before the neighbour is measured.
	loadHeadStart = 5 * time.Second
	maxSlowdown   = 3
)

// A load is one round of what the busy tenant does, for one of its clients.
type load func(ctx context.Context, client int) error

// neighbours are two tenants of one host with default settings, except that it keeps no spare.
type neighbours struct {
	busy, quiet stack.Workspace
	// lightUser sends requests to the quiet tenant's cluster.
	lightUser stack.Command
}

// TestANeighbour measures one tenant while another does its worst.
func TestANeighbour(t *testing.T) {
	in := stack.Start(t)
	n := neighbours{busy: in.NewWorkspace(t, stack.Bound, "bob"), quiet: in.Demo()}
	n.lightUser = stack.Command{Path: stack.Build(t, "e2e/internal/lightuser"), Env: n.quiet.Create(t, "own").Env()}
	target := n.busy.Create(t, "target")
	quietRequest, quietCreate := n.measure(t)

	for _, c := range []struct {
		name    string
		clients int
		prepare func(*testing.T) load
	}{
		{"fills its datastore", 8, func(t *testing.T) load { return fillingLoad(t, target) }},
		{"lists its full datastore", 64, func(t *testing.T) load { return listingLoad(t, target) }},
		{"has a costly CRD", 16, func(t *testing.T) load { return validatingLoad(t, target) }},
		{"fills its Vault", 1, func(t *testing.T) load { return vaultLoad(t, n.busy) }},
		{"creates and deletes Clusters", 4, func(*testing.T) load { return churningLoad(n.busy) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			slot := in.PID(t, "slot", target.ID())
			stop := startLoad(t, c.clients, c.prepare(t))
			request, create := n.measure(t)
			t.Log("rounds of the load:", stop())
			require.Equal(t, slot, in.PID(t, "slot", target.ID()), "the busy tenant's k3s has been restarted")
			name, within := ", while a tenant "+c.name, maxRatio(maxSlowdown)
			report(t, []figure{
				{name: "median GET" + name, unit: "ms", slipway: request, baseline: quietRequest, target: within},
				{name: "create" + name, unit: "s", slipway: create, baseline: quietCreate, target: within},
			})
		})
	}
}

// measure returns the quiet tenant's median request and its median create. Any failure fails the test.
func (n neighbours) measure(t *testing.T) (requestMilliseconds, createSeconds float64) {
	t.Helper()
	requestMilliseconds, err := strconv.ParseFloat(n.lightUser.Run(t), 64)
	require.NoError(t, err)
	var creates []float64
	for range neighbourCreates {
		creates = append(creates, timed(func() { n.quiet.Plugin("create", "timed").Run(t) }))
		n.quiet.Plugin("delete", "timed", "--purge").Run(t)
	}
	return requestMilliseconds, median(creates)
}

// startLoad has clients repeat a load. stop interrupts them, and returns how many rounds they have begun.
func startLoad(t *testing.T, clients int, round load) (stop func() int64) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var running errgroup.Group
	var rounds atomic.Int64
	for client := range clients {
		running.Go(func() error {
			for ctx.Err() == nil {
				if err := round(ctx, client); err != nil && ctx.Err() == nil {
					return err
				}
				rounds.Add(1)
			}
			return nil
		})
	}
	<-time.After(loadHeadStart)
	return func() int64 {
		cancel()
		require.NoError(t, running.Wait(), "the load has ended early")
		return rounds.Load()
	}
}

// addMegabyte creates a ConfigMap of 1 MB with a label, and reports whether the datastore's limit has refused it.
func addMegabyte(ctx context.Context, client *kubernetes.Clientset, label string) (refused bool, err error) {
	_, err = client.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "large-", Labels: map[string]string{"load": label}},
		Data:       map[string]string{"value": largeSecret},
	}, metav1.CreateOptions{})
	if err != nil && strings.Contains(err.Error(), "maxDatastoreMB") {
		return true, nil
	}
	return false, err
}

func deleteConfigMaps(ctx context.Context, client *kubernetes.Clientset, selector string) error {
	return client.CoreV1().ConfigMaps("default").
		DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: selector})
}

// unlessThrottled ignores a refusal with which a cluster sheds its own tenant's load.
func unlessThrottled(err error) error {
	if apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) {
		return nil
	}
	return err
}

// fillingLoad writes until the datastore is full. Each client then deletes what it has written, and starts again.
func fillingLoad(t *testing.T, c stack.Cluster) load {
	client := c.Client(t)
	return func(ctx context.Context, n int) error {
		refused, err := addMegabyte(ctx, client, fmt.Sprint(n))
		if refused {
			err = deleteConfigMaps(ctx, client, fmt.Sprint("load=", n))
		}
		return unlessThrottled(err)
	}
}

// listingLoad fills the datastore, and lists all of it.
func listingLoad(t *testing.T, c stack.Cluster) load {
	client := c.Client(t)
	for refused := false; !refused; {
		var err error
		refused, err = addMegabyte(t.Context(), client, "listed")
		require.NoError(t, err)
	}
	var readers []reader
	for range 64 {
		readers = append(readers, newReader(t, c.Config(t)))
	}
	return func(ctx context.Context, n int) error {
		// The cluster may time out or shed some of these lists. Only the neighbour has to be served.
		if _, err := readers[n].get(ctx, "/api/v1/namespaces/default/configmaps"); err != nil && ctx.Err() == nil {
			t.Log("a list of the busy tenant has failed:", err)
			<-time.After(time.Second)
		}
		return nil
	}
}

// costlyCRD compares each item of a list with each other one, which is close to the most that the apiserver allows.
const costlyCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: puzzles.example.test}
spec:
  group: example.test
  scope: Cluster
  names: {plural: puzzles, kind: Puzzle}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            pieces:
              type: array
              maxItems: 300
              items: {type: integer}
              x-kubernetes-validations:
                - rule: self.all(a, self.all(b, a + b >= 0))
                - rule: self.all(a, self.all(b, a * b >= 0))
                - rule: self.all(a, self.all(b, a - b < 9))
                - rule: self.all(a, self.all(b, b - a < 9))
`

// validatingLoad has the apiserver validate objects of costlyCRD.
func validatingLoad(t *testing.T, c stack.Cluster) load {
	client := c.Client(t)
	require.NoError(t, deleteConfigMaps(t.Context(), client, "load"))
	c.Apply(t, costlyCRD)
	c.Wait(t, "condition=Established", "crd/puzzles.example.test")
	puzzle := fmt.Appendf(nil, `{"apiVersion": "example.test/v1", "kind": "Puzzle", "metadata": {"name": "hard"},
		"pieces": [%s1]}`, strings.Repeat("1,", 299))
	return func(ctx context.Context, _ int) error {
		return unlessThrottled(client.RESTClient().Post().AbsPath("/apis/example.test/v1/puzzles").
			Param("dryRun", "All").SetHeader("Content-Type", "application/json").Body(puzzle).Do(ctx).Error())
	}
}

// vaultLoad fills the Vault, and destroys its secrets again.
func vaultLoad(t *testing.T, w stack.Workspace) load {
	vault := w.Vault(t).Client(t)
	return func(ctx context.Context, _ int) error {
		paths, _, err := fillVault(ctx, vault)
		return cmp.Or(err, destroySecrets(ctx, vault, paths))
	}
}

// churningLoad creates a Cluster, waits until it is Ready, and deletes it.
func churningLoad(w stack.Workspace) load {
	return func(ctx context.Context, _ int) error {
		name := "job-" + strings.ToLower(rand.Text()[:8])
		return cmp.Or(w.Plugin("create", name).Try(ctx).Err(), w.Plugin("delete", name).Try(ctx).Err())
	}
}
