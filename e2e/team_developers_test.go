//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func annotationOf(t *testing.T, w stack.Workspace, key string, object ...string) string {
	t.Helper()
	return jsonPath(t, w.Login, "{.metadata.annotations."+strings.ReplaceAll(key, ".", `\.`)+"}", object...)
}

func offClusterYAML(name, annotations string) string {
	return fmt.Sprintf(`{apiVersion: slipway.dev/v1alpha1, kind: Cluster, metadata: {name: %s, annotations: {%s}},
  spec: {power: "Off", mount: false}}`, name, annotations)
}

// addDeveloper gives a user the developer role, and waits until it is in effect.
func addDeveloper(t *testing.T, admin stack.Workspace, user string) stack.Workspace {
	t.Helper()
	admin.Grant(t, "developer", "--user", user)
	developer := admin.As(t, user)
	probe := developer.Kubectl("create", "--dry-run=server", "-f", "-")
	probe.WithStdin(offClusterYAML("probe", "slipway.dev/owner: other")).RetryUntilStderr(t, "only an admin can change")
	return developer
}

// issuedLogin has the plugin create a Credential.
func issuedLogin(t *testing.T, w stack.Workspace, cluster, role string) stack.Login {
	t.Helper()
	return w.Instance.Login(t, []byte(w.Plugin("kubeconfig", cluster, "--role", role).Run(t)))
}

// team is a workspace with an admin and two developers, who each have a cluster of their own name.
type team struct {
	admin, bob, member stack.Workspace
	bobs, members      stack.Cluster
}

func TestDevelopers(t *testing.T) {
	parallel(t, 90*time.Second)
	admin := shared.Workspace(t, stack.Bound, "alice")
	s := &team{admin: admin, bob: addDeveloper(t, admin, "bob"), member: addDeveloper(t, admin, "member")}
	s.bob.Plugin("create", "bob", "--mount=false").Run(t)
	s.member.Plugin("create", "member", "--mount=false", "--secrets=false").Run(t)
	s.bobs, s.members = admin.Connect(t, "bob"), admin.Connect(t, "member")
	s.bob.Plugin("snapshot", "bob", "bobs").Run(t)
	s.member.Plugin("snapshot", "member", "members").Run(t)

	t.Run("each object names its creator, whatever a client writes", s.testCreator)
	t.Run("a developer is admin of their own cluster", s.testOwnCluster)
	t.Run("a developer cannot enter, copy, restore or delete another's", s.testOthersCluster)
	t.Run("a role in the other clusters gives only that role", s.testGivenRole)
	t.Run("a developer can undo their own mistakes, and nobody else's", s.testUndo)
	t.Run("an admin hands a cluster over", s.testHandOver)
	t.Run("revoke ends all that one person was issued", s.testRevoke)
	t.Run("an undelete brings back nothing that revoke ended", s.testRevokeWhileDeleted)
}

func (s *team) testCreator(t *testing.T) {
	const key = v1alpha1.CreatedByAnnotation
	assert.Equal(t, "bob", annotationOf(t, s.admin, key, "cluster/bob"))
	assert.Equal(t, "member", annotationOf(t, s.admin, key, "snapshot/members"))

	s.admin.Apply(t, offClusterYAML("forged", key+": bob, other: kept"))
	for _, change := range []string{key + "=bob", key + "-"} {
		s.admin.Kubectl("annotate", "--overwrite", "cluster/forged", change).Run(t)
		assert.Equal(t, "alice", annotationOf(t, s.admin, key, "cluster/forged"))
	}
	assert.Equal(t, "kept", annotationOf(t, s.admin, "other", "cluster/forged"))

	assert.Regexp(t, `(?m)^forged .* alice$`, s.bob.Plugin("list").Run(t))
	assert.Equal(t, "cluster.slipway.dev/bob\n", s.bob.Plugin("list", "--mine", "-o", "name").Run(t))
	s.admin.Plugin("delete", "--purge", "forged").Run(t)
}

func (s *team) testOwnCluster(t *testing.T) {
	for _, login := range []stack.Login{s.bob.Virtual(t, s.bobs), issuedLogin(t, s.bob, "bob", "admin")} {
		login.Kubectl("get", "secrets", "-n", "kube-system").Run(t)
	}
	stack.Contains(t, s.bob.Plugin("audit", "bob").Run(t), `"slipway.dev/created-by":["bob"]`)
	s.bob.Patch(t, "bob", `{"idleTimeout":"1h"}`)
	s.bob.Plugin("clone", "bobs", "copy", "--power=Off", "--mount=false").Run(t)
	s.bob.Plugin("delete", "--purge", "copy").Run(t)

	key := newAgeKey(t)
	key.importFrom(s.bob, key.export(s.bob, "cluster/bob").Run(t)).Run(t)
	key.export(s.bob, "snapshot/members").Fails(t, "belongs to member")

	t.Log("the plugin needs no Secret")
	desk := stack.Workspace{Login: s.bob.WithToken(t, shared.Token("bob")), Path: s.bob.Path}
	desk.Plugin("use", "bob").Run(t)
	desk.Kubectl("get", "secrets", "-n", "kube-system").Run(t)
	desk.Plugin("run", "--secrets=false", "--mount=false", "--", "kubectl", "get", "secrets").Run(t)
}

func (s *team) testOthersCluster(t *testing.T) {
	bob := s.bob
	assertStatus(t, http.StatusForbidden, bob.Virtual(t, s.members).Config(t), "/version")
	bob.Kubectl("get", "secret", "member-kubeconfig").Fails(t, "Forbidden")
	s.member.Apply(t, credentialYAML("members", "member", "role: view"))
	for _, object := range []string{"cluster/member", "snapshot/members", "credential/members"} {
		bob.Kubectl("delete", object).Fails(t, "belongs to member")
		bob.Kubectl("annotate", object, "slipway.dev/owner=bob").Fails(t, "belongs to member")
	}
	collection := "/clusters/" + bob.Path + stack.APIPath + "/credentials?fieldSelector=metadata.name=members"
	bob.Kubectl("delete", "--raw", collection).Fails(t, "cannot deletecollection")
	assertRefused(t, bob.TryPatch(t, "member", `{"restore":{"snapshot":"bobs"}}`), "belongs to member")
	assertRefused(t, bob.TryPatch(t, "bob", `{"restore":{"snapshot":"members"}}`), "own no Snapshot members")

	const claim = `metadata: {annotations: {slipway.dev/same-owner: "true"}, `
	for manifest, want := range map[string]string{
		credentialYAML("c", "member", "role: view"):           "own no Cluster member",
		credentialYAML("c", "later", "role: admin"):           "own no Cluster later",
		snapshotYAML("s", "member"):                           "own no Cluster member",
		stack.PoolYAML("p", "member", "small", ""):            "own no Cluster member",
		stack.ClusterYAML("c", "{from: {snapshot: members}}"): "own no Snapshot members",

		strings.Replace(snapshotYAML("s", "member"), "metadata: {", claim, 1): "own no",

		offClusterYAML("c", "slipway.dev/undeleted-from: member-abcdef"): "only Slipway can set",
		credentialYAML("c", "bob", "role: view, secretFormat: ArgoCD"):   "permission to create Secrets",
		stack.ClusterYAML("c", "{kubeconfigSecretRef: {name: trusted}}"): "permission to create Secrets",
		stack.ClusterYAML("c", "{secrets: {access: ReadWrite}}"):         "let the cluster write the Vault",
	} {
		assertRefused(t, bob.TryApply(t, manifest), want)
	}
}

func (s *team) testGivenRole(t *testing.T) {
	binding := s.admin.Grant(t, "view", "--user", "bob")
	defer s.admin.Kubectl("delete", "clusterrolebinding", binding).Run(t)
	virtual := s.bob.Virtual(t, s.members)
	virtual.Kubectl("get", "namespaces").Retry(t)
	for _, login := range []stack.Login{virtual, issuedLogin(t, s.bob, "member", "view")} {
		login.Kubectl("get", "secrets").Fails(t, "Forbidden")
	}
	s.bob.Plugin("kubeconfig", "member", "--role", "edit").Fails(t, "do not have the role edit")
}

func (s *team) testUndo(t *testing.T) {
	s.member.Plugin("restore", "member", "members").Run(t)
	undo := jsonPath(t, s.member.Login, "{.items[0].metadata.name}", "snapshots", "-l", v1alpha1.CauseLabel)
	assert.Empty(t, annotationOf(t, s.admin, v1alpha1.CreatedByAnnotation, "snapshot", undo))
	s.bob.Kubectl("delete", "snapshot", undo).Fails(t, "belongs to member")
	s.member.Kubectl("delete", "snapshot", undo).Run(t)

	s.member.Plugin("delete", "member").Run(t)
	s.bob.Plugin("undelete", "member").Fails(t, "belongs to member")
	kept := jsonPath(t, s.bob.Login, `{.items[?(@.status.clusterName=="member")].metadata.name}`, "deletedclusters")
	s.bob.Plugin("delete", "--purge", kept).Fails(t, "belongs to member")
	s.member.Plugin("undelete", "member").Run(t)
	stack.Eventually(t, "the owner's role", func() error {
		return s.member.Virtual(t, s.members).GetJSON(t, "/api/v1/secrets", nil)
	})
}

func (s *team) testHandOver(t *testing.T) {
	asBob, asMember := s.bob.Virtual(t, s.members), s.member.Virtual(t, s.members)
	watch := watchNamespaces(t, asMember)
	s.admin.Kubectl("annotate", "--overwrite", "cluster/member", v1alpha1.OwnerAnnotation+"=bob").Run(t)
	requireEndsWithin(t, watch, 10*time.Second)
	asBob.Kubectl("get", "secrets").Retry(t)
	assertRefused(t, s.member.TryPatch(t, "member", `{"power":"Off"}`), "belongs to bob")

	s.admin.Kubectl("annotate", "--overwrite", "cluster/member", v1alpha1.OwnerAnnotation+"=member").Run(t)
	asMember.Kubectl("get", "secrets").Retry(t)
}

func (s *team) testRevoke(t *testing.T) {
	// Bob can also read one shared kubeconfig.
	pipeline := newCredential(t, s.admin, "pipeline", "member", "role: edit")
	s.admin.Kubectl("create", "role", "read", "--verb=get", "--resource=secrets",
		"--resource-name=pipeline-credential").Run(t)
	s.admin.Kubectl("create", "rolebinding", "read", "--role=read", "--user=bob", "--user=viewer").Run(t)

	issued := issuedLogin(t, s.bob, "bob", "admin")
	revoked := []stack.Login{
		issued, withoutServerName(t, issued), signedLogin(t, issued, "backdoor", "slipway:admin"),
		s.bob.Virtual(t, s.bobs), pipeline,
	}
	kept := []stack.Login{s.bobs.Login, s.members.Login, issuedLogin(t, s.member, "member", "admin")}
	var watches []*http.Response
	for _, login := range revoked {
		watches = append(watches, watchNamespaces(t, login))
	}

	s.member.Plugin("revoke", "--user", "bob").Fails(t, "only the workspace's admin")
	s.admin.Plugin("revoke", "--user", "bobb").Fails(t, `names the user "bobb"`)
	dryRun := s.admin.Plugin("revoke", "--user", "bob", "--dry-run").Run(t)
	stack.Contains(t, dryRun, "would delete credential/bob-admin-")
	requireAuthenticated(t, issued)

	report := s.admin.Plugin("revoke", "--user", "bob", "-A").Run(t)
	stack.Contains(t, report, "done: renew secret/default/pipeline-credential", "bob owns cluster/bob", " bobs")
	for i, login := range revoked {
		err := login.GetJSON(t, "/api/v1/namespaces", nil)
		require.True(t, apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err), "login %d: %v", i, err)
		requireEndsWithin(t, watches[i], 2*time.Second)
	}
	for _, login := range append(kept, credentialLogin(t, s.admin, "pipeline")) {
		requireAuthenticated(t, login)
	}
	s.bob.Plugin("kubeconfig", "bob", "--role", "admin").Fails(t, "lack permission")
	assert.Equal(t, "viewer", jsonPath(t, s.admin.Login, "{.subjects[*].name}", "rolebinding/read"))

	t.Log("an admin could read the admin kubeconfigs")
	s.admin.Kubectl("create", "clusterrolebinding", "second", "--clusterrole=cluster-admin", "--user=admin2").Run(t)
	s.admin.Plugin("revoke", "--user", "admin2").Run(t)
	requireUnauthorized(t, s.members.Login)
	requireAuthenticated(t, s.admin.Connect(t, "member").Login)
}

func (s *team) testRevokeWhileDeleted(t *testing.T) {
	adminLogin := s.admin.Connect(t, "member").Login
	signed := signedLoginAfterRevocation(t, adminLogin)
	s.admin.Plugin("delete", "member").Run(t)

	s.admin.Kubectl("create", "clusterrolebinding", "third", "--clusterrole=cluster-admin", "--user=admin3").Run(t)
	stack.Contains(t, s.admin.Plugin("revoke", "--user", "admin3").Run(t), "deletedcluster/member-")
	s.admin.Plugin("undelete", "member").Run(t)
	requireAuthenticated(t, s.admin.Connect(t, "member").Login)
	requireUnauthorized(t, adminLogin)
	requireUnauthorized(t, signed)
}

func TestWhileTheWebhookIsAway(t *testing.T) {
	parallel(t, 20*time.Second)
	const key = v1alpha1.CreatedByAnnotation
	host := stack.StartStandalone(t, shared)
	plain, admin := host.Workspace(t), host.Workspace(t)
	bob := addDeveloper(t, admin, "bob")
	for _, w := range []stack.Workspace{plain, admin} {
		w.Apply(t, offClusterYAML("alices", ""))
	}

	t.Log("without the provider, creators are recorded, and only a workspace with developers takes no writes")
	host.StopProvider(t)
	plain.Apply(t, offClusterYAML("named", ""))
	assert.Equal(t, "alice", annotationOf(t, plain, key, "cluster/named"))
	bob.Kubectl("delete", "cluster/alices").Fails(t, "provider did not answer")

	t.Log("a role that is applied meanwhile stays read-only")
	plain.Grant(t, "developer", "--user", "bob")
	plain.As(t, "bob").Kubectl("get", "clusters").Retry(t)
	plain.As(t, "bob").Kubectl("delete", "cluster/alices").Fails(t, "cannot delete")

	t.Log("without the front, a new object names nobody, and no annotation can be forged")
	host.StopFront(t)
	plain.Apply(t, offClusterYAML("unnamed", ""))
	assert.Empty(t, annotationOf(t, plain, key, "cluster/unnamed"))
	assertRefused(t, plain.TryApply(t, offClusterYAML("forged", key+": bob")), "do-not-set-or-change-created-by")
	for _, change := range []string{key + "=bob", key + "-"} {
		plain.Kubectl("annotate", "--overwrite", "cluster/alices", change).Fails(t, "do-not-set-or-change-created-by")
	}
	bob.Kubectl("delete", "cluster/alices").Fails(t, "developers.slipway.dev")

	t.Log("a restart drops no workspace, and deleting the role does")
	host.StartFront(t)
	host.StartProvider(t)
	for _, developer := range []stack.Workspace{bob, plain.As(t, "bob")} {
		developer.Kubectl("delete", "cluster/alices").RetryUntilStderr(t, "belongs to alice")
	}
	admin.Kubectl("delete", "-f", stack.Bin("../config/samples/rbac/developer.yaml")).Run(t)
	admin.Kubectl("delete", "cluster/alices").Retry(t)

	t.Log("without its Secrets, the role becomes read-only, even if they go while the provider is down")
	host.StopProvider(t)
	plain.Kubectl("delete", "secret", "slipway-developer-role", v1alpha1.ReviewerToken().Name).Run(t)
	host.StartProvider(t)
	plain.As(t, "bob").Kubectl("delete", "cluster/alices").RetryUntilStderr(t, "cannot delete resource")
	plain.Kubectl("get", "cluster/alices").Run(t)
}
