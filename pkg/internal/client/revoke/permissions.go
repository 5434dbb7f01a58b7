package revoke

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// hasAdminRole reports whether the user is admin of a cluster, or can make themselves one.
func (s *scanner) hasAdminRole(ctx context.Context, cluster string) (bool, error) {
	action := func(verb, resource, name string) authorizationv1.ResourceAttributes {
		return authorizationv1.ResourceAttributes{Verb: verb, Group: v1alpha1.GroupName, Resource: resource, Name: name}
	}
	clusters := kube.Clusters.Resource.Resource
	if isAdmin, err := s.mayDo(ctx, action(string(v1alpha1.RoleAdmin), clusters, cluster)); isAdmin || err != nil {
		return isAdmin, err
	}
	if isDeveloper, err := s.mayDo(ctx, action(v1alpha1.VerbOwn, clusters, "")); isDeveloper || err != nil {
		return false, err // the webhook confines their writes
	}
	return s.mayDoAny(ctx, action("create", kube.Credentials.Resource.Resource, ""),
		action("update", clusters, cluster), action("patch", clusters, cluster))
}

func (s *scanner) mayRead(ctx context.Context, namespace, secret string) (bool, error) {
	action := func(verb string) authorizationv1.ResourceAttributes {
		return authorizationv1.ResourceAttributes{
			Verb: verb, Resource: kube.Secrets.Resource.Resource, Namespace: namespace, Name: secret,
		}
	}
	return s.mayDoAny(ctx, action("get"), action("list"), action("watch"))
}

func (s *scanner) mayDoAny(ctx context.Context, actions ...authorizationv1.ResourceAttributes) (bool, error) {
	for _, action := range actions {
		if allowed, err := s.mayDo(ctx, action); allowed || err != nil {
			return allowed, err
		}
	}
	return false, nil
}

// mayDo reports whether the user has a permission, or counts as having had it.
func (s *scanner) mayDo(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
	if s.AllKubeconfigs || s.RolesUnknown {
		return true, nil
	}
	review, err := kube.SubjectAccessReviews.On(s.Workspace.Dynamic).Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: s.User, Groups: append([]string{allAuthenticated}, s.BoundGroups...), ResourceAttributes: &action,
		},
	})
	if err != nil {
		return false, fmt.Errorf("ask kcp what %s may do: %w", s.User, err)
	}
	return review.Status.Allowed, nil
}
