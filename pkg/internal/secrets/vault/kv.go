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
	"unicode/utf8"
)

// Operation is what a request does in a KV engine.
type Operation string

// Audit logs store these values, so they must not change.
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

// ChangesSize reports whether an operation can change an engine's Usage. A deleted version keeps its size.
func (o Operation) ChangesSize() bool { return o.IsWrite() && o != OpDelete && o != OpUndelete }

// KVRequest describes a tenant's request to its workspace's engine. It holds no secret value.
type KVRequest struct {
	Workspace Workspace
	Operation Operation
	// Path is the path of the secret, or of the folder that is listed.
	Path string
	// Versions are the versions that the request names. If there are none, OpDestroy applies to all versions, and the
	// other operations to the current one.
	Versions []int
	// AddedBytes is about how much a write adds to the secret's data or custom metadata.
	AddedBytes int

	// serverPath is the request's path on the server.
	serverPath string
}

const (
	maxPathBytes = 1024
	// maxVersionsBodyBytes bounds the body of a delete, an undelete or a destroy.
	maxVersionsBodyBytes = 4 << 10
)

// ParseKV parses a request, and leaves its body readable. subpath is the request's path after the mount, such as
// data/app. The resulting request cannot reach another engine, or this engine's configuration. If subpath is valid,
// Operation is set even when there is an error.
func (w Workspace) ParseKV(r *http.Request, subpath string) (KVRequest, error) {
	section, path, _ := strings.Cut(subpath, "/")
	if readCapabilities[section] == nil && writeCapabilities[section] == nil && destroyCapabilities[section] == nil {
		return KVRequest{}, fmt.Errorf("%q is not served: "+
			"this is a KV version 2 engine, whose secrets are under data/ and metadata/", section)
	}
	if err := validatePath(subpath); err != nil {
		return KVRequest{}, err
	}

	kv := KVRequest{Workspace: w, Operation: operationOf(r, section), Path: path, serverPath: w.Mount() + "/" + subpath}
	var err error
	switch {
	case kv.Operation == OpRead:
		if version, _ := strconv.Atoi(r.URL.Query().Get("version")); version > 0 {
			kv.Versions = []int{version}
		}
	case !kv.Operation.IsWrite():
	case path == "" || strings.HasSuffix(path, "/"):
		err = errors.New("that path is a folder: name one secret")
	case kv.Operation == OpWriteMetadata:
		var fields map[string]json.RawMessage
		fields, err = peekFields(r, MaxBodyBytes)
		if fields["max_versions"] != nil || fields["delete_version_after"] != nil {
			kv.Operation = OpWriteRetention
		}
		kv.AddedBytes = addedMetadataBytes(fields["custom_metadata"])
	case kv.Operation == OpWrite:
		var body []byte
		body, err = PeekBody(r, MaxBodyBytes)
		if len(body) <= MaxBodyBytes { // Forward refuses a larger one, and names that limit
			kv.AddedBytes = len(body) + versionOverhead
		}
	case section != "data" && section != "metadata":
		kv.Versions, err = peekVersions(r)
		if err == nil && len(kv.Versions) == 0 && kv.Operation != OpUndelete {
			err = errNoVersions
		}
	}
	return kv, err
}

func validatePath(path string) error {
	if len(path) > maxPathBytes || !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl) {
		return fmt.Errorf("a path has to be text of at most %d bytes, with no control characters", maxPathBytes)
	}
	for part := range strings.SplitSeq(strings.TrimSuffix(path, "/"), "/") {
		if part == "" || part == "." || part == ".." {
			return errors.New(`no part of a path may be empty, "." or ".."`)
		}
	}
	return nil
}

func operationOf(r *http.Request, section string) Operation {
	switch r.Method {
	case "LIST", "SCAN":
		return OpList
	case http.MethodGet, http.MethodHead:
		// This is a read even with list or scan: a server that does not know the parameter returns the value.
		if section == "data" {
			return OpRead
		}
		for _, parameter := range []string{"list", "scan"} {
			if isSet, _ := strconv.ParseBool(r.URL.Query().Get(parameter)); isSet && section != "subkeys" {
				return OpList
			}
		}
		return OpReadMetadata
	}

	isDelete := r.Method == http.MethodDelete
	switch {
	case section == "destroy", section == "metadata" && isDelete:
		return OpDestroy
	case section == "delete", section == "data" && isDelete:
		return OpDelete
	case section == "undelete":
		return OpUndelete
	case section == "metadata":
		return OpWriteMetadata
	}
	return OpWrite
}

var errNoVersions = errors.New(`the request's body has to name versions, as in {"versions": [1, 2]}`)

// addedMetadataBytes is zero for custom metadata that only removes keys, as External Secrets does when it deletes.
func addedMetadataBytes(customMetadata json.RawMessage) int {
	var values map[string]*json.RawMessage
	if json.Unmarshal(customMetadata, &values) != nil {
		return len(customMetadata)
	}
	for _, value := range values {
		if value != nil {
			return len(customMetadata)
		}
	}
	return 0
}

// PeekBody returns a request's body, and leaves it readable. It cuts a body that is over limit one byte after that.
func PeekBody(r *http.Request, limit int) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(limit)+1))
	if err != nil {
		return nil, fmt.Errorf("read the request's body: %w", err)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body, nil
}

// peekFields returns the fields of a request's body, and leaves the body readable. It rejects anything but JSON,
// because the server also accepts forms, whose fields would go unnoticed here.
func peekFields(r *http.Request, limit int) (map[string]json.RawMessage, error) {
	body, err := PeekBody(r, limit)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if len(body) > limit || (len(body) > 0 && json.Unmarshal(body, &fields) != nil) {
		return nil, fmt.Errorf("the request's body has to be a JSON object of at most %d KiB", limit>>10)
	}
	return fields, nil
}

// peekVersions returns the versions that a request's body names, and leaves the body readable. It accepts the same
// notations as the server: a number, a list of numbers or of strings, and "1,2".
func peekVersions(r *http.Request) ([]int, error) {
	fields, err := peekFields(r, maxVersionsBodyBytes)
	if err != nil {
		return nil, err
	}
	var versions []int
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`[],"`, r) }
	for number := range strings.FieldsFuncSeq(strings.TrimPrefix(string(fields["versions"]), "null"), isSeparator) {
		version, err := strconv.Atoi(number)
		if err != nil {
			return nil, errNoVersions
		}
		versions = append(versions, version)
	}
	return versions, nil
}

// ServeKV is Forward for a KVRequest. It also maintains the copies of deleted versions. An OpUndelete without versions
// applies to the current one, so that a user who may not read can still undo their delete.
func (c *Client) ServeKV(w http.ResponseWriter, r *http.Request, kv KVRequest, token string) error {
	ctx := r.Context()
	engine := c.Engine(kv.Workspace)
	var err error
	switch {
	case kv.Operation == OpDelete:
		err = engine.copyBeforeDelete(ctx, kv.Path, kv.Versions)
	case kv.Operation == OpDestroy:
		err = engine.deleteCopies(ctx, engine.copiesFolder(kv.Path), kv.Versions)
	case kv.Operation == OpUndelete && len(kv.Versions) == 0:
		var metadata secretMetadata
		metadata, err = engine.readMetadata(ctx, kv.Path)
		r.Body = io.NopCloser(strings.NewReader(fmt.Sprintf(`{"versions": [%d]}`, metadata.Current)))
	}
	if err != nil {
		writeUnavailable(w)
		return fmt.Errorf("prepare to %s a secret: %w", kv.Operation, err)
	}

	if err := c.Forward(w, r, kv.serverPath, token); err != nil || kv.Operation != OpWrite {
		return err
	}
	// The new version may have pushed a deleted one past the secret's limit on versions.
	if err := engine.pruneCopies(ctx, kv.Path); err != nil {
		return fmt.Errorf("drop the copies of a secret's old versions: %w", err)
	}
	return nil
}
