package nodepools

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

const outOfStock = "echo noise >&2; echo out of stock >&2; exit 3"

func TestFailedCreatesAreRetriedWithBackoff(t *testing.T) {
	run(t, func(e *env) {
		e.driver.setFault(program(outOfStock), "create")
		e.createPool("work", 3, 3)
		kcptest.Advance(20 * time.Second)
		e.requirePool("work", v1alpha1.ReasonMachineFailed,
			"(exit status 3): out of stock; the next try is 20s after this failure")
		e.requireClaim(e.awaitPhase(v1alpha1.ClaimFailed), v1alpha1.ClaimFailed, "out of stock")
		require.Empty(e, e.driver.names())

		e.driver.setFault(nil, "create")
		kcptest.Advance(20 * time.Second)
		e.requirePool("work", v1alpha1.ReasonScaled, "")
		// Three machines that fail together are one attempt. One at a time is tried until a machine has joined.
		require.Equal(e, []int{0, 0, 5, 10, 20, 0, 0}, e.driver.createIntervals())
	})
}

func TestMachinesThatJoinAndThenFailAreRetriedWithBackoffToo(t *testing.T) {
	run(t, func(e *env) {
		e.createNodes(3, 3)
		for _, pause := range []string{"5s", "10s"} {
			for _, name := range e.driver.names() {
				e.cluster.setNotReady(name)
			}
			kcptest.Advance(2*time.Minute + time.Second)
			e.requirePool("work", v1alpha1.ReasonMachineFailed, "the next try is "+pause)
			require.Empty(e, e.driver.names())
			kcptest.Advance(15 * time.Second)
			require.Len(e, e.inPhase(v1alpha1.ClaimReady), 3)
		}
	})
}

func TestADriverThatGoesWrongLeavesNoMachine(t *testing.T) {
	type testCase struct {
		arrange func(*env)
		after   time.Duration
		message string
	}
	runTable(t, map[string]testCase{
		"create hangs": {
			arrange: func(e *env) { e.driver.setFault(hangingDriver{}, "create") },
			after:   8 * time.Second, message: "did not end within 8s",
		},
		"create prints rubbish": {
			arrange: func(e *env) { e.driver.setFault(program("echo '<html>'"), "create") },
			message: "did not print the JSON",
		},
		"list prints rubbish too": {
			arrange: func(e *env) { e.driver.setFault(program("echo '<html>'"), "create", "list") },
			message: "cannot be destroyed yet: the driver's list did not print",
		},
		"the machine never joins": {
			arrange: func(e *env) { e.driver.noJoin.Store(true) },
			after:   time.Minute, message: "not a ready node after 1m0s: it has no Node",
		},
		"the cluster refuses to initialize the Node": {
			arrange: func(e *env) { e.cluster.refuse("PUT nodes", http.StatusForbidden) },
			after:   time.Minute, message: "the cluster refuses a change to its Node: refused",
		},
	}, func(e *env, c testCase) {
		c.arrange(e)
		e.createPool("work", 1, 1)
		kcptest.Advance(c.after)
		e.requirePool("work", v1alpha1.ReasonMachineFailed, c.message)

		e.driver.setFault(nil, "list")
		deleteObject(e, e.pools, "work")
		kcptest.Advance(5 * time.Second)
		require.Empty(e, e.driver.names())
		require.Nil(e, kcptest.Get(e, e.pools, "work"))
	})
}

func TestAMachineThatCannotBeDestroyedHoldsItsPoolAndCountsForItsClass(t *testing.T) {
	run(t, func(e *env) {
		e.classes[1].MaxMachines = 1
		e.restart()
		name := e.createNode()
		e.driver.setFault(program("echo it is locked >&2; exit 1"), "destroy")
		deleteObject(e, e.pools, "work")
		e.createPool("other", 1, 1)
		kcptest.Advance(10 * time.Second)
		e.requirePool("work", v1alpha1.ReasonMachineFailed,
			"cannot be destroyed yet: the driver's destroy failed (exit status 1): it is locked")
		e.requirePool("other", v1alpha1.ReasonClassFull, "all the 1 machines")

		e.driver.setFault(nil, "destroy")
		kcptest.Advance(3 * time.Second)
		require.Contains(e, e.driver.names(), name, "the second retry is 10s after the first")
		e.requireDestroyed(name)
		require.Nil(e, kcptest.Get(e, e.pools, "work"))
		e.requirePool("other", v1alpha1.ReasonScaled, "")
	})
}

func TestDeletingAPoolCancelsACreate(t *testing.T) {
	run(t, func(e *env) {
		e.driver.setFault(hangingDriver{}, "create")
		e.createPool("work", 1, 1)
		deleteObject(e, e.pools, "work")
		require.Empty(e, e.driver.names())
		require.Nil(e, kcptest.Get(e, e.pools, "work"))
	})
}

func TestANodeThatStaysNotReadyIsReplaced(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.cluster.setNotReady(name)
		kcptest.Advance(119 * time.Second)
		e.requireClaim(name, v1alpha1.ClaimNotReady, "the kubelet is silent")
		e.requirePool("work", v1alpha1.ReasonMachineFailed, "a node is not ready")

		kcptest.Advance(2 * time.Second)
		e.requirePool("work", v1alpha1.ReasonMachineFailed, "the node was not ready for 2m0s")
		kcptest.Advance(5 * time.Second)
		e.requireDestroyed(name)
		e.requirePool("work", v1alpha1.ReasonScaled, "")
	})
}

func TestAMachineIsLostOnlyIfTwoListsLackIt(t *testing.T) {
	type testCase struct {
		arrange func(e *env, name string)
		phase   v1alpha1.ClaimPhase
		message string
	}
	runTable(t, map[string]testCase{
		"the lists succeed": {func(*env, string) {}, v1alpha1.ClaimFailed, "the driver no longer has the machine"},
		"the lists fail": {
			func(e *env, _ string) { e.driver.setFault(program("exit 1"), "list") },
			v1alpha1.ClaimNotReady, "it has no Node",
		},
		"it has a volume": {
			func(e *env, name string) { e.cluster.addDisk(name) },
			v1alpha1.ClaimNotReady, "it stays while it holds the volume disk",
		},
		"its class has been removed": {
			func(e *env, _ string) {
				e.classes = e.classes[:1]
				e.restart()
			},
			v1alpha1.ClaimNotReady, "the operator has removed its class small",
		},
	}, func(e *env, c testCase) {
		name := e.createNode()
		c.arrange(e, name)
		e.driver.lose(name)
		e.cluster.remove("nodes", name)
		kcptest.Advance(3 * time.Second) // one list
		e.requireClaim(name, v1alpha1.ClaimNotReady, "")
		kcptest.Advance(4 * time.Second)
		e.requireClaim(name, c.phase, c.message)
	})
}

func TestAMachineWhoseClassHasBeenRemovedWaitsForIt(t *testing.T) {
	run(t, func(e *env) {
		name, all := e.createNode(), e.classes
		e.classes = nil
		e.restart()
		deleteObject(e, e.pools, "work")
		kcptest.Advance(3 * time.Second)
		e.requirePool("work", v1alpha1.ReasonMachineFailed, "the operator has to bring the class small back")

		e.classes = all
		e.restart()
		e.requireDestroyed(name)
	})
}

func TestACreateThatARestartInterruptsIsShownOnceItsPoolHasBeenRead(t *testing.T) {
	run(t, func(e *env) {
		e.driver.setFault(hangingDriver{}, "create")
		e.createPool("work", 2, 2)
		e.stop()

		e.startController(kcptest.HostOptions{Dir: e.host.Dir})
		kcptest.Advance(time.Minute)
		require.Empty(e, e.driver.names())
		e.host.Start()
		e.observe(func(*View) {})
		kcptest.Advance(2 * time.Second)
		require.Len(e, e.inPhase(v1alpha1.ClaimFailed), 2)
		e.requirePool("work", v1alpha1.ReasonMachineFailed, "the provider was stopped")

		kcptest.Advance(2 * time.Second)
		require.Empty(e, e.inPhase(v1alpha1.ClaimFailed))
		e.requirePool("work", v1alpha1.ReasonMachineFailed,
			"the provider was stopped while the driver made the machine; another machine is being tried")
	})
}

func TestALeakedMachineIsDestroyed(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.driver.leak("leaked", name)
		kcptest.Advance(10 * time.Second)
		require.Equal(e, []string{name}, e.driver.names())
	})
}

func TestARestoredHostKeepsTheUnknownMachinesThatItFindsFirst(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.stop()
		e.driver.leak("newer", name)
		require.NoError(e, e.host.Dir.Machines().MarkRestored())
		e.restart()
		e.driver.leak("leaked", name)
		e.restart()
		require.Equal(e, []string{"newer", name}, e.driver.names())
	})
}

func TestAMachineWhoseRecordCannotBeReadIsLeftAlone(t *testing.T) {
	run(t, func(e *env) {
		name := e.createNode()
		e.resize(0, 1)
		e.stop()
		file := e.host.Dir.Path("machines", string(e.view.Record.ID), name+".json")
		require.NoError(e, os.WriteFile(file, []byte("{"), 0o600))
		e.restart()
		kcptest.Advance(2 * time.Minute)
		require.Equal(e, []string{name}, e.driver.names())
		require.Equal(e, []string{name}, e.cluster.names("nodes"))
		require.NotNil(e, kcptest.Get(e, e.claims, name))
	})
}
