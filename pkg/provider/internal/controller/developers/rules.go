package developers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// object has the fields of all kinds that the rules look at.
type object struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		ClusterName string           `json:"clusterName"`
		Role        v1alpha1.Role    `json:"role"`
		From        v1alpha1.Source  `json:"from"`
		Restore     v1alpha1.Restore `json:"restore"`
		Secrets     v1alpha1.Secrets `json:"secrets"`
		TTL         metav1.Duration  `json:"ttl"`

		KubeconfigSecretRef v1alpha1.SecretReference `json:"kubeconfigSecretRef"`
		SecretRef           v1alpha1.SecretReference `json:"secretRef"`
		SecretFormat        v1alpha1.SecretFormat    `json:"secretFormat"`
		SecretLabels        map[string]string        `json:"secretLabels"`
	} `json:"spec"`
}

// request is one write in a workspace that has developers.
type request struct {
	user     string
	resource string
	// old is empty for a create, and new for a delete.
	old, new           object
	isCreate, isDelete bool

	// may reports whether the user has a permission.
	may func(context.Context, authorizationv1.ResourceAttributes) (bool, error)
	// ownerOf returns the owner of an object of Slipway's. It returns "" if there is no such object.
	ownerOf func(ctx context.Context, resource, name string) (string, error)
}

var (
	clusters  = kube.Clusters.Resource.Resource
	snapshots = kube.Snapshots.Resource.Resource

	errOwnerChange = fmt.Errorf("only an admin can change the annotation %s", v1alpha1.OwnerAnnotation)
)

// admit returns an error if the user is a developer, and may not make the request. It may change r.new's annotations.
func (r *request) admit(ctx context.Context) error {
	isAdmin, err := r.hasVerb(ctx, string(v1alpha1.RoleAdmin), "")
	if err != nil {
		return err
	}
	isDeveloper := false
	if !isAdmin {
		if isDeveloper, err = r.hasVerb(ctx, v1alpha1.VerbOwn, ""); err != nil {
			return err
		}
	}
	if !isDeveloper {
		if r.requestedSnapshot() != "" { // an admin may restore a developer's cluster from anyone's Snapshot
			delete(r.new.Annotations, v1alpha1.SameOwnerAnnotation)
		}
		if isAdmin {
			return nil
		}
		return r.checkStillAuthorized(ctx)
	}
	if err := r.checkOwner(ctx); err != nil || r.isDelete {
		return err
	}
	if r.old.Annotations[v1alpha1.SameOwnerAnnotation] == "true" {
		r.requireSameOwner()
	}
	for _, check := range []func(context.Context) error{
		r.checkMetadata, r.checkCluster, r.checkSnapshots, r.checkSecret, r.checkVault,
	} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkStillAuthorized refuses the request of a developer whose role was removed after kcp had authorized it. It would
// otherwise pass as that of a user who is not confined.
func (r *request) checkStillAuthorized(ctx context.Context) error {
	verbs := []string{"update", "patch"}
	if r.isCreate {
		verbs = []string{"create"}
	} else if r.isDelete {
		verbs = []string{"delete", "deletecollection"}
	}
	for _, verb := range verbs {
		allowed, err := r.may(ctx, authorizationv1.ResourceAttributes{
			Verb: verb, Group: v1alpha1.GroupName, Resource: r.resource, Name: cmp.Or(r.old.Name, r.new.Name),
		})
		if allowed || err != nil {
			return err
		}
	}
	return errors.New("your role has just been removed")
}

// hasVerb reports whether the user has a verb on a Cluster or, with no name, on all of them.
func (r *request) hasVerb(ctx context.Context, verb, cluster string) (bool, error) {
	return r.may(ctx, authorizationv1.ResourceAttributes{
		Verb: verb, Group: v1alpha1.GroupName, Resource: clusters, Name: cluster,
	})
}

// requireSameOwner has the controllers compare the owners again, because a name can change hands before they use it.
func (r *request) requireSameOwner() {
	metav1.SetMetaDataAnnotation(&r.new.ObjectMeta, v1alpha1.SameOwnerAnnotation, "true")
}

// checkOwner allows a change of the user's own objects, and of the Clusters in which they have the role admin. They
// cannot delete those, because only the owner could undo that.
func (r *request) checkOwner(ctx context.Context) error {
	owner := v1alpha1.OwnerOf(&r.old)
	if r.isCreate || owner == r.user {
		return nil
	}
	const purge = v1alpha1.PurgeAnnotation
	deletes := r.isDelete || r.new.Spec.TTL != r.old.Spec.TTL || r.new.Annotations[purge] != r.old.Annotations[purge]
	if r.resource == clusters && !deletes {
		if isAdmin, err := r.hasVerb(ctx, string(v1alpha1.RoleAdmin), r.old.Name); isAdmin || err != nil {
			return err
		}
	}
	return fmt.Errorf("%s belongs to %s, and a developer can change only their own",
		r.old.Name, cmp.Or(owner, "nobody"))
}

// checkMetadata refuses what would give the object away, or tie it to data that the other checks have not seen.
func (r *request) checkMetadata(context.Context) error {
	wantOwner := v1alpha1.OwnerOf(&r.old)
	if r.isCreate {
		wantOwner = r.user
	}
	cause := r.new.Labels[v1alpha1.CauseLabel]
	isNewReference := func(ref metav1.OwnerReference) bool {
		isSame := func(old metav1.OwnerReference) bool { return reflect.DeepEqual(old, ref) }
		return strings.HasPrefix(ref.APIVersion, v1alpha1.GroupName+"/") &&
			!slices.ContainsFunc(r.old.OwnerReferences, isSame)
	}
	const undeletedFrom = v1alpha1.UndeletedFromAnnotation
	switch {
	case r.isCreate && r.new.Annotations[v1alpha1.CreatedByAnnotation] != r.user:
		return apierrors.NewServiceUnavailable("the object's creator could not be recorded: try again")
	case v1alpha1.OwnerOf(&r.new) != wantOwner:
		return errOwnerChange
	case r.new.Annotations[undeletedFrom] != r.old.Annotations[undeletedFrom]:
		return fmt.Errorf("only Slipway can set the annotation %s", undeletedFrom)
	case cause != "" && cause != v1alpha1.CauseExport && cause != r.old.Labels[v1alpha1.CauseLabel]:
		return fmt.Errorf("only Slipway can set the label %s", v1alpha1.CauseLabel)
	case slices.ContainsFunc(r.new.OwnerReferences, isNewReference):
		return errors.New("only Slipway can add an owner reference to its objects: remove metadata.ownerReferences")
	}
	return nil
}

// checkCluster allows a new object to name the user's own Cluster, or one in which they already have the role that the
// object gives.
func (r *request) checkCluster(ctx context.Context) error {
	name := r.new.Spec.ClusterName
	if name == r.old.Spec.ClusterName {
		return nil
	}
	role := cmp.Or(r.new.Spec.Role, v1alpha1.RoleAdmin)
	for _, enough := range rolesAtLeast(role) {
		if allowed, err := r.hasVerb(ctx, string(enough), name); allowed || err != nil {
			return err
		}
	}
	owner, err := r.ownerOf(ctx, clusters, name)
	if err == nil && owner != r.user {
		err = fmt.Errorf("you own no Cluster %s, and do not have the role %s in one of that name", name, role)
	}
	r.requireSameOwner()
	return err
}

// rolesAtLeast returns a role, and those above it.
func rolesAtLeast(role v1alpha1.Role) []v1alpha1.Role {
	all := []v1alpha1.Role{v1alpha1.RoleAdmin, v1alpha1.RoleEdit, v1alpha1.RoleView}
	return all[:slices.Index(all, role)+1]
}

// requestedSnapshot returns the Snapshot that the request asks to restore, if it does.
func (r *request) requestedSnapshot() string {
	if r.new.Spec.Restore == r.old.Spec.Restore {
		return ""
	}
	return r.new.Spec.Restore.Snapshot
}

// checkSnapshots allows the user to load only their own Snapshots, into their own Clusters.
func (r *request) checkSnapshots(ctx context.Context) error {
	names := []string{r.requestedSnapshot()}
	if r.new.Spec.From != r.old.Spec.From {
		names = append(names, r.new.Spec.From.Snapshot)
	}
	for _, name := range names {
		if name == "" {
			continue
		}
		switch owner, err := r.ownerOf(ctx, snapshots, name); {
		case err != nil:
			return err
		case owner != r.user:
			return fmt.Errorf("you own no Snapshot %s", name)
		case v1alpha1.OwnerOf(&r.new) != r.user:
			return fmt.Errorf("only its owner, or the workspace's admin, can restore the Cluster %s", r.new.Name)
		}
		r.requireSameOwner()
	}
	return nil
}

// checkSecret keeps the user from having Slipway plant a Secret that a tool such as Argo CD or Flux trusts.
func (r *request) checkSecret(ctx context.Context) error {
	was, is := r.old.Spec, r.new.Spec
	ref := cmp.Or(is.SecretRef, is.KubeconfigSecretRef)
	isDefault := ref == v1alpha1.SecretReference{} && is.SecretFormat != v1alpha1.SecretFormatArgoCD &&
		len(is.SecretLabels) == 0
	isUnchanged := !r.isCreate && is.KubeconfigSecretRef == was.KubeconfigSecretRef &&
		maps.Equal(is.SecretLabels, was.SecretLabels)
	if isDefault || isUnchanged {
		return nil
	}
	namespace := cmp.Or(ref.Namespace, metav1.NamespaceDefault)
	allowed, err := r.may(ctx, authorizationv1.ResourceAttributes{
		Verb: "create", Resource: kube.Secrets.Resource.Resource, Namespace: namespace,
	})
	if !allowed && err == nil {
		err = fmt.Errorf("to choose a Secret's name, format or labels, "+
			"you need permission to create Secrets in %s", namespace)
	}
	return err
}

// checkVault keeps the user from giving a cluster, and so its admins, more access to the Vault than they have.
func (r *request) checkVault(ctx context.Context) error {
	secrets := r.new.Spec.Secrets
	isUnchanged := !r.isCreate && reflect.DeepEqual(secrets, r.old.Spec.Secrets)
	if r.resource != clusters || !secrets.IsEnabled() || isUnchanged {
		return nil
	}
	verbs := []string{v1alpha1.VerbRead}
	if secrets.Access == v1alpha1.SecretsReadWrite {
		verbs = append(verbs, v1alpha1.VerbWrite)
	}
	for _, verb := range verbs {
		allowed, err := r.may(ctx, authorizationv1.ResourceAttributes{
			Verb: verb, Group: v1alpha1.GroupName, Resource: kube.Vaults.Resource.Resource, Name: v1alpha1.VaultName,
		})
		if !allowed {
			return cmp.Or(err, fmt.Errorf("spec.secrets would let the cluster %s the Vault, and you may not", verb))
		}
	}
	return nil
}
