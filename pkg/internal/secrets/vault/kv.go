package vault

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"unicode"
)

// Operation is what a request does in a KV engine.
type Operation string

// The operations. Audit logs hold their names.
const (
	OpRead          Operation = "read"
	OpList          Operation = "list"
	OpReadMetadata  Operation = "read-metadata"
	OpWrite         Operation = "write"
	OpWriteMetadata Operation = "write-metadata"
	OpDelete        Operation = "delete"
	OpUndelete      Operation = "undelete"
	OpDestroy       Operation = "destroy"
	// OpWriteRetention is a write of metadata that sets how many versions are kept, or for how long.
	OpWriteRetention Operation = "write-retention"
)

// IsWrite reports whether an operation can change the engine.
func (o Operation) IsWrite() bool { return o != OpRead && o != OpList && o != OpReadMetadata }

// Destroys reports whether an operation can make versions unrecoverable.
func (o Operation) Destroys() bool { return o == OpDestroy || o == OpWriteRetention }

// KVRequest is a tenant's request to its workspace's engine. It holds no value.
type KVRequest struct {
	Workspace Workspace
	Operation Operation
	// Path is that of the secret, or of the folder that is listed.
	Path string
	// Versions are those that the request names. With none, OpDestroy means all, and the others mean the current one.
	Versions []int

	// serverPath is where the server takes the request.
	serverPath string
}

// maxVersionsBody bounds the body of a delete, an undelete or a destroy.
const maxVersionsBody = 4 << 10

// ParseKV parses a request, and leaves its body readable. rest is its path after the mount. With an error, Operation is
// set if the path was valid.
func (w Workspace) ParseKV(r *http.Request, rest string) (KVRequest, error) {
	serverPath, err := w.KVPath(rest)
	if err != nil {
		return KVRequest{}, err
	}
	section, path, _ := strings.Cut(rest, "/")
	kv := KVRequest{Workspace: w, Operation: operationOf(r, section), Path: path, serverPath: serverPath}
	switch {
	case kv.Operation == OpRead:
		if version, _ := strconv.Atoi(r.URL.Query().Get("version")); version > 0 {
			kv.Versions = []int{version}
		}
	case kv.Operation.IsWrite() && (path == "" || strings.HasSuffix(path, "/")):
		err = errors.New("that path is a folder: name one secret")
	case kv.Operation == OpWriteMetadata:
		var fields map[string]json.RawMessage
		if fields, err = peekFields(r, maxBody); fields["max_versions"] != nil || fields["delete_version_after"] != nil {
			kv.Operation = OpWriteRetention
		}
	case kv.Operation.IsWrite() && section != "data" && section != "metadata":
		if kv.Versions, err = peekVersions(r); err == nil && len(kv.Versions) == 0 && kv.Operation != OpUndelete {
			err = errVersions
		}
	}
	return kv, err
}

func operationOf(r *http.Request, section string) Operation {
	switch r.Method {
	case "LIST", "SCAN":
		return OpList
	case http.MethodGet, http.MethodHead:
		// A server ignores a parameter that it does not know, and would return the value.
		if section == "data" {
			return OpRead
		}
		for _, parameter := range []string{"list", "scan"} {
			if lists, _ := strconv.ParseBool(r.URL.Query().Get(parameter)); lists && section != "subkeys" {
				return OpList
			}
		}
		return OpReadMetadata
	}
	deletes := r.Method == http.MethodDelete
	switch {
	case section == "destroy", section == "metadata" && deletes:
		return OpDestroy
	case section == "delete", section == "data" && deletes:
		return OpDelete
	case section == "undelete":
		return OpUndelete
	case section == "metadata":
		return OpWriteMetadata
	}
	return OpWrite
}

var errVersions = errors.New(`the request's body has to name versions, as in {"versions": [1, 2]}`)

// peekFields returns the fields of a request's body, and leaves it readable. It refuses anything but JSON, because the
// server also takes forms.
func peekFields(r *http.Request, limit int) (map[string]json.RawMessage, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(limit)+1))
	if err != nil {
		return nil, fmt.Errorf("read the request's body: %w", err)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	var fields map[string]json.RawMessage
	if len(body) > limit || (len(body) > 0 && json.Unmarshal(body, &fields) != nil) {
		return nil, fmt.Errorf("the request's body has to be a JSON object of at most %d KiB", limit>>10)
	}
	return fields, nil
}

// peekVersions takes the forms that the server does: a number, a list of numbers or of strings, and "1,2".
func peekVersions(r *http.Request) ([]int, error) {
	fields, err := peekFields(r, maxVersionsBody)
	if err != nil {
		return nil, err
	}
	var versions []int
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`[],"`, r) }
	for number := range strings.FieldsFuncSeq(strings.TrimPrefix(string(fields["versions"]), "null"), isSeparator) {
		version, err := strconv.Atoi(number)
		if err != nil {
			return nil, errVersions
		}
		versions = append(versions, version)
	}
	return versions, nil
}

// ServeKV is Forward for a KVRequest. It keeps the copies of deleted versions in step, and lets OpUndelete name no
// version, so that one who may not read can undo their delete.
func (c *Client) ServeKV(w http.ResponseWriter, r *http.Request, kv KVRequest, token string) error {
	ctx, engine := r.Context(), c.Engine(kv.Workspace)
	var err error
	switch {
	case kv.Operation == OpDelete:
		err = engine.copyBeforeDelete(ctx, kv.Path, kv.Versions)
	case kv.Operation == OpDestroy:
		err = engine.dropCopies(ctx, kv.Path, kv.Versions)
	case kv.Operation == OpUndelete && len(kv.Versions) == 0:
		var about metadata
		_, err = engine.read(ctx, engine.path("metadata", kv.Path), nil, &about)
		r.Body = io.NopCloser(strings.NewReader(fmt.Sprintf(`{"versions": [%d]}`, about.Current)))
	}
	if err != nil {
		Refuse(w, http.StatusServiceUnavailable, ErrUnavailable.Error())
		return fmt.Errorf("prepare to %s a secret: %w", kv.Operation, err)
	}
	if err := c.Forward(w, r, kv.serverPath, token); err != nil || kv.Operation != OpWrite {
		return err
	}
	// The new version may have pushed out a deleted one.
	if err := engine.pruneCopies(ctx, kv.Path); err != nil {
		return fmt.Errorf("drop the copies of a secret's old versions: %w", err)
	}
	return nil
}
