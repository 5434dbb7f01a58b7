//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// cloudScript is a driver whose machines are files, and never join. The file "mode" says how it goes wrong,
// always after it has made the machine.
const cloudScript = `#!/bin/sh
cd "$(dirname "$0")"
mode=$(cat mode)
name=$(printf %s "$2" | sed -n 's/.*"name":"\([^"]*\)".*/\1/p')
case $1 in
create)
  date +%s >>creates
  cat >"machines/$name"
  case $mode in
  fail) echo "noise" >&2; echo "out of stock" >&2; exit 3 ;;
  hang) exec sleep 600 ;;
  late) rm "machines/$name"; setsid sh -c 'until [ -e go ]; do sleep 0.1; done; touch "machines/$0" done' "$name" >/dev/null 2>&1 & touch waiting; exec sleep 600 ;;
  rubbish | blind) echo "<html>" ;;
  *) echo "{\"id\":\"i-$name\"}" ;;
  esac ;;
destroy)
  if [ "$mode" = stuck ]; then echo "it is locked" >&2; exit 1; fi
  rm -f "machines/$name" ;;
list)
  if [ "$mode" = blind ]; then echo "<html>"; exit; fi
  echo "{\"machines\":[$(ls machines | sed 's/.*/{"id":"i-&","name":"&"}/' | paste -sd,)]}" ;;
esac
`

type cloud string

func (c cloud) path(name string) string { return filepath.Join(string(c), name) }

func (c cloud) write(t *testing.T, name, content string) {
	t.Helper()
	stack.Must(t, errors.Join(os.WriteFile(c.path(".draft"), []byte(content), 0o700), os.Rename(c.path(".draft"), c.path(name))))
}

func (c cloud) await(t *testing.T, pattern string, count int) {
	t.Helper()
	stack.Eventually(t, fmt.Sprint(count, " of ", pattern), func() error {
		found, _ := fs.Glob(os.DirFS(string(c)), pattern)
		return stack.Holds(len(found) == count, "there are %v", found)
	})
}

func TestADriverThatGoesWrongLeavesNoMachine(t *testing.T) {
	t.Parallel()
	sky, host := cloud(t.TempDir()), newOwnHost(t, "root:clouds")
	sky.write(t, "driver", cloudScript)
	sky.write(t, "mode", "fail")
	t.Cleanup(func() { sky.write(t, "go", "") })
	stack.Must(t, os.Mkdir(sky.path("machines"), 0o700))
	classes, err := stack.Classes(string(sky),
		"{name: far, driver: exec, command: [./driver], cpu: 2, memory: 4Gi, maxMachines: 1, driverTimeout: 8s, joinTimeout: 5s}")
	stack.Must(t, err)
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	stop := host.provider(t)
	w := host.workspace(t)
	c := w.Create(t, "dev", "--mount=false", "--secrets=false")
	w.Kubectl("slipway", "join", "dev").Fails(t, "--node-address")
	stop()
	flags := []string{"--node-address=203.0.113.7", "--node-classes", classes}
	doomed := stack.Slipway(host.providerArgs(flags...)...).Cmd(t.Context())
	stack.Must(t, doomed.Start())
	t.Cleanup(func() { _ = doomed.Wait() })

	w.Apply(t, stack.Pool("work", "dev", "near", "min: 1"))
	w.AwaitPool(t, "work", v1alpha1.ReasonUnknownClass, "choose from far")
	try := func(mode string) {
		t.Helper()
		w.Kubectl("delete", "nodepool", "work").Run(t)
		sky.await(t, "machines/*", 0)
		sky.write(t, "mode", mode)
		w.Apply(t, stack.Pool("work", "dev", "far", "min: 1"))
	}

	t.Log("a failure is shown, and tried again less and less often")
	try("fail")
	w.AwaitPool(t, "work", v1alpha1.ReasonMachineFailed, "(exit status 3): out of stock; the next try is 20s after this failure")
	stack.Eventually(t, "the claim", func() error {
		claims := w.Kubectl("get", "nodeclaims").Run(t)
		return stack.Holds(strings.Contains(claims, "Failed") && strings.Contains(claims, "out of stock"), "they are %s", claims)
	})
	var at [3]int
	creates, err := os.ReadFile(sky.path("creates"))
	if _, scanErr := fmt.Sscan(string(creates), &at[0], &at[1], &at[2]); err != nil || scanErr != nil || at[1]-at[0] < 5 || at[2]-at[1] < 10 {
		t.Errorf("the creates were at %q", creates)
	}
	for mode, says := range map[string]string{"hang": "did not end within 8s", "rubbish": "did not print the JSON", "silent": "not a ready node after 5s: it has no Node"} {
		t.Log("a driver, or a machine, that is", mode)
		try(mode)
		w.AwaitPool(t, "work", v1alpha1.ReasonMachineFailed, says)
	}

	try("blind")
	w.AwaitPool(t, "work", v1alpha1.ReasonMachineFailed, "cannot be destroyed yet: the driver's list did not print")
	sky.write(t, "mode", "fail")

	t.Log("a machine that cannot be destroyed holds its pool, and its class's room")
	try("stuck")
	w.AwaitPool(t, "work", v1alpha1.ReasonMachineFailed, "cannot be destroyed yet: the driver's destroy failed (exit status 1): it is locked")
	w.Apply(t, stack.Pool("other", "dev", "far", "min: 1"))
	w.AwaitPool(t, "other", v1alpha1.ReasonClassFull, "all the 1 machines")
	w.Kubectl("delete", "nodepool", "other").Run(t)
	sky.write(t, "mode", "fail")

	t.Log("a provider is killed in mid-create, and the machine turns up after the next has looked")
	try("late")
	sky.await(t, "waiting", 1)
	stack.Kill(t, doomed.Process.Pid)
	sky.write(t, "mode", "hang") // so that the next machine's failure does not follow at once
	stop = host.provider(t, flags...)
	w.AwaitPool(t, "work", v1alpha1.ReasonMachineFailed, "the provider was stopped")
	w.Kubectl("delete", "nodepool", "work").Run(t)
	sky.write(t, "go", "")
	sky.await(t, "done", 1)
	sky.await(t, "machines/*", 0)
	if claims := w.Claims(t); len(claims) > 0 {
		t.Errorf("there are %v", claims)
	}

	t.Log("a cluster with a pool is woken for a CronJob")
	w.Apply(t, stack.Pool("work", "dev", "far", "max: 0"))
	w.Await(t, "condition=Ready", "nodepool", "work")
	soon := time.Now().UTC().Add(160 * time.Second)
	c.Kubectl("create", "cronjob", "tick", "--image", stack.Image, "--schedule", fmt.Sprintf("%d %d * * *", soon.Minute(), soon.Hour())).Run(t)
	w.Kubectl("slipway", "sleep", "dev").Run(t)
	asleep(t, w, host.Instance, c)
	before := starts(t, host.Instance, c.ID())
	stop()
	stop = host.provider(t, flags...)
	w.Patch(t, "dev", `{"idleTimeout":"1s"}`)
	w.Await(t, "jsonpath={.status.power}=Awake", "cluster", "dev")
	if early := time.Until(soon.Truncate(time.Minute)); early > time.Minute || starts(t, host.Instance, c.ID()) > before+1 {
		t.Errorf("it woke %s early, or more than once", early)
	}
	w.AwaitPool(t, "work", v1alpha1.ReasonAtMaximum, "pods wait")

	t.Log("and for a pod that came while the provider was down")
	c.Kubectl("delete", "cronjob", "tick", "--cascade=foreground").Run(t)
	stack.Eventually(t, "the pool to see that", func() error {
		c.Kubectl("get", "pods").Run(t) // in case it has fallen asleep first
		pool := w.Kubectl("get", "nodepool", "work", "-o", "jsonpath={.status.conditions[0].reason}").Run(t)
		return stack.Holds(pool == v1alpha1.ReasonScaled, "it is %s", pool)
	})
	stop()
	noProcess(t, host.Instance, c.ID())
	c.Apply(t, stack.Deployment("web", "", ""))
	c.Await(t, "create", "pod", "--selector=app=web")
	noProcess(t, host.Instance, c.ID())
	host.provider(t, flags...)
	w.AwaitPool(t, "work", v1alpha1.ReasonAtMaximum, "pods wait")

	t.Log("and for pods that are asked for just before sleep")
	w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	c.Kubectl("scale", "deployment", "web", "--replicas=0").Run(t)
	w.AwaitPool(t, "work", v1alpha1.ReasonScaled, "")
	api := c.Client(t).CoreV1().RESTClient()
	stack.Must(t, api.Patch(types.MergePatchType).AbsPath("/apis/apps/v1/namespaces/default/deployments/web").
		Body([]byte(`{"spec":{"replicas":1}}`)).Do(t.Context()).Error())
	stack.Must(t, api.Post().AbsPath(v1alpha1.SleepPath).Do(t.Context()).Error())
	w.AwaitPool(t, "work", v1alpha1.ReasonAtMaximum, "pods wait")
}
