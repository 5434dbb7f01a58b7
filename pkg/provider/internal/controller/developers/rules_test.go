package developers

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
)

// of returns an object called x, with a creator, more metadata and a spec.
func of(creator, annotations, metadata, spec string) string {
	return "{metadata: {name: x, annotations: {slipway.dev/created-by: " + creator + ", " + annotations + "}, " +
		metadata + "}, spec: {" + spec + "}}"
}

func anns(spec string) string { return of("ann", "", "", spec) }
func bobs(spec string) string { return of("bob", "", "", spec) }

// annsRequest returns a request of Ann's. Each other object is owned by the user of its name, and each of her rights is
// "verb resource/name", where the name may be left out.
func annsRequest(t *testing.T, resource, old, next string, rights ...string) *request {
	r := &request{user: "ann", resource: resource, isCreate: old == "", isDelete: next == ""}
	require.NoError(t, errors.Join(yaml.Unmarshal([]byte(old), &r.old), yaml.Unmarshal([]byte(next), &r.new)))
	r.ownerOf = func(_ context.Context, _, name string) (string, error) { return name, nil }
	r.may = func(_ context.Context, a authorizationv1.ResourceAttributes) (bool, error) {
		right := a.Verb + " " + a.Resource
		return slices.Contains(rights, right) || slices.Contains(rights, right+"/"+a.Name+a.Namespace), nil
	}
	return r
}

func TestWhatADeveloperMayDo(t *testing.T) {
	const (
		sameOwner            = `slipway.dev/same-owner: "true"`
		toCluster            = "ownerReferences: [{apiVersion: slipway.dev/v1alpha1, kind: Cluster, name: bob}]"
		fromAnn, fromBob     = "restore: {snapshot: ann}", "restore: {snapshot: bob}"
		allowed, withRecheck = "allowed", "allowed, and the controllers compare the owners"
	)
	for name, test := range map[string]struct{ resource, old, next, moreRights, want string }{
		"create a cluster":      {"clusters", "", anns(""), "", allowed},
		"delete her own":        {"clusters", anns(""), "", "", allowed},
		"change a handed-over":  {"clusters", of("bob", "slipway.dev/owner: ann", "", ""), "", "", allowed},
		"delete another's":      {"clusters", bobs(""), "", "", "belongs to bob"},
		"delete nobody's":       {"clusters", "{metadata: {name: x}}", "", "", "belongs to nobody"},
		"change a shared one":   {"clusters", bobs(""), bobs("idleTimeout: 1h"), "admin clusters/x", allowed},
		"delete a shared one":   {"clusters", bobs(""), "", "admin clusters/x", "belongs to bob"},
		"expire a shared one":   {"clusters", bobs(""), bobs("ttl: 1m"), "admin clusters/x", "belongs to bob"},
		"its namesake Snapshot": {"snapshots", bobs(""), "", "admin clusters/x", "belongs to bob"},
		"take a shared one": {
			"clusters", bobs(""), of("bob", "slipway.dev/owner: ann", "", ""), "admin clusters/x", "only an admin",
		},
		"have no creator": {"clusters", "", "{}", "", "could not be recorded"},

		"name her cluster": {"credentials", "", anns("clusterName: ann, role: admin"), "", withRecheck},
		"name another's": {
			"snapshots", "", anns("clusterName: bob"), "edit clusters", "own no Cluster bob",
		},
		"ask for a given role": {
			"credentials", "", anns("clusterName: bob, role: view"), "edit clusters", allowed,
		},
		"ask for a higher role": {
			"credentials", "", anns("clusterName: bob, role: edit"), "view clusters", "role edit",
		},
		"drop the second check": {"credentials", of("ann", sameOwner, "", ""), anns(""), "", withRecheck},
		"skip the second check": {
			"credentials", anns(""), of("ann", "", toCluster, ""), "", "owner reference",
		},
		"keep Slipway's own ref": {
			"credentials", of("ann", "", toCluster, ""), of("ann", "", toCluster, ""), "", allowed,
		},

		"clone her Snapshot": {"clusters", "", anns("from: {snapshot: ann}"), "", withRecheck},
		"hide a restore in a clone": {
			"clusters", "", anns("from: {snapshot: ann}, " + fromBob), "", "own no Snapshot bob",
		},
		"repeat an admin's restore": {
			"clusters", anns(fromBob), anns("restore: {snapshot: bob, requestedAt: b}"), "", "own no",
		},
		"edit after such a restore": {"clusters", anns(fromBob), anns(fromBob), "", allowed},
		"restore a shared cluster": {
			"clusters", bobs(""), bobs(fromAnn), "admin clusters/x", "only its owner",
		},
		"load its owner's Snapshots": {
			"clusters", bobs(""), bobs(fromBob), "admin clusters/x", "own no Snapshot",
		},
		"claim an undelete": {
			"clusters", "", of("ann", "slipway.dev/undeleted-from: y", "", ""), "", "only Slipway",
		},
		"claim an undo snapshot": {
			"snapshots", "", of("ann", "", "labels: {slipway.dev/cause: Restore}", ""), "", "only Slipway",
		},

		"plant a Secret": {
			"credentials", "", anns("secretFormat: ArgoCD"), "create secrets/other", "Secrets in default",
		},
		"relabel a Secret": {
			"credentials", anns(""), anns("secretLabels: {a: b}"), "", "Secrets in default",
		},
		"use her own namespace": {
			"clusters", "", anns("kubeconfigSecretRef: {namespace: ann}"), "create secrets/ann", allowed,
		},
		"write the Vault": {
			"clusters", anns(""), anns("secrets: {access: ReadWrite}"), "", "write the Vault",
		},
		"keep an admin's choice": {
			"clusters", anns("secrets: {access: ReadWrite}"), anns("secrets: {access: ReadWrite}"), "", allowed,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := annsRequest(t, test.resource, test.old, test.next, "own clusters", "read vaults", test.moreRights)
			err := r.admit(t.Context())
			if !strings.HasPrefix(test.want, allowed) {
				require.ErrorContains(t, err, test.want)
				return
			}
			require.NoError(t, err)
			require.Equal(t, test.want == withRecheck, r.new.Annotations[v1alpha1.SameOwnerAnnotation] == "true")
		})
	}
}

func TestADeveloperWithoutTheVaultGetsNoClusterThatReadsIt(t *testing.T) {
	admit := func(spec string) error {
		return annsRequest(t, "clusters", "", anns(spec), "own clusters").admit(t.Context())
	}
	require.ErrorContains(t, admit(""), "read the Vault")
	require.NoError(t, admit("secrets: {enabled: false}"))
}

func TestOthersAreNotConfined(t *testing.T) {
	for _, rights := range [][]string{{"own clusters", "admin clusters"}, {"patch clusters/x"}} {
		const sameOwner = `slipway.dev/same-owner: "true"`
		r := annsRequest(t, "clusters",
			of("bob", sameOwner, "", ""), of("bob", sameOwner, "", "restore: {snapshot: carol}"), rights...)
		require.NoError(t, r.admit(t.Context()))
		require.NotContains(t, r.new.Annotations, v1alpha1.SameOwnerAnnotation)
	}
}

func TestAFailedReviewRefuses(t *testing.T) {
	r := annsRequest(t, "clusters", bobs(""), "")
	r.may = func(context.Context, authorizationv1.ResourceAttributes) (bool, error) {
		return false, errors.New("kcp is down")
	}
	require.ErrorContains(t, r.admit(t.Context()), "kcp is down")
}

func TestARequestThatOutlivesItsRoleIsRefused(t *testing.T) {
	require.ErrorContains(t, annsRequest(t, "clusters", bobs(""), "").admit(t.Context()), "role has just been removed")
}
