//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// waitForWarning waits for a Warning Event about an object in the default namespace, with text in its message.
func waitForWarning(t *testing.T, c stack.Cluster, name, text string) {
	t.Helper()
	events := c.Client(t).CoreV1().Events("default")
	stack.Eventually(t, fmt.Sprintf("the warning %q about %s", text, name), func() error {
		list, err := events.List(t.Context(),
			metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + name})
		if err != nil {
			return err
		}
		var messages []string
		for _, event := range list.Items {
			messages = append(messages, event.Message)
		}
		return stack.Expect(strings.Contains(strings.Join(messages, "\n"), text), "its Events say %q", messages)
	})
}

func waitForSecretsReady(t *testing.T, w stack.Workspace, reason string, wanted ...string) {
	t.Helper()
	w.WaitForReason(t, "dev", v1alpha1.ConditionSecretsReady, reason, wanted...)
}

// pushSecretYAML returns a PushSecret that writes the key "key" of a Secret to app/NAME. ESO gives it a finalizer.
func pushSecretYAML(name, secret string) string {
	return fmt.Sprintf(`
apiVersion: external-secrets.io/v1alpha1
kind: PushSecret
metadata: {name: %[1]q}
spec:
  deletionPolicy: Delete
  secretStoreRefs: [{kind: ClusterSecretStore, name: workspace}]
  selector: {secret: {name: %[2]s}}
  data: [{match: {secretKey: key, remoteRef: {remoteKey: app/%[1]s, property: key}}}]
`, name, secret)
}

// marker ends every secret value in TestSecretsReachAClusterWithNoNodes, so that a leaked value can be found.
const marker = "-q7Zk"

// syncTest is a cluster that may read only the path "app" of its workspace's Vault.
type syncTest struct {
	w stack.Workspace
	c stack.Cluster
}

func TestSecretsReachAClusterWithNoNodes(t *testing.T) {
	parallel(t, 70*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Secret("put", "app/db", "password=db"+marker).Run(t)
	w.Secret("put", "apple", "password=outside"+marker).Run(t)
	c := w.Create(t, "dev", "--mount=false", "--secrets-paths", "app")
	waitForSecretsReady(t, w, v1alpha1.ReasonIdle)
	s := syncTest{w, c}

	t.Run("ESO is installed, and does not run without work", func(t *testing.T) {
		assert.Empty(t, shared.Status(t).PIDs("eso", c.ID()))
		assert.Equal(t, 20, strings.Count(c.Kubectl("get", "crds", "-o", "name").Run(t), "external-secrets.io"))
	})
	t.Run("the spec bounds what the cluster reads and writes", s.testAccess)
	t.Run("an ExternalSecret follows new versions", s.testSync)
	t.Run("the webhook refuses an invalid ExternalSecret", func(t *testing.T) {
		err := c.TryApply(t, `{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: empty},
  spec: {secretStoreRef: {name: workspace}}}`)
		assertRefused(t, err, "denied the request", "either data or dataFrom")
	})
	t.Run("a killed ESO comes back, and no apply fails meanwhile", func(t *testing.T) {
		s.sync(t, "before-the-kill")
		for _, pid := range shared.WaitForPIDs(t, "eso", c.ID(), 2) {
			stack.Kill(t, pid)
		}
		s.sync(t, "after-the-kill")
	})
	t.Run("neither ESO nor an editor is an admin", s.testRights)
	t.Run("no value is in kcp, an Event or a file", s.testNoLeak)
	t.Run("ESO stops when its objects have gone", func(t *testing.T) {
		s.sync(t, "last")
		c.Kubectl("delete", "externalsecrets,pushsecrets", "--all").Run(t)
		waitForSecretsReady(t, w, v1alpha1.ReasonIdle)
		shared.WaitForPIDs(t, "eso", c.ID(), 0)
	})
	t.Run("a PushSecret can be deleted after its access has been withdrawn", s.testWithdrawnAccess)
}

// sync creates an ExternalSecret for app/db, and waits for its Secret.
func (s syncTest) sync(t *testing.T, name string) {
	t.Helper()
	s.c.Apply(t, stack.ExternalSecretYAML(name, "app/db", "1h"))
	waitForSecretValue(t, s.c, name, "password", "db"+marker)
}

func (s syncTest) testAccess(t *testing.T) {
	w, c := s.w, s.c
	t.Log("a PushSecret, which the webhook does not see, starts ESO, and is refused by default")
	c.Apply(t, secretYAML("made-here", "key", "pushed"+marker), pushSecretYAML("pushed", "made-here"))
	waitForWarning(t, c, "pushed", "permission denied")
	w.Secret("get", "app/pushed").Fails(t, "there is no secret")
	waitForSecretsReady(t, w, v1alpha1.ReasonStoreValid)

	t.Log("a path outside spec.secrets.paths is refused")
	s.sync(t, "inside")
	c.Apply(t, stack.ExternalSecretYAML("outside", "apple", "1h"))
	waitForWarning(t, c, "outside", "permission denied")
	c.Kubectl("get", "secret", "outside").Fails(t, "NotFound")

	t.Log("both work once the spec allows them")
	w.Patch(t, "dev", `{"secrets":{"access":"ReadWrite","paths":null}}`)
	waitForSecretValue(t, c, "outside", "password", "outside"+marker)
	c.Wait(t, "condition=Ready", "pushsecret", "pushed")
	assert.Equal(t, "pushed"+marker, w.Secret("get", "app/pushed", "key").Run(t))
	w.WaitForUsage(t, v1alpha1.LimitVaultSecrets, 3, 3)

	t.Log("the PushSecret's delete can be undone, and the Vault's audit log has all that the cluster did")
	c.Kubectl("delete", "pushsecret", "pushed").Run(t)
	w.Secret("get", "app/pushed").Fails(t, "is deleted")
	w.Secret("undelete", "app/pushed").Run(t)
	assert.Equal(t, "pushed"+marker, w.Secret("get", "app/pushed", "key").Run(t))
	assert.NotContains(t, w.Vault(t).CLI(t, "kv", "metadata", "get", "secret/app/pushed").Run(t), "external-secrets")
	assert.Subset(t, vaultAuditLog(t, w), []string{
		"dev read app/db 200", "dev read apple 403", "dev write app/pushed 200", "dev delete app/pushed 204",
	})
}

func (s syncTest) testSync(t *testing.T) {
	w, c := s.w, s.c
	w.Secret("put", "app/rotated", "password=first"+marker).Run(t)
	c.Apply(t, stack.ExternalSecretYAML("rotated", "app/rotated", "1s"))
	waitForSecretValue(t, c, "rotated", "password", "first"+marker)
	w.Secret("put", "app/rotated", "password=second"+marker).Run(t)
	waitForSecretValue(t, c, "rotated", "password", "second"+marker)

	t.Log("binary values, and a search by name")
	w.Secret("put", "app/blob", "blob=-").WithStdin(everyByte).Run(t)
	c.Apply(t, `{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: forms}, spec: {
  secretStoreRef: {kind: ClusterSecretStore, name: workspace},
  data: [{secretKey: blob, remoteRef: {key: app/blob, property: blob, decodingStrategy: Base64}}],
  dataFrom: [{find: {path: app, name: {regexp: db}}}]}}`)
	waitForSecretValue(t, c, "forms", "blob", everyByte)
	waitForSecretValue(t, c, "forms", "app_db", `{"password":"db`+marker+`"}`)

	stack.Contains(t, w.Plugin("audit", "dev").Run(t), `"username":"slipway:external-secrets"`)
	stack.Contains(t, w.Plugin("logs", "dev", "--external-secrets").Run(t), "starting manager")
}

func (s syncTest) testRights(t *testing.T) {
	w, c := s.w, s.c
	assertCannotCreate := func(resource string, identity ...string) {
		t.Helper()
		args := append([]string{"auth", "can-i", "create", resource}, identity...)
		assert.Regexp(t, "^no", c.Kubectl(args...).Try(t.Context()).Stdout, "%v", args)
	}
	for _, resource := range []string{"clusterrolebindings", "pods"} {
		assertCannotCreate(resource, "--as", "slipway:external-secrets")
	}
	for _, resource := range []string{"externalsecrets", "secretstores", "pushsecrets"} {
		assertCannotCreate(resource, "--as", "someone", "--as-group", "slipway:edit")
	}

	t.Log("an editor writes ExternalSecrets only with the verb read on the Vault, or by the admin's grant")
	s.sync(t, "existing")
	w.Grant(t, "edit", "--user=editor", "--user=member")
	w.Grant(t, "secrets-read", "--user=member")
	c.Kubectl("create", "rolebinding", "robot", "--clusterrole=edit", "--serviceaccount=default:default").Run(t)
	editor, reader := w.As(t, "editor").Virtual(t, c), w.As(t, "member").Virtual(t, c)
	create := func(user stack.Login, flags ...string) stack.Command {
		args := append([]string{"create", "--dry-run=server", "-f", "-"}, flags...)
		return user.Kubectl(args...).WithStdin(stack.ExternalSecretYAML("new", "app/db", "1h"))
	}
	create(reader).Retry(t)
	create(reader, "--namespace=kube-system").Fails(t, "cannot create")
	create(editor).Fails(t, "cannot create")
	create(editor, "--as=system:serviceaccount:default:default").Fails(t, "cannot create")
	const redirect = `{"spec":{"dataFrom":[{"extract":{"key":"apple"}}]}}`
	editor.Kubectl("patch", "externalsecret", "existing", "--type=merge", "-p", redirect).Fails(t, "cannot patch")

	c.Kubectl("create", "rolebinding", "granted", "--clusterrole", v1alpha1.ExternalSecretsWriter,
		"--user=kcp:editor").Run(t)
	create(editor).Retry(t)
}

func (s syncTest) testNoLeak(t *testing.T) {
	// A template that fails has the value in its error.
	s.sync(t, "plain")
	s.c.Apply(t, `{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: mistake}, spec: {
  secretStoreRef: {kind: ClusterSecretStore, name: workspace}, dataFrom: [{extract: {key: app/db}}],
  target: {template: {data: {when: '{{ .password | mustToDate "2006" }}'}}}}}`)
	waitForWarning(t, s.c, "mistake", "mustToDate")

	assert.NotContains(t, s.w.Kubectl("get", "vaults,clusters,events", "-A", "-o", "json").Run(t), marker)
	assert.NotContains(t, s.c.Kubectl("get", "events", "-A", "-o", "json").Run(t), marker)
	for _, dir := range []string{filepath.Join("clusters", s.c.ID()), "logs", "vault", "workspaces"} {
		require.NoError(t, filepath.WalkDir(filepath.Join(shared.Dir, dir),
			func(path string, entry fs.DirEntry, err error) error {
				if err != nil || !entry.Type().IsRegular() {
					return nil //nolint:nilerr // files come and go
				}
				content, _ := os.ReadFile(path)
				return stack.Expect(!bytes.Contains(content, []byte(marker)), "a value is in %s", path)
			}))
	}
}

// testWithdrawnAccess checks that ESO's finalizer does not block a deletion that ESO can no longer carry out.
func (s syncTest) testWithdrawnAccess(t *testing.T) {
	w, c := s.w, s.c
	withdrawals := []struct{ name, patch string }{
		{"read-only", `{"secrets":{"access":"ReadOnly"}}`},
		{"off", `{"secrets":{"enabled":false}}`},
	}
	w.Patch(t, "dev", `{"secrets":{"access":"ReadWrite"}}`)
	c.Apply(t, secretYAML("source", "key", "value"))
	for _, withdrawal := range withdrawals {
		c.Apply(t, pushSecretYAML(withdrawal.name, "source"))
	}
	c.Wait(t, "condition=Ready", "pushsecrets", "--all")

	for _, withdrawal := range withdrawals {
		w.Patch(t, "dev", withdrawal.patch)
		w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
		c.Kubectl("delete", "pushsecret", withdrawal.name, "--timeout", stack.Timeout.String()).Run(t)
		w.Secret("get", "app/"+withdrawal.name, "key").Run(t)
	}
}
