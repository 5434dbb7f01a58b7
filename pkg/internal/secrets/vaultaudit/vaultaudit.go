// Package vaultaudit is a host's part of each Vault's audit log: who read, wrote or deleted which path. It holds no
// secret value.
//
// The front writes the entries for users, and each keeper those for its cluster, under a lock on the log's folder. An
// entry is written before its request is served, and its status is filled in afterwards, so no crash hides a request.
//
// Users and clusters each have three streams: reads, changes and refusals. Each stream has its own size limit, so a
// flood of reads cannot push out the entry of a delete, and a caller without rights pushes out only refusals. A stream
// that has lost entries records that in an OpTruncate entry.
package vaultaudit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// maxFileSize bounds each of a stream's two files. With six streams, a log takes at most 24 MiB.
	maxFileSize = 2 << 20
	lockTimeout = 10 * time.Second

	currentSuffix = ".log"
	olderSuffix   = ".older.log"
)

// OpTruncate marks an entry that is not a request: the stream has lost its entries up to that entry's Time.
const OpTruncate vault.Operation = "truncate"

// Entry is one request. Its JSON is a stable API.
type Entry struct {
	Time time.Time `json:"time"`
	// User is the caller's name in kcp, and Address is the caller's IP address.
	User    string     `json:"user,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
	// Cluster and ClusterID name the cluster whose External Secrets sent the request.
	Cluster   string   `json:"cluster,omitempty"`
	ClusterID state.ID `json:"clusterID,omitempty"`

	Operation vault.Operation `json:"operation"`
	Path      string          `json:"path"`
	Versions  []int           `json:"versions,omitempty"`
	// Stream is set only with OpTruncate.
	Stream string `json:"stream,omitempty"`
	// Status is the response's HTTP status, or 0 if there is none yet. It must stay the last field: see marshalLine.
	Status int `json:"status"`
}

// NewEntry returns the entry for a request. The caller fills in who sent it.
func NewEntry(kv vault.KVRequest) Entry {
	return Entry{Operation: kv.Operation, Path: kv.Path, Versions: kv.Versions}
}

// isRefusal and isChange are valid only while an entry is being written. At that time, only a refusal has a status.
func (e Entry) isRefusal() bool { return e.Status != 0 }
func (e Entry) isChange() bool  { return e.Operation.IsWrite() && !e.isRefusal() }

func (e Entry) stream() string {
	caller := "users"
	if e.Cluster != "" {
		caller = "clusters"
	}
	switch {
	case e.isRefusal():
		return caller + "-refusals"
	case e.isChange():
		return caller + "-changes"
	}
	return caller + "-reads"
}

// marshalLine encodes an entry as a line of the log. It pads the status to three bytes before the closing brace, so
// that it can be overwritten in place. The line break comes first, so that a partly written entry does not corrupt the
// next one.
func (e Entry) marshalLine() ([]byte, error) {
	status := e.Status
	e.Status = 0
	line := bytes.NewBufferString("\n")
	encoder := json.NewEncoder(line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(e); err != nil {
		return nil, err
	}
	return fmt.Appendf(bytes.TrimSuffix(line.Bytes(), []byte("0}\n")), "%3d}", status), nil
}

// Log is one workspace's log on this host.
type Log struct {
	Dir       state.Dir
	Workspace vault.Workspace
}

func (l Log) folder() string { return l.Dir.Workspaces().AuditDir(string(l.Workspace)) }

func (l Log) lock(ctx context.Context) (proclock.Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	return proclock.Acquire(ctx, filepath.Join(l.folder(), "lock"))
}

// Serve writes an entry, and calls serve with a ResponseWriter that fills in the entry's status. If the entry cannot be
// written, Serve answers 503 instead, and returns the error.
func (l Log) Serve(w http.ResponseWriter, r *http.Request, entry Entry, serve func(http.ResponseWriter)) error {
	file, statusOffset, err := l.append(r.Context(), entry)
	if err != nil {
		vault.WriteError(w, http.StatusServiceUnavailable,
			"the host cannot write the Vault's audit log: try again, or ask its operator to check the disk")
		return err
	}
	defer file.Close()
	serve(statusWriter{w, io.NewOffsetWriter(file, statusOffset)})
	return nil
}

// RecordRefusal writes the entry for a request that was refused with the given status.
func (l Log) RecordRefusal(ctx context.Context, entry Entry, status int) error {
	entry.Status = status
	file, _, err := l.append(ctx, entry)
	if err != nil {
		return err
	}
	return file.Close()
}

// statusWriter copies a response's status into its entry.
type statusWriter struct {
	http.ResponseWriter
	status io.Writer
}

func (w statusWriter) WriteHeader(status int) {
	fmt.Fprintf(w.status, "%3d", status) // if this fails, the status stays 0
	w.ResponseWriter.WriteHeader(status)
}

// append writes an entry, and returns the open file and the offset of the entry's status. Only a change is synced to
// disk.
func (l Log) append(ctx context.Context, entry Entry) (_ *os.File, statusOffset int64, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("write a Vault's audit log: %w", err)
		}
	}()

	entry.Time = time.Now().UTC()
	line, err := entry.marshalLine()
	if err != nil {
		return nil, 0, err
	}
	file, end, err := l.appendLine(ctx, entry.stream(), line)
	if err != nil {
		return nil, 0, err
	}
	if entry.isChange() {
		if err := file.Sync(); err != nil {
			return nil, 0, errors.Join(err, file.Close())
		}
	}
	return file, end - int64(len("200}")), nil
}

func (l Log) appendLine(ctx context.Context, stream string, line []byte) (_ *os.File, end int64, err error) {
	if err := l.Dir.Workspaces().EnsureAuditDir(string(l.Workspace)); err != nil {
		return nil, 0, err
	}
	lock, err := l.lock(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer lock.Close()

	path := filepath.Join(l.folder(), stream)
	if info, err := os.Stat(path + currentSuffix); err == nil && info.Size()+int64(len(line)) > maxFileSize {
		marker, err := rotate(path)
		if err != nil {
			return nil, 0, err
		}
		line = append(marker, line...)
	}

	// The file is opened without O_APPEND, which would keep the status from being overwritten later.
	file, err := os.OpenFile(path+currentSuffix, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, 0, err
	}
	if end, err = file.Seek(0, io.SeekEnd); err == nil {
		_, err = file.Write(line)
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, end + int64(len(line)), nil
}

// rotate renames a stream's current file to its older file. If that replaces an older file, it returns the OpTruncate
// line that records the loss.
func rotate(path string) (marker []byte, err error) {
	if dropped, err := os.Stat(path + olderSuffix); err == nil {
		entry := Entry{Time: dropped.ModTime().UTC(), Operation: OpTruncate, Stream: filepath.Base(path)}
		if marker, err = entry.marshalLine(); err != nil {
			return nil, err
		}
	}
	return marker, os.Rename(path+currentSuffix, path+olderSuffix)
}
