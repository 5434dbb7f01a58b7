//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// driverTest is a host whose node class "far" has a fileDriver.
type driverTest struct {
	host   *stack.Standalone
	driver fileDriver
	w      stack.Workspace
	c      stack.Cluster
}

func TestPoolsWithAnExecDriver(t *testing.T) {
	parallel(t, 220*time.Second)
	host := stack.StartStandalone(t, shared)
	w := host.Workspace(t)
	w.CreateMinimal(t, "dev", "--power=Off")
	w.Plugin("join", "dev").Fails(t, "--node-address")

	driver, flags := newFileDriver(t, "driverTimeout: 8s, joinTimeout: 1h")
	host.Flags = flags
	host.RestartProvider(t)
	w.Apply(t, stack.PoolYAML("idle", "dev", "far", "max: 0"))
	w.Patch(t, "dev", `{"power":"Auto"}`)
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	w.Wait(t, "condition=Ready", "nodepool", "idle")
	d := driverTest{host, driver, w, w.Connect(t, "dev")}

	t.Run("an unknown class is refused with the choices", func(t *testing.T) {
		w.Apply(t, stack.PoolYAML("unknown", "dev", "near", "min: 1"))
		w.WaitForPool(t, "unknown", v1alpha1.ReasonUnknownClass, "choose from far")
		w.Kubectl("delete", "nodepool", "unknown").Run(t)
	})
	t.Run("a driver's failure is shown, and leaves no machine", func(t *testing.T) {
		driver.write(t, "mode", "fail")
		w.Apply(t, stack.PoolYAML("failing", "dev", "far", "min: 1"))
		w.WaitForPool(t, "failing", v1alpha1.ReasonMachineFailed, "(exit status 3): out of stock")
		w.Kubectl("get", "nodeclaims").Retry(t, "Failed", "out of stock")
		w.Kubectl("delete", "nodepool", "failing").Run(t)
		driver.waitForFiles(t, "machines/*", 0)
	})
	t.Run("a provider that is killed in a create leaves no machine", d.testKilledCreate)
	t.Run("a sleeping cluster is woken for a CronJob", d.testCronJobWake)
	t.Run("and for a pod that came while the provider was down", d.testPodWithoutProvider)
	t.Run("and for a pod that is requested just before sleep", d.testPodBeforeSleep)
}

// testKilledCreate has the machine appear only after the next provider has listed the driver's machines.
func (d driverTest) testKilledCreate(t *testing.T) {
	d.driver.write(t, "mode", "late")
	d.w.Apply(t, stack.PoolYAML("late", "dev", "far", "min: 1"))
	d.driver.waitForFiles(t, "waiting", 1)
	d.host.KillProvider(t)

	d.driver.write(t, "mode", "hang") // so that the next machine's failure does not replace the message at once
	d.host.StartProvider(t)
	d.w.WaitForPool(t, "late", v1alpha1.ReasonMachineFailed, "the provider was stopped")
	d.w.Kubectl("delete", "nodepool", "late").Run(t)

	d.driver.write(t, "go", "")
	d.driver.waitForFiles(t, "done", 1)
	d.driver.waitForFiles(t, "machines/*", 0)
	assert.Empty(t, d.w.Claims(t))
}

func (d driverTest) testCronJobWake(t *testing.T) {
	w, c := d.w, d.c
	// The keeper does not sleep in the last minute before a job, so the job is at least 100 s away.
	due := time.Now().UTC().Add(160 * time.Second).Truncate(time.Minute)
	schedule := fmt.Sprintf("%d %d * * *", due.Minute(), due.Hour())
	c.Kubectl("create", "cronjob", "tick", "--image", stack.Image, "--schedule", schedule).Run(t)
	sleepCluster(t, w, d.host.Instance, c)
	boots := bootCount(t, d.host.Instance, c.ID())

	d.host.RestartProvider(t)
	w.Patch(t, "dev", `{"idleTimeout":"1s"}`)
	waitForPower(t, w, c, v1alpha1.Awake)
	assert.LessOrEqual(t, time.Until(due), time.Minute, "it woke too early")
	w.WaitForPool(t, "idle", v1alpha1.ReasonAtMaximum, "pods wait")
	assert.Equal(t, boots+1, bootCount(t, d.host.Instance, c.ID()))

	w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	c.Kubectl("delete", "cronjob", "tick", "--cascade=foreground").Run(t)
	w.WaitForPool(t, "idle", v1alpha1.ReasonScaled, "")
}

func (d driverTest) testPodWithoutProvider(t *testing.T) {
	w, c := d.w, d.c
	held := watchNamespaces(t, c.Login) // keeps the cluster awake until the pod is there
	w.Patch(t, "dev", `{"idleTimeout":"1s"}`)
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	d.host.StopProvider(t)
	c.Apply(t, stack.DeploymentYAML("unseen", "", ""))
	c.Wait(t, "create", "pod", "--selector=app=unseen")
	held.Body.Close()
	waitForNoProcess(t, d.host.Instance, c.ID())

	d.host.StartProvider(t)
	w.WaitForPool(t, "idle", v1alpha1.ReasonAtMaximum, "pods wait")
	w.Patch(t, "dev", `{"idleTimeout":"1h"}`)
	c.Kubectl("delete", "deployment", "unseen").Run(t)
	w.WaitForPool(t, "idle", v1alpha1.ReasonScaled, "")
}

func (d driverTest) testPodBeforeSleep(t *testing.T) {
	// Both requests use one open connection, so that the controllers have no time to create the pod between them.
	api := d.c.Client(t).CoreV1().RESTClient()
	create := api.Post().AbsPath("/apis/apps/v1/namespaces/default/deployments")
	create.SetHeader("Content-Type", "application/yaml").Body([]byte(stack.DeploymentYAML("last", "", "")))
	require.NoError(t, create.Do(t.Context()).Error())
	require.NoError(t, api.Post().AbsPath(v1alpha1.SleepPath).Do(t.Context()).Error())
	d.w.WaitForPool(t, "idle", v1alpha1.ReasonAtMaximum, "pods wait")
}
