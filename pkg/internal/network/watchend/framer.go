package watchend

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"strings"
)

// framing is how a stream delimits its events.
type framing int

const (
	// opaque is a compressed or unknown encoding, in which each read counts as one event.
	opaque framing = iota
	newlineDelimited
	lengthPrefixed
)

const lengthPrefixSize = 4

func framingOf(header http.Header) framing {
	switch contentType := header.Get("Content-Type"); {
	case header.Get("Content-Encoding") != "":
	case strings.HasPrefix(contentType, "application/json"):
		return newlineDelimited
	case strings.HasPrefix(contentType, "application/vnd.kubernetes.protobuf"):
		return lengthPrefixed
	}
	return opaque
}

// framer finds the boundaries of the events in a stream, without decoding them.
type framer struct {
	framing framing
	// offset is how many bytes of the current event have been seen.
	offset int
	// head is the start of the current event, which holds its length and its type.
	head [32]byte
}

// advance consumes p up to the end of the current event. It returns how many bytes that is, whether they complete the
// event, and if so, whether the event is a bookmark.
func (f *framer) advance(p []byte) (size int, complete, isBookmark bool) {
	if f.offset < len(f.head) {
		copy(f.head[f.offset:], p)
	}
	size = f.remaining(p)
	if size < 0 || size > len(p) {
		f.offset += len(p)
		return len(p), false, false
	}

	head := f.head[:min(f.offset+size, len(f.head))]
	f.offset = 0
	return size, true, bytes.Contains(head, []byte("BOOKMARK"))
}

// remaining returns the number of bytes from the start of p to the end of the current event, or -1 if that is not known
// yet.
func (f *framer) remaining(p []byte) int {
	switch f.framing {
	case newlineDelimited:
		if end := bytes.IndexByte(p, '\n'); end >= 0 {
			return end + 1
		}
	case lengthPrefixed:
		if f.offset+len(p) >= lengthPrefixSize {
			return lengthPrefixSize + int(binary.BigEndian.Uint32(f.head[:])) - f.offset
		}
	case opaque:
		return len(p)
	}
	return -1
}
