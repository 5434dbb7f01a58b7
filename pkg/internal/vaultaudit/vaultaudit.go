// Package vaultaudit is a host's part of each Vault's audit log: who asked what of which path, and never a value.
//
// The front writes the entries of users, and each keeper those of its cluster, under a lock on the log's folder. An entry
// is written before its request is carried out, and gets its status afterwards, so no crash hides a request.
//
// Users' and clusters' reads and changes are four streams, each with its own bound. So no flood of reads pushes out the
// entry of a delete, and no busy cluster those of the users.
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

	"slipway.dev/slipway/pkg/internal/proclock"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/vault"
)

const (
	// maxFileSize bounds each of a stream's two files. With four streams, a log takes at most 16 MiB.
	maxFileSize = 2 << 20
	lockTimeout = 10 * time.Second

	suffix, olderSuffix = ".log", ".older.log"
)

// Entry is one request. Its JSON is a promise to users' programs.
type Entry struct {
	Time time.Time `json:"time"`
	// User is the name that kcp gives the caller, and Address where they called from.
	User    string     `json:"user,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
	// Cluster and ClusterID name the cluster whose External Secrets asked.
	Cluster   string   `json:"cluster,omitempty"`
	ClusterID state.ID `json:"clusterID,omitempty"`

	Operation vault.Operation `json:"operation"`
	Path      string          `json:"path"`
	Versions  []int           `json:"versions,omitempty"`
	// Status is that of the HTTP answer, or 0 if there is none yet. It has to be the last field.
	Status int `json:"status"`
}

// NewEntry returns the entry of a request, with no caller.
func NewEntry(kv vault.KVRequest) Entry {
	return Entry{Operation: kv.Operation, Path: kv.Path, Versions: kv.Versions}
}

func (e Entry) stream() string {
	caller, kind := "users", "reads"
	if e.Cluster != "" {
		caller = "clusters"
	}
	if e.Operation.Changes() && e.Status == 0 { // what was refused at once has changed nothing
		kind = "changes"
	}
	return caller + "-" + kind
}

// Log is one workspace's log on this host.
type Log struct {
	Dir       state.Dir
	Workspace vault.Workspace
}

func (l Log) folder() string { return l.Dir.VaultAudit(string(l.Workspace)) }

func (l Log) lock(ctx context.Context) (proclock.Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	return proclock.Acquire(ctx, filepath.Join(l.folder(), "lock"))
}

// Serve writes an entry, and calls serve with a ResponseWriter that gives the entry its status. If the entry cannot be
// written, it refuses the request instead, and returns why.
func (l Log) Serve(w http.ResponseWriter, r *http.Request, entry Entry, serve func(http.ResponseWriter)) error {
	file, statusAt, err := l.append(r.Context(), entry)
	if err != nil {
		vault.Refuse(w, http.StatusServiceUnavailable,
			"the host cannot write the Vault's audit log: try again, or ask its operator to check the disk")
		return fmt.Errorf("write a Vault's audit log: %w", err)
	}
	defer file.Close()
	serve(statusWriter{w, io.NewOffsetWriter(file, statusAt)})
	return nil
}

// Refused writes the entry of a request that has been refused with a status.
func (l Log) Refused(ctx context.Context, entry Entry, status int) error {
	entry.Status = status
	file, _, err := l.append(ctx, entry)
	if err != nil {
		return fmt.Errorf("write a Vault's audit log: %w", err)
	}
	return file.Close()
}

type statusWriter struct {
	http.ResponseWriter
	status io.Writer
}

func (w statusWriter) WriteHeader(status int) {
	fmt.Fprintf(w.status, "%3d", status) // if this fails, the status stays 0
	w.ResponseWriter.WriteHeader(status)
}

// append returns the open file that holds the entry, and the offset of the three bytes of its status.
func (l Log) append(ctx context.Context, entry Entry) (_ *os.File, statusAt int64, err error) {
	entry.Time = time.Now().UTC()
	line, err := json.Marshal(entry)
	if err != nil {
		return nil, 0, err
	}
	// The line break comes first, so that an entry that was cut short does not spoil the next.
	line = fmt.Appendf(nil, "\n%s%3d}", line[:bytes.LastIndexByte(line, ':')+1], entry.Status)
	file, end, err := l.appendLine(ctx, entry.stream(), line)
	if err != nil {
		return nil, 0, err
	}
	if entry.Operation.Changes() && entry.Status == 0 {
		if err := file.Sync(); err != nil {
			return nil, 0, errors.Join(err, file.Close())
		}
	}
	return file, end - int64(len("200}")), nil
}

func (l Log) appendLine(ctx context.Context, stream string, line []byte) (_ *os.File, end int64, err error) {
	if err := l.Dir.EnsureVaultAudit(string(l.Workspace)); err != nil {
		return nil, 0, err
	}
	lock, err := l.lock(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer lock.Close()
	path := filepath.Join(l.folder(), stream)
	if info, err := os.Stat(path + suffix); err == nil && info.Size()+int64(len(line)) > maxFileSize {
		if err := os.Rename(path+suffix, path+olderSuffix); err != nil {
			return nil, 0, err
		}
	}
	// Not O_APPEND, with which the status could not be written in its place.
	file, err := os.OpenFile(path+suffix, os.O_WRONLY|os.O_CREATE, 0o600)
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
