package kube

import authenticationv1 "k8s.io/api/authentication/v1"

// SelfSubjectReviews tell callers who they are.
var SelfSubjectReviews = kind[authenticationv1.SelfSubjectReview](
	authenticationv1.SchemeGroupVersion, "selfsubjectreviews")
