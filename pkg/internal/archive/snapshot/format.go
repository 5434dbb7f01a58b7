// Package snapshot is the format of a snapshot, and how one is taken of a cluster and given to one.
//
// A snapshot is a sealed stream of:
//
//	"slipway snapshot 1\n"
//	a Header, as one line of JSON
//	for each entry: its key, its time to live and its value
//	an empty key, and the SHA-256 of all before
//
// A number is a uvarint, and a key or a value is its length and its bytes. A cluster's entries are etcd's
// keys and values, with no revisions and nothing of the datastore that held them.
package snapshot

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// Format is the version that this release writes.
	Format    = 1
	firstLine = "slipway snapshot %d\n"
	// maxField is far above what etcd's API takes, and holds a secret with many versions.
	maxField  = 256 << 20
	maxHeader = 16 << 20
	// firstRead holds nearly every field.
	firstRead = 1 << 20
)

// ErrNewer means that a later release wrote the snapshot.
var ErrNewer = errors.New("a newer release of Slipway wrote it")

// Header is what a snapshot says of itself.
type Header struct {
	state.Contents
	// SecretsKey is the key that a cluster's Secrets are encrypted under.
	SecretsKey []byte `json:"secretsKey,omitempty"`
	// Addons are the objects that Slipway had given it, which it takes away when they are not wanted.
	Addons []baseline.Ref `json:"addons,omitempty"`
	// Keys are all of a deleted cluster's keys, for an undelete. No other snapshot has them.
	Keys *state.Keys `json:"keys,omitempty"`
}

// Write writes a snapshot with the entries that fill puts.
func Write(w io.Writer, key *agestream.Key, header Header, fill func(put func(datastore.Entry) error) error) error {
	return key.Seal(w, func(w io.Writer) error {
		sum := sha256.New()
		out := bufio.NewWriter(io.MultiWriter(w, sum)) // it repeats its first error at every later call
		fmt.Fprintf(out, firstLine, Format)
		if err := json.NewEncoder(out).Encode(header); err != nil {
			return err
		}
		number := func(n int64) { _, _ = out.Write(binary.AppendUvarint(out.AvailableBuffer(), uint64(max(n, 0)))) }
		if err := fill(func(e datastore.Entry) error {
			if e.Key == "" || max(len(e.Key), len(e.Value)) > maxField {
				return fmt.Errorf("a snapshot cannot hold the entry %.200q, of %d bytes", e.Key, len(e.Value))
			}
			number(int64(len(e.Key)))
			_, _ = out.WriteString(e.Key)
			number(e.TTL)
			number(int64(len(e.Value)))
			_, err := out.Write(e.Value)
			return err
		}); err != nil {
			return err
		}
		number(0)
		if err := out.Flush(); err != nil {
			return err
		}
		_, err := w.Write(sum.Sum(nil))
		return err
	})
}

// Entries calls each with a snapshot's entries. A Value is good only during its call. Only its success
// shows that they were all there, and whole.
type Entries func(each func(datastore.Entry) error) error

// Read hands use a snapshot.
func Read(r io.Reader, key *agestream.Key, use func(Header, Entries) error) error {
	return key.Open(r, func(r io.Reader) error { return parse(r, use) })
}

// Check reads all of a snapshot, and returns its header and the size of its entries.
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

// parser sums up what it has read, and does nothing more after a failure.
type parser struct {
	in     *bufio.Reader
	sum    io.Writer
	failed bool
}

func (p *parser) line() (line []byte) {
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(line) < maxHeader {
		var part []byte
		part, err = p.in.ReadSlice('\n')
		line = append(line, part...)
	}
	p.failed = p.failed || err != nil
	_, _ = p.sum.Write(line)
	return line
}

func (p *parser) number(limit uint64) int64 {
	n, err := binary.ReadUvarint(p.in)
	if p.failed = p.failed || err != nil || n > limit; p.failed {
		return 0
	}
	_, _ = p.sum.Write(binary.AppendUvarint(nil, n))
	return int64(n) //nolint:gosec // it is under the limit
}

func (p *parser) field(buffer []byte) []byte {
	size := int(p.number(maxField))
	// It grows with what has come, as a damaged length is found out only by the checksum.
	for buffer = buffer[:0]; len(buffer) < size && !p.failed; {
		have := len(buffer)
		more := min(size-have, max(have, firstRead))
		buffer = slices.Grow(buffer, more)[:have+more]
		_, err := io.ReadFull(p.in, buffer[have:])
		p.failed = err != nil
	}
	_, _ = p.sum.Write(buffer)
	return buffer
}

func parse(r io.Reader, use func(Header, Entries) error) error {
	sum := sha256.New()
	p := &parser{in: bufio.NewReader(r), sum: sum}
	var (
		format int
		header Header
	)
	if _, err := fmt.Sscanf(string(p.line()), firstLine, &format); err != nil || format < 1 {
		return agestream.ErrDamaged
	} else if format > Format {
		return fmt.Errorf("%w, in format %d", ErrNewer, format)
	}
	if json.Unmarshal(p.line(), &header) != nil || p.failed {
		return agestream.ErrDamaged
	}
	return use(header, func(each func(datastore.Entry) error) error {
		key, value := []byte{}, []byte{}
		for key = p.field(key); len(key) > 0; key = p.field(key) {
			ttl := p.number(math.MaxInt64)
			value = p.field(value)
			if p.failed {
				break
			} else if err := each(datastore.Entry{Key: string(key), Value: value, TTL: ttl}); err != nil {
				return err
			}
		}
		if rest, _ := io.ReadAll(io.LimitReader(p.in, sha256.Size+1)); p.failed || !bytes.Equal(rest, sum.Sum(nil)) {
			return agestream.ErrDamaged
		}
		return nil
	})
}
