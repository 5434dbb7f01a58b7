//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// awaitClaims waits until the workspace has so many claims, all of them Ready, and none of those named.
func awaitClaims(t *testing.T, w stack.Workspace, count int, without ...string) (names []string) {
	t.Helper()
	stack.Eventually(t, "the claims", func() error {
		claims := w.Claims(t)
		names = nil
		for _, claim := range claims {
			if claim.Status.Phase == v1alpha1.ClaimReady && !slices.Contains(without, claim.Name) {
				names = append(names, claim.Name)
			}
		}
		return stack.Holds(len(claims) == count && len(names) == count, "they are %v", claims)
	})
	return names
}

func awaitClaimSaying(t *testing.T, w stack.Workspace, name, text string) {
	t.Helper()
	stack.Eventually(t, "the claim to say "+text, func() error {
		now := w.Kubectl("get", "nodeclaim", name).Run(t)
		return stack.Holds(strings.Contains(now, text), "it is %s", now)
	})
}

// localVolume returns the PersistentVolume "disk", which only one node reaches.
func localVolume(node string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /var/lib},
nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}`, node)
}

func TestAPoolsNodesAreReplaced(t *testing.T) {
	t.Parallel()
	in := withLocalNodes(t)
	w := in.Workspace(t, stack.Bound, "alice")
	w.Apply(t, stack.Manifest("dev", "{mount: false, secrets: {enabled: false}, controllerManager: {nodeMonitorGracePeriod: 20s}, scheduler: {scoringStrategy: MostAllocated}}"))
	w.Apply(t, stack.Pool("work", "dev", "small", "max: 1, scaleDownAfter: 1s, taints: [{key: team, value: a, effect: NoSchedule}]"))
	c := w.Open(t, "dev")
	w.Kubectl("slipway", "load", "dev", stack.ImageArchive(t)).Run(t)
	w.Await(t, "condition=Ready", "nodepool", "work")
	c.Apply(t, stack.Deployment("web", "", "tolerations: [{key: team, operator: Exists}]"))
	first := c.AwaitPod(t, "web").Spec.NodeName

	t.Log("a new version brings a successor first, and the old node's drain respects a budget")
	c.Kubectl("create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=1").Run(t)
	w.Patch(t, "dev", `{"version":"`+newer+`"}`)
	awaitClaimSaying(t, w, first, "a disruption budget keeps the pod default/web-")
	if claims := w.Claims(t); len(claims) != 2 || c.AwaitPod(t, "web").Spec.NodeName != first {
		t.Errorf("the pod has moved, or the claims are %v", claims)
	}
	c.Kubectl("delete", "poddisruptionbudget", "web").Run(t)
	second := awaitClaims(t, w, 1, first)[0]
	stack.Contains(t, c.Kubectl("get", "node", c.AwaitPod(t, "web").Spec.NodeName).Run(t), second, newer)

	t.Log("a node that stays NotReady is replaced")
	stack.Kill(t, in.PID(t, "node", c.ID()))
	w.AwaitPool(t, "work", v1alpha1.ReasonMachineFailed, "not ready")
	third := awaitClaims(t, w, 1, second)[0]
	c.AwaitPod(t, "web")

	t.Log("one that holds a local volume is not scaled away, and comes back after down and up")
	c.Apply(t, localVolume(third))
	c.Kubectl("scale", "deployment", "web", "--replicas=0").Run(t)
	awaitClaimSaying(t, w, third, "holds the volume disk")
	endpoint := w.Get(t, "dev").Status.NodeEndpoint
	if stack.Must(t, in.Down()); len(stack.Mentioning(t, "slipway-node\x00"+third)) > 0 {
		t.Error("the node outlived down")
	}
	stack.Must(t, in.Up())
	stack.Eventually(t, "the cluster", func() error { return c.Kubectl("scale", "deployment", "web", "--replicas=1").Try(t.Context()).Err() })
	if c.AwaitPod(t, "web").Spec.NodeName != third || w.Get(t, "dev").Status.NodeEndpoint != endpoint {
		t.Error("the cluster has another node, or another port")
	}

	t.Log("deleting its claim waits for the volume, and names it")
	w.Kubectl("delete", "nodeclaim", third, "--wait=false").Run(t)
	awaitClaimSaying(t, w, third, "waiting for local volumes: machine "+third+" holds the volume disk")
	if c.Kubectl("get", "node", third, "-o", "jsonpath={.spec.unschedulable}").Run(t) != "" {
		t.Error("the node is being drained")
	}
	c.Kubectl("delete", "deployment/web", "persistentvolume/disk").Run(t)
	awaitClaims(t, w, 0)

	t.Log("an add-on that the tenant edits is demand, until it is deleted")
	c.Kubectl("patch", "-n", "kube-system", "deployment", "coredns", "-p", `{"spec":{"template":{"spec":{"tolerations":[{"operator":"Exists"}]}}}}`).Run(t)
	fourth := awaitClaims(t, w, 1)[0]

	t.Log("a claim that is deleted with its volume discarded is replaced")
	c.Apply(t, localVolume(fourth))
	w.Grant(t, "admin", "--user=bob")
	admin := w.As(t, "bob")
	stack.Eventually(t, "the sample role to let its user annotate the claim", func() error {
		return admin.Kubectl("annotate", "--overwrite", "nodeclaim", fourth, v1alpha1.DiscardVolumesAnnotation+"=true").Try(t.Context()).Err()
	})
	admin.Kubectl("delete", "nodeclaim", fourth).Run(t)
	fifth := awaitClaims(t, w, 1, fourth)[0]

	t.Log("a volume that a restore removes keeps its machine for an undo")
	c.Kubectl("delete", "persistentvolume/disk").Run(t)
	w.Kubectl("slipway", "snapshot", "dev", "no-disk").Run(t)
	c.Apply(t, localVolume(fifth))
	awaitClaimSaying(t, w, fifth, "holds the volume disk")
	w.Kubectl("slipway", "restore", "dev", "no-disk").Run(t)
	awaitClaimSaying(t, w, fifth, "holds the volume disk for an undo")

	t.Log("deleting the pool waits for a volume too, and deleting the cluster does not")
	w.Kubectl("delete", "nodepool", "work", "--wait=false").Run(t)
	w.AwaitPool(t, "work", v1alpha1.ReasonWaitingForVolumes, fifth+" holds the volume disk")
	stack.Contains(t, w.Kubectl("get", "cluster", "dev", "-o", "yaml").Run(t), "reason: Applied")
	if w.Kubectl("slipway", "delete", "dev").Run(t); in.Status(t).PID("node", c.ID()) != 0 {
		t.Error("the machine outlived its Cluster")
	}
	noNodeLeft(t, in, first, second, third, fourth, fifth)
}
