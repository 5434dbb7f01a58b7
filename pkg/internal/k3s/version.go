package k3s

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// CheckUpgrade returns an error if Kubernetes does not support a change from one version to another.
// It accepts versions that it cannot parse.
func CheckUpgrade(from, to string) error {
	old, oldErr := version.ParseGeneric(from)
	next, nextErr := version.ParseGeneric(to)
	parsed := oldErr == nil && nextErr == nil
	switch {
	case parsed && next.LessThan(old):
		return fmt.Errorf("an older version may not read the cluster's data, so set spec.version to %s or later", from)
	case parsed && (next.Major() != old.Major() || next.Minor() > old.Minor()+1):
		return fmt.Errorf("a minor version cannot be skipped, so go to v%d.%d first", old.Major(), old.Minor()+1)
	}
	return nil
}

// IsPatch reports whether to is a later release of the same minor version as from. It compares Kubernetes' patch
// numbers, and then k3s's build numbers.
func IsPatch(from, to string) bool {
	old, oldErr := version.ParseSemantic(from)
	next, nextErr := version.ParseSemantic(to)
	if oldErr != nil || nextErr != nil || old.Major() != next.Major() || old.Minor() != next.Minor() {
		return false
	}
	build := func(v *version.Version) int {
		n, _ := strconv.Atoi(strings.TrimPrefix(v.BuildMetadata(), "k3s"))
		return n
	}
	return old.LessThan(next) || (old.EqualTo(next) && build(old) < build(next))
}

// IsLaterMinor reports whether to has a later minor version than from, and the same major version.
func IsLaterMinor(from, to string) bool {
	old, oldErr := version.ParseGeneric(from)
	next, nextErr := version.ParseGeneric(to)
	return oldErr == nil && nextErr == nil && old.Major() == next.Major() && old.Minor() < next.Minor()
}
