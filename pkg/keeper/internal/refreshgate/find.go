package refreshgate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// Lister is the part of a datastore.Store that Find needs.
type Lister interface {
	Each(ctx context.Context, prefix string, each func(datastore.Entry)) error
}

// externalSecret holds the fields that decide when ESO refreshes an ExternalSecret.
type externalSecret struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		RefreshPolicy   string          `json:"refreshPolicy"`
		RefreshInterval metav1.Duration `json:"refreshInterval"`
		StoreRef        struct {
			Kind string `json:"kind"`
			Name string `json:"name"`
		} `json:"secretStoreRef"`
		Target struct {
			Name           string `json:"name"`
			CreationPolicy string `json:"creationPolicy"`
		} `json:"target"`
	} `json:"spec"`
	Status syncStatus `json:"status"`
}

// syncStatus changes with each refresh that succeeds.
type syncStatus struct {
	RefreshTime metav1.Time `json:"refreshTime"`
	// SyncedVersion is the generation that was synced, a dash, and a hash.
	SyncedVersion string `json:"syncedResourceVersion"`
}

func (e *externalSecret) secret() cache.ObjectName {
	return cache.NewObjectName(e.Namespace, cmp.Or(e.Spec.Target.Name, e.Name))
}

func (e *externalSecret) isOverdue(now time.Time) bool {
	interval := e.Spec.RefreshInterval.Duration
	changed := !strings.HasPrefix(e.Status.SyncedVersion, fmt.Sprint(e.Generation, "-"))
	switch {
	case e.DeletionTimestamp != nil, e.Spec.Target.CreationPolicy == "None":
		return false
	case e.Status.SyncedVersion == "":
		return true
	case e.Spec.RefreshPolicy == "CreatedOnce":
		return false
	case e.Spec.RefreshPolicy == "OnChange":
		return changed
	}
	return interval > 0 && (changed || e.Status.RefreshTime.Add(interval).Before(now))
}

type secretStore struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Controller string `json:"controller"`
	} `json:"spec"`
}

// Find returns a Gate for the ExternalSecrets that are overdue now, or nil if there is none. It reads the datastore
// and not the API, which would be slow to serve a custom kind just after its start.
func Find(ctx context.Context, store Lister) (*Gate, error) {
	all, err := list[externalSecret](ctx, store, eso.ExternalSecrets.Resource)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	otherClass, err := storesOfOtherClasses(ctx, store)
	if err != nil {
		return nil, err
	}
	pending := map[cache.ObjectName]*refresh{}
	for _, e := range all {
		storeName := cache.NewObjectName(e.Namespace, e.Spec.StoreRef.Name)
		if e.Spec.StoreRef.Kind == eso.Store.Kind {
			storeName.Namespace = ""
		}
		if e.isOverdue(time.Now()) && !otherClass[storeName] {
			pending[cache.MetaObjectToName(e)] = newRefresh(e)
		}
	}
	if len(pending) == 0 {
		return nil, nil
	}
	return &Gate{startTime: time.Now(), pending: pending}, nil
}

// storesOfOtherClasses returns the stores of another controller class. Slipway's ESO skips their ExternalSecrets.
func storesOfOtherClasses(ctx context.Context, store Lister) (map[cache.ObjectName]bool, error) {
	otherClass := map[cache.ObjectName]bool{}
	for _, resource := range []string{eso.Stores.Resource, eso.ClusterStores.Resource} {
		stores, err := list[secretStore](ctx, store, resource)
		if err != nil {
			return nil, err
		}
		for _, s := range stores {
			otherClass[cache.MetaObjectToName(s)] = s.Spec.Controller != "" && s.Spec.Controller != "default"
		}
	}
	return otherClass, nil
}

// list leaves out an object that it cannot decode, such as one with an invalid duration. ESO cannot refresh it either.
func list[T any](ctx context.Context, store Lister, resource string) ([]*T, error) {
	var objects []*T
	err := store.Each(ctx, "/registry/"+eso.ExternalSecrets.Group+"/"+resource+"/", func(entry datastore.Entry) {
		if object := new(T); json.Unmarshal(entry.Value, object) == nil {
			objects = append(objects, object)
		}
	})
	return objects, err
}
