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

func parse(r io.Reader, use func(Header, Entries) error) error {
	p := &parser{in: bufio.NewReader(r), sum: sha256.New()}
	var format int
	if _, err := fmt.Sscanf(string(p.line()), firstLine, &format); err != nil || format < 1 {
		return agestream.ErrDamaged
	}
	if format > Format {
		return fmt.Errorf("%w, in format %d", ErrNewer, format)
	}
	var header Header
	if json.Unmarshal(p.line(), &header) != nil || p.failed {
		return agestream.ErrDamaged
	}
	return use(header, p.entries)
}

// parser reads a decrypted snapshot, and adds everything that it reads to a checksum. Once failed is set, its methods
// return empty results.
type parser struct {
	in     *bufio.Reader
	sum    hash.Hash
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
	if p.failed || err != nil || n > limit {
		p.failed = true
		return 0
	}
	_, _ = p.sum.Write(binary.AppendUvarint(nil, n))
	return int64(n) //nolint:gosec // it is under the limit
}

// field reads a key or a value, and reuses buffer for it.
func (p *parser) field(buffer []byte) []byte {
	size := int(p.number(maxField))
	// The buffer grows only as data arrives, because a damaged length is not detected until the checksum.
	buffer = buffer[:0]
	for len(buffer) < size && !p.failed {
		have := len(buffer)
		more := min(size-have, max(have, minReadSize))
		buffer = slices.Grow(buffer, more)[:have+more]
		_, err := io.ReadFull(p.in, buffer[have:])
		p.failed = err != nil
	}
	_, _ = p.sum.Write(buffer)
	return buffer
}

// entries reads the entries, and then verifies the checksum.
func (p *parser) entries(each func(datastore.Entry) error) error {
	value := []byte{} // An empty value must not be nil, which SQL would store as NULL.
	for key := p.field(nil); len(key) > 0; key = p.field(key) {
		ttl := p.number(math.MaxInt64)
		value = p.field(value)
		if p.failed {
			break
		}
		if err := each(datastore.Entry{Key: string(key), Value: value, TTL: ttl}); err != nil {
			return err
		}
	}
	trailer, _ := io.ReadAll(io.LimitReader(p.in, sha256.Size+1))
	if p.failed || !bytes.Equal(trailer, p.sum.Sum(nil)) {
		return agestream.ErrDamaged
	}
	return nil
}
