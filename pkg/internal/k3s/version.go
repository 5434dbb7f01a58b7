package k3s

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// UnsafeStep says why Kubernetes does not support a change of version, if it does not.
func UnsafeStep(from, to string) string {
	old, oldErr := version.ParseGeneric(from)
	next, nextErr := version.ParseGeneric(to)
	switch {
	case oldErr != nil || nextErr != nil:
		return ""
	case next.LessThan(old):
		return "an older version may not read the cluster's data, so set spec.version to " + from + " or later"
	case next.Major() != old.Major() || next.Minor() > old.Minor()+1:
		return fmt.Sprintf("a minor version cannot be skipped, so go to v%d.%d first", old.Major(), old.Minor()+1)
	}
	return ""
}
