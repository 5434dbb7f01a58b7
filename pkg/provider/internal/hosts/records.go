package hosts

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
)

// recordCache holds the ConfigMaps of all kinds of Records.
type recordCache struct {
	client kube.Client[corev1.ConfigMap]
	cache  *kube.Cache[corev1.ConfigMap]
	// handlers has one function for each kind.
	handlers map[string]func(name string)
}

func newRecordCache(export dynamic.Interface) *recordCache {
	r := &recordCache{
		client:   kube.ConfigMaps.In(export, v1alpha1.ProviderNamespace),
		handlers: map[string]func(string){},
	}
	r.cache = kube.NewCache(r.client, func(old, now *corev1.ConfigMap) {
		kind, name, _ := strings.Cut(cmp.Or(now, old).Name, ".")
		if handler := r.handlers[kind]; handler != nil {
			handler(name)
		}
	})
	return r
}

// Records are records of one kind that an installation's hosts share. Each is a ConfigMap called <kind>.<name> in the
// provider's namespace.
type Records[T any] interface {
	// Get returns a record and its resource version, or neither if it does not exist. A record that cannot be decoded
	// has only a version.
	Get(name string) (record *T, version string)
	// Has reports whether a record exists, without decoding it.
	Has(name string) bool
	// Names lists the records.
	Names() []string
	// Put writes a record. It fails unless the record is still at the version that Get returned.
	Put(name string, record *T, version string) error
	// Delete removes a record. It fails if kcp has a newer version than this host has seen.
	Delete(name string) error
}

// SharedRecords returns the Records of a kind, or nil on a single host. onChange gets the name of each record that
// another host changes. It must be called before the Registry runs.
func SharedRecords[T any](registry Registry, kind string, onChange func(name string)) Records[T] {
	multi, ok := registry.(*Multi)
	if !ok {
		return nil
	}
	multi.records.handlers[kind] = onChange
	return configMaps[T]{multi.records, kind + "."}
}

type configMaps[T any] struct {
	*recordCache
	prefix string
}

func (c configMaps[T]) Get(name string) (*T, string) {
	stored := c.cache.Get(c.prefix + name)
	if stored == nil {
		return nil, ""
	}
	var record T
	if err := json.Unmarshal([]byte(stored.Data[state.SharedKey]), &record); err != nil {
		slog.Error("ignoring a shared record", "name", stored.Name, "error", err)
		return nil, stored.ResourceVersion
	}
	return &record, stored.ResourceVersion
}

func (c configMaps[T]) Has(name string) bool { return c.cache.Get(c.prefix+name) != nil }

func (c configMaps[T]) Names() (names []string) {
	for _, stored := range c.cache.List() {
		if name, ok := strings.CutPrefix(stored.Name, c.prefix); ok {
			names = append(names, name)
		}
	}
	return names
}

func (c configMaps[T]) Put(name string, record *T, version string) error {
	content, err := json.Marshal(record)
	if err != nil {
		return err
	}
	next := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: c.prefix + name, ResourceVersion: version},
		Data:       map[string]string{state.SharedKey: string(content)},
	}
	_, err = c.cache.Assume(save(context.Background(), c.client, next))
	return err
}

func (c configMaps[T]) Delete(name string) error {
	stored := c.cache.Get(c.prefix + name)
	if stored == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	return c.cache.Delete(ctx, stored)
}
