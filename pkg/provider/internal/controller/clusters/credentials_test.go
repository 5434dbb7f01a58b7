package clusters

import (
	"bytes"
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// adminFingerprints returns the admin certificates that the Cluster dev accepts.
func adminFingerprints(h *testHost) (all []pki.Fingerprint) {
	for _, credential := range h.record("dev").AdminCertificates {
		all = append(all, credential.Fingerprint)
	}
	return all
}

func (e *env) credentials() kube.Client[v1alpha1.Credential] { return kube.Credentials.On(e.workspace) }

// credential creates the Credential ci for the Cluster dev.
func (e *env) credential(spec v1alpha1.CredentialSpec) {
	spec.ClusterName, spec.TTL.Duration = "dev", cmp.Or(spec.TTL.Duration, time.Minute)
	create(e, e.credentials(), &v1alpha1.Credential{ObjectMeta: named("ci"), Spec: spec})
}

func (e *env) expectCredential(reason string) {
	e.Helper()
	e.requireCondition(kcptest.Get(e, e.credentials(), "ci").Status.Conditions, v1alpha1.ConditionReady, reason)
}

func TestWhatRevokesTheAdminKubeconfig(t *testing.T) {
	for name, test := range map[string]struct {
		change             func(*env, *testHost)
		revoked, hasSecret bool
		reason             string
	}{
		"its Secret is deleted": {
			change:  func(e *env, _ *testHost) { remove(e, e.secrets(), "dev-kubeconfig") },
			revoked: true, hasSecret: true, reason: v1alpha1.ReasonIssued,
		},
		"its kubeconfig has another name, as after an upgrade": {
			change: func(e *env, _ *testHost) {
				original := kcptest.Get(e, e.secrets(), "dev-kubeconfig").Data[v1alpha1.KubeconfigKey]
				config, err := clientcmd.Load(original)
				require.NoError(e, err)
				renamed := bytes.ReplaceAll(original, []byte(config.CurrentContext), []byte("dev"))
				kcptest.Edit(e, e.secrets(), "dev-kubeconfig", func(s *corev1.Secret) {
					s.Data[v1alpha1.KubeconfigKey] = renamed
				})
			},
			hasSecret: true, reason: v1alpha1.ReasonIssued,
		},
		"the Secret's other key is edited": {
			change: func(e *env, _ *testHost) {
				original := kcptest.Get(e, e.secrets(), "dev-kubeconfig").Data
				kcptest.Edit(e, e.secrets(), "dev-kubeconfig", func(s *corev1.Secret) {
					s.Data[v1alpha1.KubeconfigValueKey] = nil
				})
				e.settle()
				require.Equal(e, original, kcptest.Get(e, e.secrets(), "dev-kubeconfig").Data)
			},
			hasSecret: true, reason: v1alpha1.ReasonIssued,
		},
		"it moves to another Secret": {
			change: func(e *env, _ *testHost) {
				e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.KubeconfigSecretRef.Name = "new" })
			},
			revoked: true, reason: v1alpha1.ReasonIssued,
		},
		"it cannot move, as the namespace is missing": {
			change: func(e *env, _ *testHost) {
				e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.KubeconfigSecretRef.Namespace = "ci" })
			},
			hasSecret: true, reason: v1alpha1.ReasonNamespaceMissing,
		},
		"its Secret is deleted while it cannot move": {
			change: func(e *env, _ *testHost) {
				e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.KubeconfigSecretRef.Namespace = "ci" })
				remove(e, e.secrets(), "dev-kubeconfig")
			},
			revoked: true, reason: v1alpha1.ReasonNamespaceMissing,
		},
		"it moves once the namespace exists": {
			change: func(e *env, _ *testHost) {
				e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.KubeconfigSecretRef.Namespace = "ci" })
				create(e, kube.Namespaces.On(e.workspace), &corev1.Namespace{ObjectMeta: named("ci")})
				kcptest.Advance(maxBackoff)
			},
			revoked: true, reason: v1alpha1.ReasonIssued,
		},
		"it is switched off": {
			change: func(e *env, _ *testHost) {
				e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.IssueKubeconfig = new(false) })
			},
			revoked: true, reason: v1alpha1.ReasonDisabled,
		},
		"its Secret is deleted, and no other can be written": {
			change: func(e *env, h *testHost) {
				e.failRequests("create", "secrets")
				remove(e, e.secrets(), "dev-kubeconfig")
				require.Empty(e, adminFingerprints(h), "a failing write leaves no certificate behind")
			},
			revoked: true, reason: v1alpha1.ReasonWriteFailed,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", v1alpha1.ClusterSpec{})
				first := adminFingerprints(h)[0]
				test.change(e, h)
				e.expect("dev", v1alpha1.ConditionKubeconfigReady, test.reason)
				require.Equal(e, test.revoked, !slices.Contains(adminFingerprints(h), first), "revoked")
				require.Equal(e, test.hasSecret, kcptest.Get(e, e.secrets(), "dev-kubeconfig") != nil, "has its Secret")
			})
		})
	}
}

func TestACertificateIsListedBeforeItCanBeRead(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		var listed atomic.Int64
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Verb == "create" && r.Resource == "secrets" {
				record, err := h.dir.Cluster(h.ids()[0]).Load()
				listed.Store(int64(len(record.AdminCertificates)))
				return err
			}
			return nil
		})
		e.create("dev", v1alpha1.ClusterSpec{})
		require.EqualValues(e, 1, listed.Load())
	})
}

func TestARenewalLeavesTheOldCertificateUntilItExpires(t *testing.T) {
	run(t, func(e *env) {
		const lifetime = 3 * time.Minute
		h := e.startHost(options{settings: func(s *scope.Settings) { s.KubeconfigLifetime = lifetime }})
		e.create("dev", v1alpha1.ClusterSpec{})
		first := adminFingerprints(h)
		kcptest.Advance(lifetime*2/3 - 5*time.Second)
		require.Equal(e, first, adminFingerprints(h))
		kcptest.Advance(5 * time.Second)
		require.Len(e, adminFingerprints(h), 2)
		require.Contains(e, adminFingerprints(h), first[0])
		kcptest.Advance(lifetime * 2 / 3)
		require.NotContains(e, adminFingerprints(h), first[0])
	})
}

func TestWhatAKilledProviderListedIsRevoked(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		h.stop()
		record := h.record("dev")
		delivered := record.AdminCertificates[0]
		superseded, undelivered := delivered, delivered
		superseded.Fingerprint, superseded.Series = "superseded", "earlier"
		undelivered.Fingerprint = "undelivered"
		record.AdminCertificates = []state.Credential{superseded, delivered, undelivered}
		require.NoError(e, h.folder("dev").Save(record))
		h.start()
		require.Equal(e, []state.Credential{delivered}, h.record("dev").AdminCertificates)
	})
}

func TestWhatRevokesACredential(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*env, *testHost)
		// reason is empty for a Credential that has gone.
		reason string
	}{
		"it is deleted": {change: func(e *env, _ *testHost) { remove(e, e.credentials(), "ci") }},
		"it expires": {
			change: func(*env, *testHost) { kcptest.Advance(time.Minute) }, reason: v1alpha1.ReasonExpired,
		},
		"its Secret is deleted": {
			change: func(e *env, _ *testHost) {
				remove(e, e.secrets(), kcptest.Get(e, e.credentials(), "ci").Secret().Name)
			},
			reason: v1alpha1.ReasonIssued,
		},
		"a Policy allows only shorter ones": {
			change: func(e *env, _ *testHost) {
				e.policy("team", v1alpha1.PolicySpec{MaxCredentialLifetime: duration(30 * time.Second)})
			},
			reason: v1alpha1.ReasonPolicyLimit,
		},
		"the operator restores a backup": {
			change: func(_ *env, h *testHost) {
				h.options.settings = func(s *scope.Settings) { s.AccessCutoff.Time = time.Now() }
				h.restart()
			},
			reason: v1alpha1.ReasonExpired,
		},
		"it is deleted while the Cluster's reconciliation hangs": {change: func(e *env, h *testHost) {
			e.kcp.Intercept(func(r kcptest.Request) error {
				if r.Resource == "clusters" && r.Subresource == "status" {
					<-r.Context.Done()
				}
				return nil
			})
			e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.RestartedAt = "now" })
			remove(e, e.credentials(), "ci")
			require.Empty(e, h.record("dev").CredentialCertificates)
			e.kcp.Intercept(nil)
			kcptest.Advance(reconcileTimeout + maxBackoff)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", v1alpha1.ClusterSpec{})
				e.credential(v1alpha1.CredentialSpec{})
				e.expectCredential(v1alpha1.ReasonIssued)
				issued := h.record("dev").CredentialCertificates
				require.Len(e, issued, 1)

				test.change(e, h)
				require.NotContains(e, h.record("dev").CredentialCertificates, issued[0])
				if test.reason == "" {
					require.Nil(e, kcptest.Get(e, e.credentials(), "ci"))
				} else {
					e.expectCredential(test.reason)
				}
			})
		})
	}
}

func TestWhyACredentialIsNotIssued(t *testing.T) {
	for reason, spec := range map[string]v1alpha1.CredentialSpec{
		v1alpha1.ReasonInvalidRequest:   {CertificateRequest: "garbled"},
		v1alpha1.ReasonSecretConflict:   {SecretRef: v1alpha1.SecretReference{Name: "theirs"}},
		v1alpha1.ReasonNamespaceMissing: {SecretRef: v1alpha1.SecretReference{Namespace: "ci"}},
	} {
		t.Run(reason, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				create(e, e.secrets(), &corev1.Secret{ObjectMeta: named("theirs")})
				e.create("dev", v1alpha1.ClusterSpec{})
				e.credential(spec)
				e.expectCredential(reason)
				require.Empty(e, h.record("dev").CredentialCertificates)
				remove(e, e.credentials(), "ci")
				require.NotNil(e, kcptest.Get(e, e.secrets(), "theirs"))
			})
		})
	}
}

func TestACredentialStaysWithItsFirstCluster(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.credential(v1alpha1.CredentialSpec{})
		e.expectCredential(v1alpha1.ReasonWaitingForCluster)
		e.create("dev", v1alpha1.ClusterSpec{})
		e.expectCredential(v1alpha1.ReasonIssued)
		remove(e, e.clusters, "dev")
		e.create("dev", v1alpha1.ClusterSpec{})
		e.expectCredential(v1alpha1.ReasonClusterDeleted)
		require.Empty(e, h.record("dev").CredentialCertificates)
	})
}

func TestABackupsCertificateCountsOnlyIfKCPStillShowsIt(t *testing.T) {
	for name, test := range map[string]struct {
		backup    func(state.Credential) any
		confirmed bool
	}{
		"it does": {func(c state.Credential) any { return []state.Credential{c} }, true},
		"it shows a later one": {func(c state.Credential) any {
			c.Certificate = "earlier"
			return []state.Credential{c}
		}, false},
		"the list is damaged": {func(state.Credential) any { return "damaged" }, false},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{})
				e.create("dev", v1alpha1.ClusterSpec{})
				e.credential(v1alpha1.CredentialSpec{})
				h.stop()
				record, file := h.record("dev"), h.folder("dev").UnconfirmedCredentialsFile()
				old := record.CredentialCertificates[0]
				record.CredentialCertificates = nil
				require.NoError(e, errors.Join(h.folder("dev").Save(record), state.Write(file, new(test.backup(old)))))
				h.start()
				require.Len(e, h.record("dev").CredentialCertificates, 1)
				listed := h.record("dev").CredentialCertificates[0]
				require.Equal(e, test.confirmed, listed.Fingerprint == old.Fingerprint)
				require.NoFileExists(e, file)
			})
		})
	}
}

func TestAJoinTokenGivesItsClusterANodeRoute(t *testing.T) {
	for reason, nodes := range map[string]scope.NodeSettings{
		v1alpha1.ReasonIssued:      {Address: netip.MustParseAddr("192.0.2.1"), FirstPort: 20000, LastPort: 29999},
		v1alpha1.ReasonNoNodeRoute: {},
	} {
		t.Run(reason, func(t *testing.T) {
			run(t, func(e *env) {
				h := e.startHost(options{settings: func(s *scope.Settings) { s.Nodes = nodes }})
				e.create("dev", v1alpha1.ClusterSpec{})
				tokens := kube.JoinTokens.On(e.workspace)
				create(e, tokens, &v1alpha1.JoinToken{ObjectMeta: named("node"), Spec: v1alpha1.JoinTokenSpec{
					ClusterName: "dev", SHA256: "digest", TTL: *duration(time.Minute),
				}})
				e.requireCondition(kcptest.Get(e, tokens, "node").Status.Conditions, v1alpha1.ConditionReady, reason)
				route := h.record("dev").Nodes
				require.Equal(e, nodes.Address.IsValid(), len(route.Tokens) == 1)

				kcptest.Advance(time.Minute)
				require.Nil(e, kcptest.Get(e, tokens, "node"))
				require.Empty(e, h.record("dev").Nodes.Tokens)
				require.Equal(e, route.Endpoint, h.record("dev").Nodes.Endpoint, "nodes outlive their tokens")
			})
		})
	}
}
