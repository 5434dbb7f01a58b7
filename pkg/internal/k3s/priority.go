package k3s

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// maxLeaseBytes is several times the size of a leader's Lease.
const maxLeaseBytes = 4000

var (
	// internalPrefixes are those that no object of the API has, and that hold a few keys each.
	internalPrefixes = []string{bootstrapPrefix, "/registry/masterleases/", "/registry/ranges/"}

	// k3s writes these keys as it starts for the first time, in a clone or at a new version, and as a node joins.
	startupPrefixes = []string{
		"/registry/apiregistration.k8s.io/", "/registry/apiextensions.k8s.io/",
		clusterRolesPrefix, "/registry/clusterrolebindings/",
		"/registry/flowschemas/", "/registry/prioritylevelconfigurations/", "/registry/priorityclasses/",
		"/registry/servicecidrs/", "/registry/ipaddresses/", "/registry/minions/", "/registry/csinodes/",
	}
	startupSuffixes = []string{"/default/kubernetes", "/default/default", "/default/kube-root-ca.crt"}
	// In the system namespaces, it writes these resources. The others, such as pods, can be generated without end.
	startupResources = []string{"configmaps", "secrets", "serviceaccounts", "leases", "roles", "rolebindings"}
	systemNamespaces = []string{metav1.NamespaceSystem, metav1.NamespacePublic, "kube-node-lease"}
)

// WritePriority ranks a write to a full datastore, so that k3s still starts and its tenant can still delete objects.
func WritePriority(key string, value []byte) datastore.Priority {
	name, isSystemLease := strings.CutPrefix(key, systemLeasesPrefix)
	isLeaderLease := isSystemLease && slices.Contains(leaderLeases, name) && len(value) <= maxLeaseBytes
	switch {
	case isLeaderLease, hasAnyPrefix(key, internalPrefixes...):
		return datastore.Exempt
	case isStartupKey(key), isBeingDeleted(value):
		return datastore.System
	}
	return datastore.Ordinary
}

func isStartupKey(key string) bool {
	resource, rest, _ := strings.Cut(strings.TrimPrefix(key, "/registry/"), "/")
	namespace, _, _ := strings.Cut(rest, "/")
	inSystemNamespace := slices.Contains(systemNamespaces, namespace)
	if resource == "namespaces" {
		return inSystemNamespace || namespace == metav1.NamespaceDefault
	}
	return (inSystemNamespace && slices.Contains(startupResources, resource)) ||
		hasAnyPrefix(key, startupPrefixes...) ||
		slices.ContainsFunc(startupSuffixes, func(suffix string) bool { return strings.HasSuffix(key, suffix) })
}

// isBeingDeleted reports whether a stored object has a deletionTimestamp. It is false for a Secret, which is encrypted.
func isBeingDeleted(stored []byte) bool {
	metadata := storedMetadata(stored)
	if bytes.HasPrefix(stored, []byte(protobufPrefix)) {
		const deletionTimestampField = 9
		return protobufField(metadata, deletionTimestampField) != nil
	}
	var fields struct {
		DeletionTimestamp string `json:"deletionTimestamp"`
	}
	return json.Unmarshal(metadata, &fields) == nil && fields.DeletionTimestamp != ""
}
