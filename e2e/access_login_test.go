//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

// forgedIdentity holds every header that could make the front or the keeper trust a caller.
var forgedIdentity = http.Header{
	"X-Remote-User":   {"system:admin"},
	"X-Remote-Group":  {"system:masters"},
	"X-Forwarded-For": {"127.0.0.99"},
	"Slipway-Caller":  {base64.StdEncoding.EncodeToString([]byte(`{"user":"x","groups":["system:masters"]}`))},
}

func testKCPLogin(t *testing.T, w stack.Workspace, c stack.Cluster) {
	shared.Workspace(t, stack.Unbound, "bob")
	w.Kubectl("create", "clusterrolebinding", "member", "--clusterrole=system:kcp:workspace:access",
		"--user=member").Run(t)
	w.Grant(t, "view", "--user=viewer", "--user=system:admin")
	editors := w.Grant(t, "edit", "--group=editor-team")
	w.Grant(t, "admin", "--user=admin2")
	w.As(t, "admin2").Plugin("list").Retry(t)
	virtual, mount := w.Virtual(t, c), w.Mount(t, c)
	as := func(route stack.Login, user string) stack.Login { return route.WithToken(t, shared.Token(user)) }

	t.Run("roles on the virtual route", func(t *testing.T) { testRoles(t, c, virtual) })
	t.Run("roles on the mount", func(t *testing.T) { testRoles(t, c, mount) })
	t.Run("names arrive with a prefix", func(t *testing.T) {
		_, user := whoAmI(t, as(mount, "editor"), forgedIdentity)
		stack.Contains(t, user, `"kcp:editor"`, `"kcp:editor-team"`, `"kcp:system:authenticated"`, `"slipway:edit"`)
	})
	t.Run("without rights, a cluster looks absent", func(t *testing.T) {
		toAbsent := func(config *rest.Config) *rest.Config {
			config.Host = strings.TrimSuffix(config.Host, c.Name) + "absent"
			return config
		}
		for _, token := range []string{"", "bad", shared.Token("bob"), shared.Token("member")} {
			config := virtual.WithToken(t, token).Config(t)
			existing := fmt.Sprint(get(t, config, configMapsPath))
			assert.Equal(t, existing, fmt.Sprint(get(t, toAbsent(config), configMapsPath)))
		}
		assertStatus(t, http.StatusNotFound, toAbsent(virtual.Config(t)), configMapsPath)
	})
	t.Run("the edit role's bindings", func(t *testing.T) { testEditBindings(t, c, as(virtual, "editor")) })
	t.Run("the view and edit samples give no more", func(t *testing.T) { testSampleRoles(t, w) })
	t.Run("a removed binding ends open watches within 10 s", func(t *testing.T) {
		revoked := []*http.Response{watchNamespaces(t, as(virtual, "editor")), watchNamespaces(t, as(mount, "editor"))}
		const watchLater = configMapsPath + "?watch=true&fieldSelector=metadata.name=later"
		kept := send(t, as(mount, "viewer").Config(t), http.MethodGet, watchLater, "", nil)

		w.Kubectl("delete", "clusterrolebinding", editors, "--wait=false").Run(t)
		deadline := time.Now().Add(10 * time.Second)
		for _, watch := range revoked {
			requireEndsWithin(t, watch, time.Until(deadline))
		}
		assertStatus(t, http.StatusForbidden, as(virtual, "editor").Config(t), configMapsPath)

		<-time.After(time.Until(deadline)) // the viewer's watch must outlast the front's repeated reviews
		createConfigMap(t, c, "later")
		stack.Contains(t, readLine(t, kept.Body), "later")
	})
}

func testRoles(t *testing.T, c stack.Cluster, route stack.Login) {
	c.Apply(t, objectYAML("Secret", "s"))
	impersonating := forgedIdentity.Clone()
	impersonating.Set("Impersonate-User", "someone")
	impersonating.Set("Impersonate-Group", "system:masters")

	type codes struct{ read, write, readSecret, impersonate int }
	for _, caller := range []struct {
		name, token string
		want        codes
	}{
		{"nobody", "", codes{401, 401, 401, 401}},
		{"a bad token", "bad", codes{401, 401, 401, 401}},
		{"another workspace's admin", shared.Token("bob"), codes{403, 403, 403, 403}},
		{"a member with no verb", shared.Token("member"), codes{403, 403, 403, 403}},
		{"view", shared.Token("viewer"), codes{200, 403, 403, 403}},
		{"view, named system:admin", shared.Token("system:admin"), codes{200, 403, 403, 403}},
		{"edit", shared.Token("editor"), codes{200, 201, 200, 403}},
		{"admin", shared.Token("admin2"), codes{200, 201, 200, 200}},
	} {
		const configMap, secretPath = `{"metadata":{"generateName":"c"}}`, "/api/v1/namespaces/default/secrets/s"
		config := route.WithToken(t, caller.token).Config(t)
		var got codes
		got.read, _ = request(t, config, http.MethodGet, configMapsPath, "", forgedIdentity)
		got.write, _ = request(t, config, http.MethodPost, configMapsPath, configMap, forgedIdentity)
		got.readSecret, _ = request(t, config, http.MethodGet, secretPath, "", forgedIdentity)
		got.impersonate, _ = request(t, config, http.MethodGet, configMapsPath, "", impersonating)
		assert.Equal(t, caller.want, got, caller.name)
	}
}

// testEditBindings checks that edit reaches every namespace but the system's, and that the keeper repairs bindings.
func testEditBindings(t *testing.T, c stack.Cluster, editor stack.Login) {
	for _, namespace := range []string{"kube-other", "slipway-system", "app"} {
		c.Apply(t, objectYAML("Namespace", namespace))
	}
	write := editor.Kubectl("create", "configmap", "c", "-n", "app", "--dry-run=server")
	write.Retry(t)
	for _, namespace := range []string{"kube-system", "kube-other", "slipway-system"} {
		editor.Kubectl("create", "token", "default", "-n", namespace).Fails(t, "forbidden")
	}

	c.Kubectl("delete", "rolebinding", "slipway:edit", "-n", "app", "--wait=false").Run(t)
	c.Kubectl("delete", "clusterrolebinding", "slipway:k3s", "--wait=false").Run(t)
	c.Kubectl("patch", "clusterrolebinding", "slipway:view", "--type=merge", "-p", `{"subjects":null}`).Run(t)
	c.Wait(t, "jsonpath={.subjects[0].name}=slipway:view", "clusterrolebinding", "slipway:view")
	c.Wait(t, "create", "rolebinding", "slipway:edit", "-n", "app")
	c.Wait(t, "create", "clusterrolebinding", "slipway:k3s")
	write.Retry(t)
}

func testSampleRoles(t *testing.T, w stack.Workspace) {
	for _, name := range []string{"viewer", "editor"} {
		user := w.As(t, name)
		stack.Contains(t, user.Plugin("list").Run(t), "dev")
		shared.Login(t, []byte(user.Plugin("kubeconfig", "dev", "--login").Run(t))).Kubectl("get", "namespaces").Run(t)
		user.Plugin("kubeconfig", "dev").Fails(t, "forbidden")
		user.Plugin("kubeconfig", "dev", "--role=view").Fails(t, "forbidden")
		assertRefused(t, user.TryPatch(t, "dev", `{"mount":false}`), "forbidden")
		user.Plugin("audit", "dev").Fails(t, "only a Cluster's admins")
	}

	stack.Contains(t, w.As(t, "admin2").Plugin("logs", "dev").Run(t), "Starting k3s")
	stack.Eventually(t, "the plugin's temporary Credential to go", func() error {
		left := w.Kubectl("get", "credentials", "-o", "name").Run(t)
		return stack.Expect(left == "", "%s is left", left)
	})
}
