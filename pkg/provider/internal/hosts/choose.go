package hosts

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// loadTolerance is how much more load than the emptiest host a host may have, and still be chosen. It lets several
// hosts take clusters at the same time.
const loadTolerance = 1.1

// Requirements are what a cluster needs of a host.
type Requirements struct {
	Key      kcpwatch.Key
	Selector labels.Set
	// Datastore and Version match every host when they are empty.
	Datastore v1alpha1.Datastore
	Version   string
	// Exclude names a host that may not be chosen.
	Exclude string
}

// choose filters the hosts, and picks one of the least loaded. Each host's Status.Clusters has to be up to date.
func choose(needs Requirements, hosts []*v1alpha1.Host) (string, error) {
	hasVersion := func(h *v1alpha1.Host) bool { return slices.Contains(h.Status.Versions, needs.Version) }
	// A version that no host has is left for the cluster's own condition to explain.
	anyHasVersion := slices.ContainsFunc(hosts, hasVersion)
	for _, filter := range []struct {
		passes  func(*v1alpha1.Host) bool
		failure string
	}{
		{
			func(h *v1alpha1.Host) bool {
				return h.Status.Phase == v1alpha1.HostReady && !h.Spec.Drain && h.Name != needs.Exclude
			},
			"none takes new clusters",
		},
		{
			func(h *v1alpha1.Host) bool { return hasLabels(h, needs.Selector) },
			fmt.Sprintf("none has the labels %s of spec.hostSelector", needs.Selector),
		},
		{
			func(h *v1alpha1.Host) bool {
				return needs.Datastore == "" || slices.Contains(h.Status.Datastores, needs.Datastore)
			},
			fmt.Sprintf("no matching host has the datastore %s (ask the operator for --postgres-url-file)",
				needs.Datastore),
		},
		{
			func(h *v1alpha1.Host) bool { return !anyHasVersion || hasVersion(h) },
			fmt.Sprintf("no matching host has k3s %.64s", needs.Version),
		},
		{
			func(h *v1alpha1.Host) bool {
				return h.Status.Capacity.Clusters == 0 || h.Status.Clusters < h.Status.Capacity.Clusters
			},
			"all matching hosts are at --max-clusters",
		},
	} {
		hosts = slices.DeleteFunc(hosts, func(h *v1alpha1.Host) bool { return !filter.passes(h) })
		if len(hosts) == 0 {
			return "", errors.New("no host available: " + filter.failure)
		}
	}
	return leastLoaded(needs.Key, preferWorkingDatastore(needs, hosts)), nil
}

// preferWorkingDatastore leaves out the hosts that would put the cluster on a PostgreSQL server which they cannot
// reach, unless that leaves none.
func preferWorkingDatastore(needs Requirements, hosts []*v1alpha1.Host) []*v1alpha1.Host {
	working := slices.DeleteFunc(slices.Clone(hosts), func(h *v1alpha1.Host) bool {
		hostDefault := cmp.Or(h.Status.Datastores...)
		return h.Status.PostgresError != "" && cmp.Or(needs.Datastore, hostDefault) == v1alpha1.DatastorePostgres
	})
	if len(working) == 0 {
		return hosts
	}
	return working
}

func leastLoaded(key kcpwatch.Key, hosts []*v1alpha1.Host) string {
	load := func(h *v1alpha1.Host) float64 {
		return float64(h.Status.Clusters+1) / float64(max(1, h.Status.Capacity.AwakeClusters))
	}
	least := load(slices.MinFunc(hosts, func(a, b *v1alpha1.Host) int { return cmp.Compare(load(a), load(b)) }))
	var candidates []string
	for _, h := range hosts {
		if load(h) < least*loadTolerance {
			candidates = append(candidates, h.Name)
		}
	}
	return rendezvous(key.String(), candidates)
}

// rendezvous picks a host for a key by rendezvous hashing: every host picks the same, and few picks change when hosts
// come and go.
func rendezvous(key string, hosts []string) (best string) {
	var highest [sha256.Size]byte
	for _, name := range hosts {
		if weight := sha256.Sum256([]byte(name + "\n" + key)); bytes.Compare(weight[:], highest[:]) >= 0 {
			best, highest = name, weight
		}
	}
	return best
}

func hasLabels(host *v1alpha1.Host, selector labels.Set) bool {
	return labels.SelectorFromValidatedSet(selector).Matches(labels.Set(host.Labels))
}

func checkMayStay(host *v1alpha1.Host, selector labels.Set) error {
	switch {
	case host == nil:
	case host.Spec.Drain:
		return fmt.Errorf("the host %s is being drained", host.Name)
	case !hasLabels(host, selector):
		return fmt.Errorf("the host %s does not match spec.hostSelector", host.Name)
	}
	return nil
}
