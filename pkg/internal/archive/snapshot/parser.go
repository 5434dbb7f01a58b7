package snapshot

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"math"
	"slices"

	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// These are the kinds of damage that an import tells apart.
var (
	errOtherLayout = fmt.Errorf("%w: unknown first line", agestream.ErrDamaged)
	errLargeField  = fmt.Errorf("%w: field too large", agestream.ErrDamaged)
)

func parse(r io.Reader, use func(Header, Entries) error) error {
	line, entries, err := snapshotLayout.open(r)
	if err != nil {
		return err
	}
	var header Header
	if json.Unmarshal(line, &header) != nil {
		return agestream.ErrDamaged
	}
	return use(header, entries)
}

// open reads a stream up to its entries, and returns the header's line.
func (l layout) open(r io.Reader) (header []byte, _ Entries, _ error) {
	p := &parser{layout: l, in: bufio.NewReader(r), sum: sha256.New()}
	var format int
	if _, err := fmt.Sscanf(string(p.line()), l.firstLine, &format); err != nil || format < 1 {
		return nil, nil, errOtherLayout
	}
	if format > l.format {
		return nil, nil, fmt.Errorf("%w, in format %d", ErrNewer, format)
	}
	header = p.line()
	return header, p.entries, p.err
}

// parser reads a decrypted snapshot, and adds everything that it reads to a checksum. Once err is set, its methods
// return empty results.
type parser struct {
	layout layout
	in     *bufio.Reader
	sum    hash.Hash
	err    error
}

// failIf records damage, unless there is an earlier error.
func (p *parser) failIf(damaged bool) {
	if damaged && p.err == nil {
		p.err = agestream.ErrDamaged
	}
}

func (p *parser) line() (line []byte) {
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(line) < p.layout.maxHeader {
		var part []byte
		part, err = p.in.ReadSlice('\n')
		line = append(line, part...)
	}
	p.failIf(err != nil)
	_, _ = p.sum.Write(line)
	return line
}

func (p *parser) number() int64 {
	n, err := binary.ReadUvarint(p.in)
	if p.failIf(err != nil || n > math.MaxInt64); p.err != nil {
		return 0
	}
	_, _ = p.sum.Write(binary.AppendUvarint(nil, n))
	return int64(n) //nolint:gosec // it is under the limit
}

// field reads a key or a value, and reuses buffer for it.
func (p *parser) field(buffer []byte) []byte {
	size := int(min(p.number(), math.MaxInt32))
	if size > p.layout.maxField {
		p.err = errLargeField
	}
	// The buffer grows only as data arrives, because a damaged length is not detected until the checksum.
	buffer = buffer[:0]
	for len(buffer) < size && p.err == nil {
		have := len(buffer)
		more := min(size-have, max(have, minReadSize))
		buffer = slices.Grow(buffer, more)[:have+more]
		_, err := io.ReadFull(p.in, buffer[have:])
		p.failIf(err != nil)
	}
	_, _ = p.sum.Write(buffer)
	return buffer
}

// entries reads the entries, and then verifies the checksum.
func (p *parser) entries(each func(datastore.Entry) error) error {
	value := []byte{} // An empty value must not be nil, which SQL would store as NULL.
	for key := p.field(nil); len(key) > 0; key = p.field(key) {
		ttl := p.number()
		value = p.field(value)
		if p.err != nil {
			break
		}
		if err := each(datastore.Entry{Key: string(key), Value: value, TTL: ttl}); err != nil {
			return err
		}
	}
	trailer, _ := io.ReadAll(io.LimitReader(p.in, sha256.Size+1))
	p.failIf(!bytes.Equal(trailer, p.sum.Sum(nil)))
	return p.err
}
