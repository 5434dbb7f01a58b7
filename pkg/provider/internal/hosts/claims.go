package hosts

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/state"
)

// Claim is a DNS name or a node port, which only one cluster of an installation can have.
type Claim struct {
	Name string `json:"name,omitempty"`
	Port uint16 `json:"port,omitempty"`
	// Holder is the Cluster's UID, and ID its cluster's id.
	Holder types.UID `json:"holder"`
	ID     state.ID  `json:"-"`
}

func (c Claim) recordName() string {
	if c.Name != "" {
		return fmt.Sprintf("name-%.10x", sha256.Sum256([]byte(c.Name)))
	}
	return fmt.Sprint("port-", c.Port)
}

func (m *Multi) listClaims() (all []*Claim) {
	for _, name := range m.claims.Names() {
		if claim, _ := m.claims.Get(name); claim != nil {
			all = append(all, claim)
		}
	}
	return all
}

// Claim implements Registry. It takes over a claim whose holder has no Placement any more.
func (m *Multi) Claim(ctx context.Context, claim Claim) (bool, error) {
	existing, version := m.claims.Get(claim.recordName())
	if existing != nil {
		if existing.Holder == claim.Holder || m.Placements.Get(existing.Holder) != nil {
			return existing.Holder == claim.Holder, nil
		}
		if placed, err := m.Placements.Exists(ctx, existing.Holder); placed || err != nil {
			return false, err
		}
	}
	defer m.changed()
	err := m.claims.Put(claim.recordName(), &claim, version)
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}

// Unclaim implements Registry.
func (m *Multi) Unclaim(holder types.UID, match func(Claim) bool) (err error) {
	defer m.changed()
	for _, claim := range m.listClaims() {
		if claim.Holder == holder && match(*claim) {
			err = errors.Join(err, m.claims.Delete(claim.recordName()))
		}
	}
	return err
}
