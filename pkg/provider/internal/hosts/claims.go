package hosts

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
)

const claimKind = "claim"

// Claim is a DNS name or a node port, which only one cluster of an installation can have.
type Claim struct {
	Name string `json:"name,omitempty"`
	Port uint16 `json:"port,omitempty"`
	// Holder is the Cluster's UID.
	Holder types.UID `json:"holder"`
}

func (c Claim) recordName() string {
	if c.Name != "" {
		return fmt.Sprintf("name-%.10x", sha256.Sum256([]byte(c.Name)))
	}
	return fmt.Sprint("port-", c.Port)
}

func (r *Registry) claims() Records[Claim] { return Records[Claim]{r, claimKind + "."} }

func (r *Registry) allClaims() (all []*Claim) {
	for _, name := range r.claims().Names() {
		if claim, _ := r.claims().Get(name); claim != nil {
			all = append(all, claim)
		}
	}
	return all
}

// Claim reports whether a cluster, which has been placed, has what it claims. On a lone host it always has.
func (r *Registry) Claim(ctx context.Context, wanted Claim) (granted bool, err error) {
	if !r.shared {
		return true, nil
	}
	held, version := r.claims().Get(wanted.recordName())
	if held != nil && (held.Holder == wanted.Holder || r.Placement(held.Holder) != nil) {
		return held.Holder == wanted.Holder, nil
	} else if held != nil { // a cache that lacks its holder proves nothing
		if _, err := kube.Placements.On(r.config.KCP.ExportClient()).Get(ctx, string(held.Holder)); !kube.IsObjectNotFound(err, string(held.Holder)) {
			return false, err
		}
	}
	defer r.noteStale()
	if err = r.claims().Put(wanted.recordName(), &wanted, version); apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}

// Unclaim gives up those of a cluster's claims for which doomed is true.
func (r *Registry) Unclaim(holder types.UID, doomed func(Claim) bool) (err error) {
	if !r.shared {
		return nil
	}
	defer r.noteStale()
	for _, claim := range r.allClaims() {
		if claim.Holder == holder && doomed(*claim) {
			err = errors.Join(err, r.claims().Delete(claim.recordName()))
		}
	}
	return err
}
