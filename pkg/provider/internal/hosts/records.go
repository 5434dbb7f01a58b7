package hosts

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
)

// Records are one kind of those that an installation's hosts share. Each is a ConfigMap called <kind>.<name>
// in the provider's namespace. They are only for a Registry that is Shared.
type Records[T any] struct {
	registry *Registry
	prefix   string
}

// SharedRecords returns the Records of a kind. heard gets the name of each that another host changes, and must be given before Run.
func SharedRecords[T any](r *Registry, kind string, heard func(name string)) Records[T] {
	if r.shared {
		r.followers[kind] = heard
	}
	return Records[T]{r, kind + "."}
}

func (r *Registry) recordChanged(old, now *corev1.ConfigMap) {
	kind, name, _ := strings.Cut(cmp.Or(now, old).Name, ".")
	if heard := r.followers[kind]; heard != nil {
		heard(name)
	} else if kind == claimKind {
		r.noteStale()
	}
}

func decode[T any](stored *corev1.ConfigMap) *T {
	var record T
	if err := json.Unmarshal([]byte(stored.Data[state.SharedKey]), &record); err != nil {
		slog.Error("ignoring a shared record", "name", stored.Name, "error", err)
		return nil
	}
	return &record
}

// Get returns a record and its version, or neither if it is not there. One that cannot be read has only a version.
func (s Records[T]) Get(name string) (record *T, version string) {
	if stored := s.registry.records.Get(s.prefix + name); stored != nil {
		return decode[T](stored), stored.ResourceVersion
	}
	return nil, ""
}

// Has reports whether a record exists, without decoding it.
func (s Records[T]) Has(name string) bool { return s.registry.records.Get(s.prefix+name) != nil }

// Names lists the records of this kind.
func (s Records[T]) Names() (names []string) {
	for _, stored := range s.registry.records.List() {
		if name, ok := strings.CutPrefix(stored.Name, s.prefix); ok {
			names = append(names, name)
		}
	}
	return names
}

// Put writes a record. It fails unless that is still at the version that Get has returned.
func (s Records[T]) Put(name string, record *T, version string) error {
	content, err := json.Marshal(record)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	client := kube.ConfigMaps.In(s.registry.config.KCP.ExportClient(), v1alpha1.ProviderNamespace)
	next := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.prefix + name, ResourceVersion: version}, Data: map[string]string{state.SharedKey: string(content)}}
	if version == "" {
		_, err = s.registry.records.Assume(client.Create(ctx, next))
	} else {
		_, err = s.registry.records.Assume(client.Update(ctx, next))
	}
	return err
}

// Delete removes a record. It fails if kcp has a newer version than this host has seen.
func (s Records[T]) Delete(name string) error {
	stored := s.registry.records.Get(s.prefix + name)
	if stored == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	return s.registry.records.Delete(ctx, stored)
}
