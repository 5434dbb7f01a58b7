package clusters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

// wakeGrace is how long a keeper that may wake has to say that it is awake.
const wakeGrace = 10 * time.Second

func limited(message string) *verdict { return &verdict{v1alpha1.ReasonPolicyLimit, message} }

// counted lists the installation's clusters.
func (c *Controller) counted() map[string]policies.Holder {
	if !c.config.Hosts.MultiHost() {
		return c.records.living()
	}
	all := map[string]policies.Holder{}
	for _, placed := range c.config.Hosts.Placements() {
		key := hosts.KeyOf(placed)
		all[placed.Name] = policies.Holder{In: key.LogicalCluster, Elsewhere: !c.config.Hosts.OwnsCluster(key)}
	}
	return all
}

// Count returns how many clusters this host has, or is making.
func (c *Controller) Count() int { return c.records.count() }

// refuseWake answers a keeper that asks whether it may wake: with the Policy that has no room, or "" for yes.
func (c *Controller) refuseWake(id state.ID) error {
	record, err := c.records.dir.Cluster(id).Load()
	if err != nil {
		return nil
	}
	defer c.queue.Add(keyOf(record))
	if refusal := c.reserveWake(record); refusal != "" {
		return errors.New(refusal)
	}
	return nil
}

func (c *Controller) reserveWake(record *state.Cluster) (refusal string) {
	ctx, cancel := context.WithTimeout(context.Background(), wakeGrace/2)
	defer cancel()
	done, refusal, _ := c.config.Policies.Reserve(ctx, policies.Awake, keyOf(record), record.Owner.UID) // a wake does not fail
	time.AfterFunc(wakeGrace, done)
	return refusal
}

// admit calls create for a new cluster that has room, under its Policies and on this host. Otherwise it says
// why not, or nothing if the cluster falls to another host.
func (p *pass) admit(ctx context.Context, create func() error) (refused *verdict, err error) {
	if why := p.refuseTTL(); why != "" {
		return limited(why), nil
	} else if p.placement != nil {
		return nil, p.createPlaced(ctx, create)
	}
	const until = "; the cluster starts when that allows it"
	if refusal := p.config.Policies.Refusal(policies.Clusters, p.key); refusal != "" { // which spares counting them all
		return limited(refusal + until), nil
	}
	registry := p.config.Hosts
	if _, none := registry.Choose(p.need()); none != "" {
		p.queue.AddAfter(p.key, maxRetryPause) // a lone host's room is not announced
		return &verdict{v1alpha1.ReasonNoHost, none + "; the cluster starts when one does"}, nil
	}
	done, refusal, err := p.config.Policies.Reserve(ctx, policies.Clusters, p.key, string(p.object.UID))
	defer done()
	if err != nil {
		return nil, err
	} else if refusal != "" {
		return limited(refusal + until), nil
	}
	// The host's lock is held only to count the cluster in. Making it can take long.
	defer p.records.unreserve(p.object.UID)
	chosen, err := registry.IfChosen(p.need(), func() error {
		if registry.MultiHost() {
			return p.place(ctx, func(*v1alpha1.PlacementSpec) {})
		}
		p.records.reserve(p.object.UID)
		return nil
	})
	switch {
	case !chosen:
		return nil, errWaiting
	case err != nil:
		return nil, err
	case registry.MultiHost():
		return nil, p.createPlaced(ctx, create)
	}
	return nil, create()
}

// refuseTTL says why a Policy does not allow spec.ttl. A cluster that was made before the limit is exempt.
func (p *pass) refuseTTL() string {
	most, limit := p.limits.TTL()
	switch {
	case limit == "" || (p.object.Spec.TTL != nil && p.object.Spec.TTL.Duration <= most):
		return ""
	case p.record == nil:
		return limit + ": set spec.ttl to no more"
	case p.record.Policy.TTLBounded:
		return limit + ": the cluster is switched off at that age, and keeps its data"
	}
	return ""
}

// outlived reports whether a cluster that was made under a limit on its ttl has got past that by a change of
// spec.ttl. It is then switched off, and not deleted: the limit may be the one that has changed.
func (p *pass) outlived(record *state.Cluster) bool {
	most, limit := p.limits.TTL()
	if !record.Policy.TTLBounded || limit == "" {
		return false
	}
	// Compare the expiry, and not spec.ttl: a ttl within the limit may count from a later change.
	end := p.object.CreationTimestamp.Add(most)
	if p.status.ExpiresAt != nil && !p.status.ExpiresAt.After(end) {
		return false
	}
	left := time.Until(end)
	if left > 0 {
		p.queue.AddAfter(p.key, left)
	}
	return left <= 0
}

// refuseChannel says why a Policy does not allow the spec's channel or version. A cluster may stay pinned to the version
// that it runs.
func (p *pass) refuseChannel() *verdict {
	spec, versions := p.object.Spec, p.catalog.Load()
	if p.record != nil && spec.Version == p.record.Release.Version {
		return nil
	}
	field := "spec.channel"
	if spec.Version != "" {
		field = "spec.version"
	}
	if why := p.limits.RefuseChannel(func(name string) bool {
		channel, _ := versions.Channel(name)
		return (spec.Version == "" && name == spec.Channel) || (spec.Version != "" && channel.Version == spec.Version)
	}); why != "" {
		return limited(fmt.Sprintf("%s: change %s to one of those", why, field))
	}
	return nil
}

// governed fills in what the keeper has to know of the Policies.
func (p *pass) governed(record *state.Cluster) {
	size, sizeLimit := p.limits.DatastoreMB()
	_, ttlLimit := p.limits.TTL()
	record.Policy = state.Policy{
		AskToWake: p.limits.Bounds(policies.Awake), MaxDatastoreMB: int(size), SizeLimit: sizeLimit,
		TTLBounded: record.Policy.TTLBounded || (p.record == nil && ttlLimit != ""),
	}
	if p.outlived(record) {
		record.Power = v1alpha1.PowerOff
	}
}

// kubeconfigLifetime is the operator's, or a Policy's if that is shorter.
func (p *pass) kubeconfigLifetime() time.Duration {
	most, _ := p.limits.CredentialLifetime()
	return min(cmp.Or(most, p.config.KubeconfigLifetime), p.config.KubeconfigLifetime)
}

func (p *pass) describePolicy(keeper keeperlink.Status) {
	if !p.limits.Any() {
		meta.RemoveStatusCondition(&p.status.Conditions, v1alpha1.ConditionWithinPolicy)
		return
	}
	why := cmp.Or(p.limits.Doubt, p.config.Policies.Refusal(policies.Awake, p.key), p.refuseTTL(), cmp.Or(p.refuseChannel(), &verdict{}).Message)
	if keeper.OverSize {
		why = fmt.Sprintf("the cluster takes no writes, as %s: delete objects to make room", p.record.Policy.SizeLimit)
	} else if p.limits.Doubt != "" {
		p.queue.AddAfter(p.key, time.Minute)
	}
	if why == "" {
		p.setCondition(v1alpha1.ConditionWithinPolicy, verdict{v1alpha1.ReasonAllowed, "the cluster is within each Policy that covers it: " + p.limits.String()})
	} else {
		p.setCondition(v1alpha1.ConditionWithinPolicy, *limited(why))
	}
}
