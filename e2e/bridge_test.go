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

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// awaitValue waits until a Secret in the default namespace has a value.
func awaitValue(t *testing.T, c stack.Cluster, name, key, want string) {
	t.Helper()
	secrets := c.Client(t).CoreV1().Secrets("default")
	stack.Eventually(t, "the Secret "+name, func() error {
		secret, err := secrets.Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return stack.Holds(string(secret.Data[key]) == want, "%s is %q", key, secret.Data[key])
	})
}

// awaitRefusal waits until ESO has said why it cannot do what an object asks.
func awaitRefusal(t *testing.T, c stack.Cluster, name, why string) {
	t.Helper()
	events := c.Client(t).CoreV1().Events("default")
	stack.Eventually(t, name+" to be refused with "+why, func() error {
		list, err := events.List(t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + name})
		if err != nil {
			return err
		}
		var said []string
		for _, event := range list.Items {
			said = append(said, event.Message)
		}
		return stack.Holds(strings.Contains(strings.Join(said, "\n"), why), "its events say %q", said)
	})
}

func esoRuns(t *testing.T, in *stack.Instance, c stack.Cluster, want int) (pids []int) {
	t.Helper()
	stack.Eventually(t, fmt.Sprint(want, " processes of ESO"), func() error {
		pids = in.Status(t).PIDs("eso", c.ID())
		return stack.Holds(len(pids) == want, "there are %v", pids)
	})
	return pids
}

const pushSecret = `
apiVersion: external-secrets.io/v1alpha1
kind: PushSecret
metadata: {name: push}
spec:
  deletionPolicy: Delete
  secretStoreRefs: [{kind: ClusterSecretStore, name: workspace}]
  selector: {secret: {name: made-here}}
  data: [{match: {secretKey: key, remoteRef: {remoteKey: app/pushed, property: key}}}]
`

func TestSecretsReachAClusterWithNoNodes(t *testing.T) {
	t.Parallel()
	const first, second = "first-value-q7Zk", "second-value-q7Zk"
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Secret("put", "app/db", "password="+first).Run(t)
	w.Secret("put", "apple", "password=outside").Run(t)
	c := w.Create(t, "dev", "--secrets-paths", "app")
	w.AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
	if pids := shared.Status(t).PIDs("eso", c.ID()); len(pids) > 0 {
		t.Errorf("ESO runs with nothing to do: %v", pids)
	}
	if kinds := strings.Count(c.Kubectl("get", "crds", "-o", "name").Run(t), "external-secrets.io"); kinds != 20 {
		t.Errorf("the cluster has %d of ESO's 20 kinds", kinds)
	}

	t.Log("a PushSecret, which the webhook does not see, starts ESO, and is refused by default")
	c.Kubectl("create", "secret", "generic", "made-here", "--from-literal", "key=pushed-q7Zk").Run(t)
	c.Apply(t, pushSecret)
	awaitRefusal(t, c, "push", "permission denied")
	w.Secret("get", "app/pushed").Fails(t, "there is no secret")
	w.AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonStoreValid)

	t.Log("an ExternalSecret becomes a Secret, and follows new versions")
	c.Apply(t, stack.ExternalSecret("db", "app/db", "1s"))
	awaitValue(t, c, "db", "password", first)
	w.Secret("put", "app/db", "password="+second).Run(t)
	awaitValue(t, c, "db", "password", second)
	w.Secret("put", "app/blob", "blob=-").With(everyByte).Run(t)
	c.Apply(t, `{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: forms}, spec: {
  secretStoreRef: {kind: ClusterSecretStore, name: workspace},
  data: [{secretKey: blob, remoteRef: {key: app/blob, property: blob, decodingStrategy: Base64}}],
  dataFrom: [{find: {path: app, name: {regexp: db}}}]}}`)
	awaitValue(t, c, "forms", "blob", everyByte)
	awaitValue(t, c, "forms", "app_db", `{"password":"`+second+`"}`)

	t.Log("what is outside spec.secrets.paths is refused, and so is an invalid ExternalSecret")
	c.Apply(t, stack.ExternalSecret("outside", "apple", "1h"))
	awaitRefusal(t, c, "outside", "permission denied")
	c.Kubectl("get", "secret", "outside").Fails(t, "NotFound")
	c.Kubectl("apply", "-f", "-").With("{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: empty}, spec: {secretStoreRef: {name: workspace}}}").
		Fails(t, "denied the request", "either data or dataFrom")

	t.Log("both work once the spec allows them")
	w.Patch(t, "dev", `{"secrets":{"access":"ReadWrite","paths":null}}`)
	awaitValue(t, c, "outside", "password", "outside")
	c.Await(t, "condition=Ready", "pushsecret", "push")
	if got := w.Secret("get", "app/pushed", "key").Run(t); got != "pushed-q7Zk" {
		t.Errorf("the pushed value is %q", got)
	}

	t.Log("a killed ESO comes back, and no apply fails meanwhile")
	for _, pid := range esoRuns(t, shared, c, 2) {
		stack.Kill(t, pid)
	}
	c.Apply(t, stack.ExternalSecret("later", "app/db", "1h"))
	awaitValue(t, c, "later", "password", second)

	t.Log("neither ESO nor an editor is the cluster's admin")
	can := func(want string, args ...string) {
		t.Helper()
		if got := c.Kubectl(append([]string{"auth", "can-i"}, args...)...).Try(t.Context()).Stdout; !strings.HasPrefix(got, want) {
			t.Errorf("can-i %v: %s", args, got)
		}
	}
	can("no", "create", "clusterrolebindings", "--as", "slipway:external-secrets")
	can("no", "create", "pods", "--as", "slipway:external-secrets")
	for kind, want := range map[string]string{"externalsecrets": "no", "secretstores": "no", "pushsecrets": "no"} {
		can(want, "create", kind, "--as", "someone", "--as-group", "slipway:edit")
	}

	t.Log("an editor writes ExternalSecrets only with the verb read on the Vault, or by the admin's grant")
	w.Grant(t, "edit", "--user=editor", "--user=member")
	w.Grant(t, "secrets-read", "--user=member")
	c.Kubectl("create", "rolebinding", "robot", "--clusterrole=edit", "--serviceaccount=default:default").Run(t)
	virtual := w.Virtual(t, c)
	editor, reader := virtual.WithToken(t, shared.Token("editor")), virtual.WithToken(t, shared.Token("member"))
	create := func(as stack.Login, flags ...string) stack.Command {
		return as.Kubectl(append([]string{"create", "--dry-run=server", "-f", "-"}, flags...)...).With(stack.ExternalSecret("new", "app/db", "1h"))
	}
	stack.Eventually(t, "the reader's right", func() error { return create(reader).Try(t.Context()).Err() })
	create(reader, "--namespace=kube-system").Fails(t, "cannot create")
	create(editor).Fails(t, "cannot create")
	create(editor, "--as=system:serviceaccount:default:default").Fails(t, "cannot create")
	editor.Kubectl("patch", "externalsecret", "db", "--type=merge", "-p", `{"spec":{"dataFrom":[{"extract":{"key":"apple"}}]}}`).Fails(t, "cannot patch")
	c.Kubectl("create", "rolebinding", "granted", "--clusterrole", v1alpha1.ExternalSecretsWriter, "--user=kcp:editor").Run(t)
	stack.Eventually(t, "the admin's grant", func() error { return create(editor).Try(t.Context()).Err() })

	stack.Contains(t, w.Kubectl("slipway", "audit", "dev").Run(t), `"username":"slipway:external-secrets"`)
	stack.Contains(t, w.Kubectl("slipway", "logs", "dev", "--external-secrets").Run(t), "starting manager")

	c.Apply(t, `{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: mistake}, spec: {
  secretStoreRef: {kind: ClusterSecretStore, name: workspace}, dataFrom: [{extract: {key: app/db}}],
  target: {template: {data: {when: '{{ .password | mustToDate "2006" }}'}}}}}`)
	awaitRefusal(t, c, "mistake", "mustToDate")

	t.Log("no value is in kcp, in an Event, or in the clear in any file of the host's")
	if text := w.Kubectl("get", "vaults,clusters,events", "-A", "-o", "json").Run(t) + c.Kubectl("get", "events", "-A", "-o", "json").Run(t); strings.Contains(text, "q7Zk") {
		t.Errorf("a value is in:\n%s", text)
	}
	for _, dir := range []string{shared.ClusterDir(c.ID()), filepath.Join(shared.Dir, "logs"), filepath.Join(shared.Dir, "vault"), filepath.Join(shared.Dir, "workspaces")} {
		stack.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return nil //nolint:nilerr // files come and go
			}
			content, _ := os.ReadFile(path)
			return stack.Holds(!bytes.Contains(content, []byte("-q7Zk")), "a value is in %s", path)
		}))
	}

	t.Log("ESO stops when its objects have gone")
	c.Kubectl("delete", "externalsecrets,pushsecrets", "--all").Run(t)
	w.AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, v1alpha1.ReasonIdle)
	esoRuns(t, shared, c, 0)

	t.Log("the PushSecret's delete can be undone, and the Vault's audit log has what the cluster did")
	w.Secret("get", "app/pushed").Fails(t, "is deleted")
	w.Secret("undelete", "app/pushed").Run(t)
	require.Equal(t, "pushed-q7Zk", w.Secret("get", "app/pushed", "key").Run(t))
	require.NotContains(t, w.Vault(t).CLI(t, "kv", "metadata", "get", "secret/app/pushed").Run(t), "external-secrets")
	require.Subset(t, auditOf(t, w), []string{"dev read app/db 200", "dev read apple 403", "dev write app/pushed 200", "dev delete app/pushed 204"})
}

func TestTheBridgeIsPutBackAndCanBeSwitched(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Secret("put", "db", "password=one").Run(t)
	c := w.Create(t, "dev", "--secrets=false")
	reason := func(reason string) string {
		t.Helper()
		return w.AwaitReason(t, "dev", v1alpha1.ConditionSecretsReady, reason)
	}
	reason(v1alpha1.ReasonDisabled)
	if all := c.Kubectl("get", "crds,validatingwebhookconfigurations,clusterroles", "-o", "name").Run(t); strings.Contains(all, "external-secrets") {
		t.Errorf("with secrets off, the cluster has:\n%s", all)
	}

	t.Log("a tenant's own ESO is not overwritten")
	c.Apply(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: externalsecrets.external-secrets.io}, spec: {
  group: external-secrets.io, scope: Namespaced, names: {kind: ExternalSecret, plural: externalsecrets},
  versions: [{name: v9, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	w.Patch(t, "dev", `{"secrets":{"enabled":true}}`)
	stack.Contains(t, reason(v1alpha1.ReasonInstallConflict), "externalsecrets.external-secrets.io")
	c.Kubectl("delete", "crd", "externalsecrets.external-secrets.io").Run(t)
	reason(v1alpha1.ReasonIdle)

	t.Log("what is edited is put back")
	const store, webhook = "clustersecretstore/workspace", "validatingwebhookconfiguration/slipway-external-secrets"
	for object, edit := range map[string][2]string{
		store:                                  {`{"spec":{"controller":"other"}}`, "{.spec}"},
		webhook:                                {`{"webhooks":[]}`, "{.webhooks}"},
		"clusterrole/slipway:external-secrets": {`{"rules":[]}`, "{.rules}"},
		"clusterrolebinding/slipway:external-secrets": {`{"metadata":{"labels":null},"subjects":[]}`, "{.metadata.labels}{.subjects}"},
		"crd/pushsecrets.external-secrets.io":         {`{"spec":{"names":{"shortNames":["x"]}}}`, "{.spec.names}"},
	} {
		read := c.Kubectl("get", object, "-o", "jsonpath="+edit[1])
		before := read.Run(t)
		if edited := c.Kubectl("patch", object, "--type=merge", "-p", edit[0], "-o", "jsonpath="+edit[1]).Run(t); edited == before {
			t.Fatalf("the edit of %s changes nothing", object)
		}
		stack.Eventually(t, object+" to be put back", func() error { now := read.Run(t); return stack.Holds(now == before, "it is %s", now) })
	}

	t.Log("and so is what is deleted")
	for _, object := range []string{store, webhook, "namespace/slipway-system", "crd/clustersecretstores.external-secrets.io", "crd/externalsecrets.external-secrets.io"} {
		read := c.Kubectl("get", object, "-o", "jsonpath={.metadata.uid}")
		before := read.Run(t)
		c.Kubectl("delete", object, "--wait=false").Run(t)
		stack.Eventually(t, "a new "+object, func() error {
			now := read.Try(t.Context())
			return stack.Holds(now.Code == 0 && now.Stdout != before, "%+v", now)
		})
	}
	c.Await(t, "condition=Established", "crd/externalsecrets.external-secrets.io")
	c.Apply(t, stack.ExternalSecret("db", "db", "1h"))
	awaitValue(t, c, "db", "password", "one")

	t.Log("a keeper's restart rewrites none of it, and starts ESO again")
	versions := c.Kubectl("get", "crds,validatingwebhookconfigurations,clusterroles", "-l", "app.kubernetes.io/managed-by=slipway", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
	before := versions.Run(t)
	restarted(t, shared, "keeper", c.ID())
	pids := esoRuns(t, shared, c, 2)
	reason(v1alpha1.ReasonStoreValid)
	if after := versions.Run(t); after != before {
		t.Errorf("the versions were %s, and are %s", before, after)
	}

	t.Log("switched off, it takes its webhook, its store and its login away, and leaves the rest")
	w.Patch(t, "dev", `{"secrets":{"enabled":false}}`)
	reason(v1alpha1.ReasonDisabled)
	c.Kubectl("get", store).Fails(t, "NotFound")
	c.Kubectl("get", webhook).Fails(t, "NotFound")
	c.Kubectl("get", "externalsecret/db", "secret/db").Run(t)
	if stack.Alive(pids[0]) || stack.Alive(pids[1]) {
		t.Error("ESO still runs")
	}
	shared.VaultServer(t).AwaitAbsent(t, c.ID())

	t.Log("and it can be switched on again")
	w.Patch(t, "dev", `{"secrets":{"enabled":true}}`)
	c.Kubectl("delete", "secret", "db").Run(t)
	awaitValue(t, c, "db", "password", "one")
}
