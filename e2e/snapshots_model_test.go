//go:build e2e

package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const defaultModelSteps = 10

var modelSteps = flag.Int("steps", defaultModelSteps, "how many operations TestModel runs")

// TestModel checks that no order of operations loses a write or revives a credential. It draws the order from -seed.
// After each operation, every cluster must have exactly the model's objects, and accept exactly the model's
// credentials. At the end, the test reads back each object that it has ever written, from a cluster, a Snapshot or a
// deleted cluster.
func TestModel(t *testing.T) {
	parallel(t, 80*time.Second)
	m := &model{
		t:         t,
		w:         shared.Workspace(t, stack.Bound, "alice"),
		random:    rand.New(rand.NewPCG(*seed, 0)),
		live:      map[string]*modelCluster{},
		snapshots: map[string]objectSet{},
		written:   objectSet{},
		hazards:   sets.New[string](),
	}
	operations := []operation{
		{"create", m.hasFreeName, m.create},
		{"restore", m.hasCluster, m.restoreAny},
		{"clone", func() bool { return m.hasFreeName() && len(m.snapshots) > 0 }, m.cloneAny},
		{"delete", m.hasCluster, m.deleteAny},
		{"undelete", func() bool { return m.hasFreeName() && len(m.deleted) > 0 }, m.undeleteAny},
		{"apply again", m.hasCluster, m.applyAgain},
		{"revoke", m.hasCluster, m.revoke},
	}
	// Operations are dealt from shuffled decks, so that even a short run has each of them.
	var deck []operation
	for step := range *modelSteps {
		possible := func(o operation) bool { return o.possible() }
		if !slices.ContainsFunc(deck, possible) {
			deck = slices.Clone(operations)
			m.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		i := slices.IndexFunc(deck, possible)
		next := deck[i]
		deck = slices.Delete(deck, i, i+1)

		if m.hasCluster() && (len(m.snapshots) == 0 || m.random.IntN(2) == 0) {
			t.Logf("seed %d, step %d: snapshot", *seed, step)
			m.snapshot() // the operation races with these Snapshots
		}
		t.Logf("seed %d, step %d: %s", *seed, step, next.name)
		next.run()
		m.check()
		m.write()
	}
	m.readEverythingBack()
	t.Logf("the run covered %v", sets.List(m.hazards))
	if *seed == 1 && *modelSteps >= defaultModelSteps {
		require.Len(t, m.hazards, 3, "the default run must cover each hazard: change the number of steps")
	}
}

type operation struct {
	name     string
	possible func() bool
	run      func()
}

// objectSet holds the names of service accounts. They serve as the test's data, and their tokens as credentials.
type objectSet = sets.Set[string]

// clusterNames are few, so that each is used again.
var clusterNames = []string{"one", "two"}

// model is what the workspace should have.
type model struct {
	t      *testing.T
	w      stack.Workspace
	random *rand.Rand
	serial int

	live map[string]*modelCluster
	// deleted is in the order of deletion.
	deleted   []*modelCluster
	snapshots map[string]objectSet
	// pendingSnapshots names the Snapshots that have been created, and not waited for.
	pendingSnapshots []string
	written          objectSet
	credentials      []*modelCredential
	// hazards names the risky orders of operations that this run has covered.
	hazards sets.Set[string]
}

type modelCluster struct {
	name    string
	admin   stack.Cluster
	objects objectSet
	// specs holds every spec that has been applied to the cluster. The first has no restore.
	specs []string
}

type credentialKind string

const (
	adminKubeconfig  credentialKind = "admin kubeconfig"
	credentialObject credentialKind = "Credential"
	accountToken     credentialKind = "token"
)

type modelCredential struct {
	kind credentialKind
	// name is that of its Credential or its service account.
	name    string
	cluster *modelCluster
	login   *rest.Config
	revoked bool
}

func (m *model) newName(prefix string) string {
	m.serial++
	return fmt.Sprint(prefix, "-", m.serial)
}

func pick[T any](m *model, from []T) T { return from[m.random.IntN(len(from))] }

func (m *model) hasCluster() bool  { return len(m.live) > 0 }
func (m *model) hasFreeName() bool { return len(m.live) < len(clusterNames) }

func (m *model) freeName() string {
	return clusterNames[slices.IndexFunc(clusterNames, func(name string) bool { return m.live[name] == nil })]
}

func (m *model) clusters() (all []*modelCluster) {
	for _, name := range slices.Sorted(maps.Keys(m.live)) {
		all = append(all, m.live[name])
	}
	return all
}

// anyCluster prefers a cluster whose Snapshots are still being taken.
func (m *model) anyCluster() *modelCluster {
	if len(m.pendingSnapshots) > 0 {
		if name, _, _ := strings.Cut(m.pendingSnapshots[0], "-"); m.live[name] != nil {
			return m.live[name]
		}
	}
	return pick(m, m.clusters())
}

func (m *model) anySnapshot() string { return pick(m, slices.Sorted(maps.Keys(m.snapshots))) }

func (m *model) create() { m.start(objectSet{}, "") }

func (m *model) cloneAny() { m.clone(m.anySnapshot()) }

func (m *model) clone(snapshot string) {
	m.start(m.snapshots[snapshot], ", from: {snapshot: "+snapshot+"}")
}

func (m *model) start(objects objectSet, from string) {
	spec := "mount: false, secrets: {enabled: false}" + from
	c := &modelCluster{name: m.freeName(), objects: objects.Clone(), specs: []string{spec}}
	m.apply(c, spec)
	m.live[c.name] = c
	m.openAdmin(c)
	m.addCredential(c)
}

// apply returns when the provider has acted on a spec, and the cluster is Ready.
func (m *model) apply(c *modelCluster, spec string) *v1alpha1.Cluster {
	m.w.Kubectl("apply", "-f", "-").WithStdin(stack.ClusterYAML(c.name, "{"+spec+"}")).Run(m.t)
	return m.w.WaitForCluster(m.t, c.name, func(object *v1alpha1.Cluster) error {
		ready := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionReady)
		if ready == nil || ready.ObservedGeneration != object.Generation || ready.Reason != v1alpha1.ReasonServing {
			return fmt.Errorf("it has %v", ready)
		}
		restored := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionRestored)
		finished := []string{v1alpha1.ReasonRestored, v1alpha1.ReasonRestoreSkipped}
		return stack.Expect(restored == nil || slices.Contains(finished, restored.Reason), "it has %v", restored)
	})
}

func (m *model) openAdmin(c *modelCluster) {
	m.w.Wait(m.t, "create", "secret", c.name+"-kubeconfig")
	c.admin = m.w.Connect(m.t, c.name)
	m.credentials = append(m.credentials,
		&modelCredential{kind: adminKubeconfig, cluster: c, login: c.admin.Config(m.t)})
}

func (m *model) addCredential(c *modelCluster) {
	name := m.newName("user")
	login := newCredential(m.t, m.w, name, c.name, "role: view, ttl: 1h").Config(m.t)
	m.credentials = append(m.credentials,
		&modelCredential{kind: credentialObject, name: name, cluster: c, login: login})
}

// markRevoked marks a cluster's matching credentials as revoked.
func (m *model) markRevoked(c *modelCluster, matches func(*modelCredential) bool) {
	for _, credential := range m.credentials {
		if credential.cluster == c && matches(credential) {
			credential.revoked = true
		}
	}
}

// snapshot creates several Snapshots, and does not wait for them.
func (m *model) snapshot() {
	c := m.anyCluster()
	var manifests []string
	for range 5 {
		name := m.newName(c.name)
		m.snapshots[name] = c.objects.Clone()
		m.pendingSnapshots = append(m.pendingSnapshots, name)
		manifests = append(manifests, snapshotYAML(name, c.name))
	}
	m.w.Apply(m.t, manifests...)
}

func (m *model) restoreAny() { m.restore(m.anyCluster(), m.anySnapshot()) }

func (m *model) restore(c *modelCluster, snapshot string) {
	spec := fmt.Sprintf("%s, restore: {snapshot: %s, requestedAt: %s}", c.specs[0], snapshot, m.newName("request"))
	c.specs = append(c.specs, spec)
	if len(m.pendingSnapshots) > 0 {
		m.hazards.Insert("a restore just after Snapshots")
	}
	message := meta.FindStatusCondition(m.apply(c, spec).Status.Conditions, v1alpha1.ConditionRestored).Message
	_, undo, found := strings.Cut(message, "what it had before is in the Snapshot ")
	require.True(m.t, found, "the restore has no way back: %s", message)
	m.snapshots[undo] = c.objects
	c.objects = m.snapshots[snapshot].Clone()
	m.markRevoked(c, func(credential *modelCredential) bool {
		return credential.kind == accountToken && !c.objects.Has(credential.name)
	})
}

// applyAgain applies each cluster's earlier specs, as a GitOps tool does when commits are reverted.
func (m *model) applyAgain() {
	for _, c := range m.clusters() {
		if len(c.specs) > 1 {
			m.hazards.Insert("a restore that is applied again")
		}
		for _, spec := range c.specs {
			m.apply(c, spec)
		}
	}
}

func (m *model) deleteAny() { m.delete(m.anyCluster()) }

func (m *model) delete(c *modelCluster) {
	if len(m.pendingSnapshots) > 0 {
		m.hazards.Insert("a deletion just after Snapshots")
	}
	m.w.Kubectl("delete", "cluster", c.name).Run(m.t)
	delete(m.live, c.name)
	m.deleted = append(m.deleted, c)
	m.markRevoked(c, func(credential *modelCredential) bool { return credential.kind == credentialObject })
}

func (m *model) undeleteAny() { m.undelete(pick(m, m.deleted).name) }

// undelete brings back the last deleted cluster of a name, under the other name if its own is in use.
func (m *model) undelete(name string) {
	i := len(m.deleted) - 1
	for m.deleted[i].name != name {
		i--
	}
	c := m.deleted[i]
	m.deleted = slices.Delete(m.deleted, i, i+1)
	if m.live[name] != nil {
		c.name = m.freeName()
	}
	m.w.Plugin("undelete", name, "--name", c.name).Run(m.t)
	m.live[c.name] = c
	id := c.admin.ID()
	m.openAdmin(c)
	require.Equal(m.t, id, c.admin.ID())
	m.addCredential(c)
}

// revoke revokes a cluster's admin kubeconfigs, its Credentials, and the tokens of one service account.
func (m *model) revoke() {
	m.waitForPendingSnapshots() // they would race with the deletion of the account
	c := m.anyCluster()
	account := pick(m, sets.List(c.objects))
	require.NoError(m.t, c.admin.Client(m.t).CoreV1().ServiceAccounts("default").
		Delete(m.t.Context(), account, metav1.DeleteOptions{}))
	c.objects.Delete(account)
	m.written.Delete(account) // the user has deleted it on purpose
	for _, credential := range m.credentials {
		if credential.cluster == c && credential.kind == credentialObject && !credential.revoked {
			m.w.Kubectl("delete", "credential", credential.name).Run(m.t)
		}
	}
	m.w.Kubectl("delete", "secret", c.name+"-kubeconfig").Run(m.t)
	m.markRevoked(c, func(credential *modelCredential) bool {
		return credential.kind != accountToken || credential.name == account
	})
	m.openAdmin(c)
	m.addCredential(c)
}

// write gives each cluster a new service account, with a token.
func (m *model) write() {
	for _, c := range m.clusters() {
		name, accounts := m.newName("account"), c.admin.Client(m.t).CoreV1().ServiceAccounts("default")
		_, err := accounts.Create(m.t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}},
			metav1.CreateOptions{})
		require.NoError(m.t, err)
		token, err := accounts.CreateToken(m.t.Context(), name, &authenticationv1.TokenRequest{
			Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))},
		}, metav1.CreateOptions{})
		require.NoError(m.t, err)
		c.objects.Insert(name)
		m.written.Insert(name)
		login := &rest.Config{BearerToken: token.Status.Token}
		m.credentials = append(m.credentials,
			&modelCredential{kind: accountToken, name: name, cluster: c, login: login})
	}
}

func (m *model) waitForPendingSnapshots() {
	if len(m.pendingSnapshots) > 0 {
		waitForSnapshots(m.t, m.w, m.pendingSnapshots...)
		m.pendingSnapshots = nil
	}
}

// check compares every cluster with the model.
func (m *model) check() {
	m.waitForPendingSnapshots()
	for _, c := range m.clusters() {
		accounts, err := c.admin.Client(m.t).CoreV1().ServiceAccounts("default").
			List(m.t.Context(), metav1.ListOptions{})
		require.NoError(m.t, err)
		found := objectSet{}
		for _, account := range accounts.Items {
			found.Insert(account.Name)
		}
		require.Equal(m.t, sets.List(c.objects), sets.List(found.Delete("default")), "the objects of %s", c.name)

		server := c.admin.Config(m.t)
		for _, credential := range m.credentials {
			want := credential.cluster == c && !credential.revoked
			// The apiserver caches a valid token for ten seconds. A revived token would never be refused.
			stack.Eventually(m.t, fmt.Sprintf("%s's answer to the %s %s", c.name, credential.kind, credential.name),
				func() error {
					accepted, err := accepts(m.t, server, credential.login)
					return cmp.Or(err, stack.Expect(accepted == want, "accepted is %t", accepted))
				})
		}
	}
}

// accepts reports whether a server authenticates the certificate or the token of a login.
func accepts(t *testing.T, server, login *rest.Config) (bool, error) {
	config := rest.AnonymousClientConfig(server)
	config.CertData, config.KeyData, config.BearerToken = login.CertData, login.KeyData, login.BearerToken
	connections, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	defer utilnet.CloseIdleConnectionsFor(connections.Transport)
	client, err := kubernetes.NewForConfigAndClient(config, connections)
	require.NoError(t, err)
	_, err = client.AuthenticationV1().SelfSubjectReviews().
		Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsUnauthorized(err) {
		return false, nil
	}
	return err == nil, err
}

// readEverythingBack brings back deleted clusters and Snapshots until each written object has been seen again.
func (m *model) readEverythingBack() {
	unseen := m.written.Clone()
	for {
		m.check()
		for _, c := range m.clusters() {
			unseen = unseen.Difference(c.objects)
		}
		if unseen.Len() == 0 {
			return
		}
		if !m.hasFreeName() {
			c := m.anyCluster()
			m.w.Plugin("delete", "--purge", c.name).Run(m.t)
			delete(m.live, c.name)
		}
		if len(m.deleted) > 0 {
			m.undelete(m.deleted[len(m.deleted)-1].name)
			continue
		}
		unseenIn := func(snapshot string) int { return m.snapshots[snapshot].Intersection(unseen).Len() }
		best := slices.MaxFunc(slices.Sorted(maps.Keys(m.snapshots)), func(a, b string) int {
			return unseenIn(a) - unseenIn(b)
		})
		require.Positive(m.t, unseenIn(best), "there is no way back to %v", sets.List(unseen))
		m.clone(best)
	}
}
