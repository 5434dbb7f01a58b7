package clusterdump

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	// redacted is not base64, so the apiserver refuses a saved Secret, and nobody overwrites a real one with it.
	redacted = "<redacted>"
	// minMaskedBytes spares words such as "true" and "admin", which would be masked all over the files.
	minMaskedBytes = 6
	// maxMaskedBytes spares values such as Helm's releases, which are large and never copied.
	maxMaskedBytes = 64 << 10
	// maxTotalBytes bounds the Redactor's memory.
	maxTotalBytes = 64 << 20
)

// publicKeys are the keys of a Secret's data whose values are no secret, and appear in many other objects.
var publicKeys = sets.New(corev1.TLSCertKey, corev1.ServiceAccountRootCAKey, corev1.ServiceAccountNamespaceKey)

// Redactor removes Secrets' values. In a Secret, it replaces all values. Anywhere else, it masks each line of a value,
// also with JSON's escapes, and a whole value in base64. The zero value knows no values.
type Redactor struct{ masks *strings.Replacer }

func readSecrets(ctx context.Context, client dynamic.Interface) (*Redactor, error) {
	texts, total := sets.New[string](), 0
	for object, err := range listAll(ctx, client.Resource(kube.Secrets.Resource)) {
		secret, err := kube.Secrets.Decode(object, err)
		if err != nil {
			return nil, err
		}
		for key, value := range secret.Data {
			if publicKeys.Has(key) && !bytes.Contains(value, []byte("PRIVATE KEY")) {
				continue
			}
			for _, text := range spellingsOf(value) {
				if !texts.Has(text) {
					texts.Insert(text)
					total += len(text)
				}
			}
		}
		if total > maxTotalBytes {
			return nil, fmt.Errorf("they are over the limit of %d MiB", maxTotalBytes>>20)
		}
	}

	// Of the texts that match at a position, a Replacer takes the first, and that has to be the longest.
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	var pairs []string
	for _, text := range slices.SortedFunc(maps.Keys(texts), longestFirst) {
		pairs = append(pairs, text, redacted)
	}
	return &Redactor{strings.NewReplacer(pairs...)}, nil
}

// spellingsOf returns the texts that give away a value, or a part of it.
func spellingsOf(value []byte) (texts []string) {
	isMasked := func(length int) bool { return length >= minMaskedBytes && length <= maxMaskedBytes }
	if isMasked(len(value)) {
		texts = append(texts, base64.StdEncoding.EncodeToString(value))
	}
	for line := range strings.Lines(string(value)) {
		if line = strings.TrimSpace(line); isMasked(len(line)) {
			inJSON, _ := json.Marshal(line) //nolint:errchkjson // a string always encodes
			texts = append(texts, line, unquote(string(inJSON)), unquote(strconv.Quote(line)))
		}
	}
	return texts
}

func unquote(quoted string) string { return quoted[1 : len(quoted)-1] }

func (r *Redactor) mask(text string) string {
	if r.masks == nil {
		return text
	}
	return r.masks.Replace(text)
}

// Copy copies text, and masks the values in it. If reading fails, it drops the last line, which may hold half a value.
func (r *Redactor) Copy(w io.Writer, text io.Reader) error {
	for lines := bufio.NewReader(text); ; {
		line, readErr := lines.ReadString('\n')
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return readErr
		}
		if _, err := io.WriteString(w, r.mask(line)); err != nil || readErr != nil {
			return err
		}
	}
}

// redactObject changes an object in place. It keeps what identifies the object, even if that is also a Secret's value.
func (r *Redactor) redactObject(object *unstructured.Unstructured) {
	kind, namespace, name := object.GroupVersionKind(), object.GetNamespace(), object.GetName()
	r.redactValue(object.Object)
	object.SetGroupVersionKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
}

func (r *Redactor) redactValue(value any) any {
	switch value := value.(type) {
	case string:
		return r.mask(value)
	case []any:
		for i, item := range value {
			value[i] = r.redactValue(item)
		}
	case map[string]any:
		// This annotation holds an earlier version of its object, with values that no Secret has any more.
		delete(value, corev1.LastAppliedConfigAnnotation)
		if value["kind"] == kube.Secrets.Name { // also as a template within another object
			redactSecret(value)
		}
		for key, item := range value {
			value[key] = r.redactValue(item)
		}
	}
	return value
}

// redactSecret keeps only the keys of a Secret's data. It treats the annotations in the same way, because kapp, Fleet
// and others copy the whole object into one, and some of them compress it.
func redactSecret(secret map[string]any) {
	metadata, _ := secret["metadata"].(map[string]any)
	for _, field := range []any{secret["data"], secret["stringData"], metadata["annotations"]} {
		values, _ := field.(map[string]any)
		for key := range values {
			values[key] = redacted
		}
	}
}
