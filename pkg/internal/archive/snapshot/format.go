// Package snapshot defines the format of a snapshot, takes snapshots of clusters and vaults, loads them, and
// exports and imports them.
//
// A snapshot is a stream, encrypted by package agestream, of:
//
//	"slipway snapshot 1\n"
//	a Header, as one line of JSON
//	for each entry: its key, when it expires (datastore.Entry.TTL) and its value
//	an empty key, and the SHA-256 of everything before it
//
// A number is a uvarint, and a key or a value is its length and its bytes. A cluster's entries are etcd's
// keys and values, with no revisions and nothing of the datastore that held them.
//
// An export is a snapshot on its way to another workspace or installation. It has the same layout, with the first line
// "slipway export 1\n" and an exportHeader. It is only compressed here, because the user's client encrypts it.
package snapshot

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// Format is the version that this release writes.
	Format = 1
	// maxField limits the size of a key or a value. It is far above what etcd's API accepts, and large enough for a
	// vault secret with many versions.
	maxField = 256 << 20
	// minReadSize is enough to read nearly every field in one step.
	minReadSize = 1 << 20
)

// layout is what differs between a snapshot and an export, besides the type of the header.
type layout struct {
	// firstLine has a verb for the format's version.
	firstLine string
	format    int
	// maxHeader and maxField are the most that is read for the header, and for a key or a value.
	maxHeader, maxField int
}

var snapshotLayout = layout{firstLine: "slipway snapshot %d\n", format: Format, maxHeader: 16 << 20, maxField: maxField}

// ErrNewer means that a later release wrote the snapshot.
var ErrNewer = errors.New("a newer release of Slipway wrote it")

// Header describes a snapshot.
type Header struct {
	state.Contents
	// SecretsKey is the key that a cluster's Secrets are encrypted under.
	SecretsKey []byte `json:"secretsKey,omitempty"`
	// Addons are the add-on objects that Slipway had given the cluster. The keeper removes those that are no longer
	// wanted.
	Addons []baseline.Ref `json:"addons,omitempty"`
	// Keys are all of a deleted cluster's keys, for an undelete. No other snapshot has them.
	Keys *state.Keys `json:"keys,omitempty"`
}

// Write writes a snapshot with the given entries.
func Write(w io.Writer, key *agestream.Key, header Header, entries Entries) error {
	return key.Seal(w, func(w io.Writer) error { return snapshotLayout.write(w, header, entries) })
}

func (l layout) write(w io.Writer, header any, entries Entries) error {
	sum := sha256.New()
	// A bufio.Writer repeats its first error at every later call, so only the last write needs a check.
	out := bufio.NewWriter(io.MultiWriter(w, sum))
	fmt.Fprintf(out, l.firstLine, l.format)
	if err := json.NewEncoder(out).Encode(header); err != nil {
		return err
	}
	if err := entries(func(e datastore.Entry) error { return writeEntry(out, e) }); err != nil {
		return err
	}
	writeNumber(out, 0) // An empty key ends the entries.
	if err := out.Flush(); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

func writeEntry(out *bufio.Writer, e datastore.Entry) error {
	if e.Key == "" || max(len(e.Key), len(e.Value)) > maxField {
		return fmt.Errorf("a snapshot cannot hold the entry %.200q, of %d bytes", e.Key, len(e.Value))
	}
	writeNumber(out, len(e.Key))
	_, _ = out.WriteString(e.Key)
	writeNumber(out, e.TTL)
	writeNumber(out, len(e.Value))
	_, err := out.Write(e.Value)
	return err
}

func writeNumber[N int | int64](out *bufio.Writer, n N) {
	_, _ = out.Write(binary.AppendUvarint(out.AvailableBuffer(), uint64(max(n, 0))))
}

// Entries iterates over a snapshot's entries. They are known to be complete and intact only once it has returned nil.
type Entries = datastore.Entries

// Read opens a snapshot, and calls use with its header and its entries.
func Read(r io.Reader, key *agestream.Key, use func(Header, Entries) error) error {
	return key.Open(r, func(r io.Reader) error { return parse(r, use) })
}

// Check verifies a whole snapshot, and returns its header and the total size of its entries.
func Check(r io.Reader, key *agestream.Key) (header Header, size int64, err error) {
	err = Read(r, key, func(h Header, entries Entries) error {
		header = h
		return entries(func(e datastore.Entry) error {
			size += int64(len(e.Key) + len(e.Value))
			return nil
		})
	})
	return header, size, err
}
