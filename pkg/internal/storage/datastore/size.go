package datastore

import (
	"bytes"
	"context"
	"database/sql"
	"strings"
)

// An object's size is what it counts against the quota. The quota protects the apiserver's memory, so the size adds to
// the stored bytes what the apiserver's caches need beyond them.
const (
	// objectOverhead stands for an object's entries in the watch cache and in the controllers' informers.
	objectOverhead = 1000
	// Most built-in kinds are cached as structs that are larger than their protobuf. ConfigMaps and Secrets are mostly
	// data, and Events are not cached. A pod is also cached by the scheduler and by the apiserver's admission.
	structFactor = 3
	podFactor    = 5
	// A custom resource is cached as nested Go maps, which can take forty times the bytes of its JSON.
	mapOverhead   = 128
	fieldOverhead = 16
	// Each CustomResourceDefinition gets a watch cache, informers and a connection, which take about 1 MB together.
	definitionOverhead = 125_000
	definitions        = "apiextensions.k8s.io/customresourcedefinitions"

	// sizeColumns are the last two arguments of sizeOf. Only the values of custom resources are read.
	sizeColumns = "coalesce(length(value), 0), CASE WHEN name LIKE '/registry/%.%/%' THEN value END"
)

// Size returns what the entry counts against a Quota.
func (e Entry) Size() int64 { return sizeOf(e.Key, len(e.Value), e.Value) }

// sizeOf returns the size of an entry whose value has the given length. Only a custom resource needs its value.
func sizeOf(key string, length int, value []byte) int64 {
	size := versionSize(key, length, value)
	// Every cluster has the definitions of k3s and of External Secrets, so their memory is not part of the quota.
	isPreinstalled := strings.HasSuffix(key, ".cattle.io") || strings.HasSuffix(key, ".external-secrets.io")
	if resourceOf(key) == definitions && !isPreinstalled {
		size += definitionOverhead
	}
	return size
}

// versionSize is the part of sizeOf that each version of an object in the watch cache takes.
func versionSize(key string, length int, value []byte) int64 {
	if !strings.HasPrefix(key, "/") { // kine's own keys
		return 0
	}
	size := objectOverhead + len(key)
	switch resource := resourceOf(key); {
	case strings.Contains(resource, "."):
		size += length + mapOverhead*bytes.Count(value, []byte(`{"`)) + fieldOverhead*bytes.Count(value, []byte(","))
	case resource == "", resource == "configmaps", resource == "secrets", resource == "events":
		size += length
	case resource == "pods":
		size += podFactor * length
	default:
		size += structFactor * length
	}
	return int64(size)
}

// resourceOf returns the part of a key that names its resource, such as "pods" or "example.com/widgets".
func resourceOf(key string) string {
	path, isObject := strings.CutPrefix(key, "/registry/")
	first, rest, found := strings.Cut(path, "/")
	if !isObject || !found {
		return ""
	}
	if !strings.Contains(first, ".") {
		return first
	}
	second, _, _ := strings.Cut(rest, "/")
	return path[:len(first)+1+len(second)]
}

// Amount is a number of objects, and their size.
type Amount struct{ Objects, Bytes int64 }

func (a Amount) plus(b Amount) Amount { return Amount{a.Objects + b.Objects, a.Bytes + b.Bytes} }

// measure returns the amount of each resource.
func (s *Store) measure(ctx context.Context) (map[string]Amount, error) {
	amounts := map[string]Amount{}
	return amounts, s.query(ctx, "SELECT name, "+sizeColumns+fromLiveRows, func(rows *sql.Rows) error {
		var (
			key    string
			length int
			value  sql.RawBytes
		)
		err := rows.Scan(&key, &length, &value)
		resource := resourceOf(key)
		amounts[resource] = amounts[resource].plus(Amount{1, sizeOf(key, length, value)})
		return err
	})
}

// computeGrowth sets what a write would add to the datastore. It reports false if the row to replace does not
// exist. A row never changes, so the result holds whenever the write's condition does.
func (s *Store) computeGrowth(ctx context.Context, w *write) (possible bool, err error) {
	if !w.deleted {
		w.growth = Amount{1, sizeOf(w.key, len(w.value), w.value)}
	}
	if w.created {
		return true, nil
	}
	err = s.query(ctx, "SELECT "+sizeColumns+" FROM kine WHERE id = $1", func(rows *sql.Rows) error {
		var value sql.RawBytes
		err := rows.Scan(&w.previousLength, &value)
		w.growth = w.growth.plus(Amount{-1, -sizeOf(w.key, w.previousLength, value)})
		possible = true
		return err
	}, w.previous)
	return possible, err
}

// DiskBytes returns how much space the datastore takes, including its history and its indexes.
func (s *Store) DiskBytes(ctx context.Context) (int64, error) { return s.dialect.GetSize(ctx) }
