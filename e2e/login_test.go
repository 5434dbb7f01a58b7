//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

// endsWithin checks that a stream that has been accepted is ended by the server.
func endsWithin(t *testing.T, stream *http.Response, limit time.Duration) {
	t.Helper()
	if stream.StatusCode != http.StatusOK {
		t.Fatalf("the stream got %s", stream.Status)
	}
	began := time.Now()
	timeout := time.AfterFunc(limit, func() { stream.Body.Close() })
	_, _ = io.Copy(io.Discard, stream.Body)
	if !timeout.Stop() {
		t.Fatalf("the stream is still open after %s", limit)
	}
	t.Logf("the stream ended after %s", time.Since(began).Round(time.Millisecond))
}

// answer returns the status and the body of one request.
func answer(t *testing.T, config *rest.Config, method, path, body string, header http.Header) (int, string) {
	t.Helper()
	resp := send(t, config, method, path, body, header)
	content, err := io.ReadAll(resp.Body)
	stack.Must(t, err)
	return resp.StatusCode, string(content)
}

// from returns a login for a client at another loopback address.
func from(t *testing.T, login stack.Login, address string) *rest.Config {
	t.Helper()
	config := login.Config(t)
	config.Dial = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}).DialContext
	return config
}

func TestKCPDecidesWhoMayDoWhat(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	shared.Workspace(t, stack.Bound, "bob")
	w.Kubectl("create", "clusterrolebinding", "member", "--clusterrole=system:kcp:workspace:access", "--user=member").Run(t)
	w.Grant(t, "view", "--user=viewer", "--user=system:admin")
	editors := w.Grant(t, "edit", "--group=editor-team")
	w.Grant(t, "admin", "--user=admin2")
	c := w.Create(t, "dev", "--secrets=false")
	c.Kubectl("create", "secret", "generic", "s").Run(t)
	routes := map[string]stack.Login{"virtual": w.Virtual(t, c), "mount": w.Mount(t, c)}
	as := func(route, user string) stack.Login { return routes[route].WithToken(t, shared.Token(user)) }

	const configMaps, write = "/api/v1/namespaces/default/configmaps", `{"metadata":{"generateName":"c"}}`
	forged := http.Header{
		"X-Remote-User": {"system:admin"}, "X-Remote-Group": {"system:masters"}, "X-Forwarded-For": {"127.0.0.99"},
		"Slipway-Caller": {base64.StdEncoding.EncodeToString([]byte(`{"user":"x","groups":["system:masters"]}`))},
	}
	impersonating := forged.Clone()
	impersonating.Set("Impersonate-User", "someone")
	impersonating.Set("Impersonate-Group", "system:masters")
	for route, login := range routes {
		for _, caller := range []struct {
			name, token string
			// To read, to write, to read a Secret, and to impersonate.
			want [4]int
		}{
			{"nobody", "", [4]int{401, 401, 401, 401}},
			{"a bad token", "bad", [4]int{401, 401, 401, 401}},
			{"another workspace's admin", shared.Token("bob"), [4]int{403, 403, 403, 403}},
			{"a member with no verb", shared.Token("member"), [4]int{403, 403, 403, 403}},
			{"view", shared.Token("viewer"), [4]int{200, 403, 403, 403}},
			{"view, named system:admin", shared.Token("system:admin"), [4]int{200, 403, 403, 403}},
			{"edit", shared.Token("editor"), [4]int{200, 201, 200, 403}},
			{"admin", shared.Token("admin2"), [4]int{200, 201, 200, 200}},
		} {
			t.Run(route+", "+caller.name, func(t *testing.T) {
				config := login.WithToken(t, caller.token).Config(t)
				var got [4]int
				got[0], _ = answer(t, config, http.MethodGet, configMaps, "", forged)
				got[1], _ = answer(t, config, http.MethodPost, configMaps, write, forged)
				got[2], _ = answer(t, config, http.MethodGet, "/api/v1/namespaces/default/secrets/s", "", forged)
				got[3], _ = answer(t, config, http.MethodGet, configMaps, "", impersonating)
				if got != caller.want {
					t.Errorf("got %v, want %v", got, caller.want)
				}
			})
		}
	}

	t.Run("names arrive with a prefix", func(t *testing.T) {
		_, who := whoAmI(t, as("mount", "editor"), forged)
		stack.Contains(t, who, `"kcp:editor"`, `"kcp:editor-team"`, `"kcp:system:authenticated"`, `"slipway:edit"`)
	})
	t.Run("with no rights, every cluster looks the same", func(t *testing.T) {
		for _, token := range []string{"", "bad", shared.Token("bob"), shared.Token("member")} {
			config := routes["virtual"].WithToken(t, token).Config(t)
			exists := fmt.Sprint(answer(t, config, http.MethodGet, configMaps, "", nil))
			config.Host = strings.TrimSuffix(config.Host, "dev") + "absent"
			if absent := fmt.Sprint(answer(t, config, http.MethodGet, configMaps, "", nil)); absent != exists {
				t.Errorf("got %s and %s", exists, absent)
			}
		}
		config := routes["virtual"].Config(t)
		config.Host = strings.TrimSuffix(config.Host, "dev") + "absent"
		if code, body := answer(t, config, http.MethodGet, configMaps, "", nil); code != http.StatusNotFound {
			t.Errorf("the workspace's admin got %d %s", code, body)
		}
	})
	t.Run("edit reaches every namespace but the system's, and is put back", func(t *testing.T) {
		editor := as("virtual", "editor")
		for _, namespace := range []string{"kube-other", "slipway-system", "app"} {
			c.Kubectl("create", "namespace", namespace).Run(t)
		}
		canWrite := func() error {
			return editor.Kubectl("create", "configmap", "c", "-n", "app", "--dry-run=server").Try(t.Context()).Err()
		}
		stack.Eventually(t, "the new namespace's binding", canWrite)
		for _, namespace := range []string{"kube-system", "kube-other", "slipway-system"} {
			editor.Kubectl("create", "token", "default", "-n", namespace).Fails(t, "forbidden")
		}
		c.Kubectl("delete", "rolebinding", "slipway:edit", "-n", "app", "--wait=false").Run(t)
		c.Kubectl("delete", "clusterrolebinding", "slipway:k3s", "--wait=false").Run(t)
		c.Kubectl("patch", "clusterrolebinding", "slipway:view", "--type=merge", "-p", `{"subjects":null}`).Run(t)
		c.Await(t, "jsonpath={.subjects[0].name}=slipway:view", "clusterrolebinding", "slipway:view")
		c.Await(t, "create", "rolebinding", "slipway:edit", "-n", "app")
		c.Await(t, "create", "clusterrolebinding", "slipway:k3s")
		stack.Eventually(t, "the binding to count", canWrite)
	})
	t.Run("the view and edit samples lead to no more", func(t *testing.T) {
		for _, user := range []string{"viewer", "editor"} {
			in := w.As(t, user)
			stack.Contains(t, in.Kubectl("slipway", "list").Run(t), "dev")
			shared.Login(t, []byte(in.Kubectl("slipway", "kubeconfig", "dev", "--login").Run(t))).Kubectl("get", "namespaces").Run(t)
			in.Kubectl("slipway", "kubeconfig", "dev").Fails(t, "forbidden")
			in.Kubectl("slipway", "kubeconfig", "dev", "--role=view").Fails(t, "forbidden")
			in.Kubectl("patch", "cluster", "dev", "--type=merge", "-p", `{"spec":{"mount":false}}`).Fails(t, "forbidden")
			in.Kubectl("slipway", "audit", "dev").Fails(t, "only a Cluster's admins")
		}
		stack.Contains(t, w.As(t, "admin2").Kubectl("slipway", "logs", "dev").Run(t), "Starting k3s")
		stack.Eventually(t, "its Credential to go", func() error {
			left := w.Kubectl("get", "credentials", "-o", "name").Run(t)
			return stack.Holds(left == "", "%s is left", left)
		})
	})
	t.Run("a removed binding ends open watches within 10 s", func(t *testing.T) {
		var watches []*http.Response
		for route := range routes {
			watches = append(watches, send(t, as(route, "editor").Config(t), http.MethodGet, configMaps+"?watch=true", "", nil))
		}
		kept := send(t, as("mount", "viewer").Config(t), http.MethodGet, configMaps+"?watch=true&fieldSelector=metadata.name=later", "", nil)
		w.Kubectl("delete", "clusterrolebinding", editors).Run(t)
		deadline := time.Now().Add(10 * time.Second)
		for _, watch := range watches {
			endsWithin(t, watch, time.Until(deadline))
		}
		as("virtual", "editor").Kubectl("get", "--raw", configMaps).Fails(t, "Forbidden")
		<-time.After(time.Until(deadline)) // the other watch has to outlast its own reviews
		c.Kubectl("create", "configmap", "later").Run(t)
		event, err := bufio.NewReader(kept.Body).ReadString('\n')
		stack.Must(t, err)
		stack.Contains(t, event, "later")
	})
	t.Run("adminAccess", func(t *testing.T) {
		routes["direct"] = c.Login
		outside := send(t, from(t, c.Login, "127.0.0.6"), http.MethodGet, configMaps+"?watch=true", "", nil)
		w.Patch(t, "dev", `{"adminAccess":["127.0.0.5/32"]}`)
		endsWithin(t, outside, stack.Patience)
		lie := http.Header{"X-Forwarded-For": {"127.0.0.5"}, "X-Real-Ip": {"127.0.0.5"}, "Forwarded": {"for=127.0.0.5"}}
		for route, login := range routes {
			if code, body := answer(t, from(t, login, "127.0.0.5"), http.MethodGet, configMaps, "", nil); code != http.StatusOK {
				t.Errorf("%s, from inside: %d %s", route, code, body)
			}
			if code, body := answer(t, from(t, login, "127.0.0.6"), http.MethodGet, configMaps, "", lie); code != http.StatusForbidden || !strings.Contains(body, "127.0.0.6") {
				t.Errorf("%s, from outside: %d %s", route, code, body)
			}
		}
	})
}

// TestAMountLeaksNoSocket runs before the parallel tests, which share its front.
func TestAMountLeaksNoSocket(t *testing.T) {
	w := shared.Workspace(t, stack.Bound, "alice")
	config := w.Mount(t, w.Create(t, "dev", "--secrets=false")).Config(t)
	front := shared.PID(t, "front", "")
	sockets := func() (n int) {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", front))
		stack.Must(t, err)
		for _, entry := range entries {
			if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", front, entry.Name())); strings.HasPrefix(target, "socket:") {
				n++
			}
		}
		return n
	}
	client, err := rest.HTTPClientFor(config)
	stack.Must(t, err)
	before, most := sockets(), 0
	for range 2000 {
		if code := get(t.Context(), client, config.Host+"/version"); code != http.StatusOK {
			t.Fatalf("got %d", code)
		}
		most = max(most, sockets())
	}
	if most > before+20 {
		t.Errorf("the front had %d sockets, from %d", most, before)
	}
	stack.Eventually(t, "idle connections to close", func() error { return stack.Holds(sockets() <= before, "%d sockets, from %d", sockets(), before) })
	t.Logf("the front's sockets: %d before, %d at most, %d after", before, most, sockets())
}

// get returns a status, or 0 if there is no answer.
func get(ctx context.Context, client *http.Client, url string) int {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	resp, err := client.Do(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode
}
