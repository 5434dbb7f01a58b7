package watchend

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// chunkReader returns size bytes with each read. It calls onOffset during each read that goes past an offset.
type chunkReader struct {
	rest              []byte
	size, untilOffset int
	onOffset          func()
}

func (p *chunkReader) Read(into []byte) (int, error) {
	if len(p.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(into, p.rest[:min(p.size, len(p.rest))])
	p.rest = p.rest[n:]
	p.untilOffset -= n
	if p.untilOffset < 0 {
		p.onOffset()
	}
	return n, nil
}

// eventEnds returns the offsets at which a stream's whole events end.
func eventEnds(stream []byte, isProtobuf bool) []int {
	ends := []int{0}
	for at := 0; ; ends = append(ends, at) {
		size := bytes.IndexByte(stream[at:], '\n') + 1
		if isProtobuf {
			if len(stream[at:]) < 4 {
				return ends
			}
			size = 4 + int(binary.BigEndian.Uint32(stream[at:]))
		}
		at += size
		if size == 0 || at > len(stream) {
			return ends
		}
	}
}

func FuzzAWatchIsCutOnlyBetweenTwoEvents(f *testing.F) {
	for contentType, event := range encodings {
		stream := []byte(event("ADDED") + event("BOOKMARK") + event("DELETED"))
		for _, size := range []uint8{0, 2, 200} {
			f.Add(stream, contentType != "application/json", size, uint16(60))
		}
	}
	f.Add([]byte("\x00\x00\x00\x00\xff\xff\xff\xffnever ends"), true, uint8(2), uint16(7))
	f.Fuzz(func(t *testing.T, stream []byte, isProtobuf bool, size uint8, endAt uint16) {
		s, contentType := NewSet(), "application/json"
		defer s.EndAll()
		if isProtobuf {
			contentType = "application/vnd.kubernetes.protobuf;stream=watch"
		}
		resp := &http.Response{
			Header: http.Header{"Content-Type": {contentType}},
			Body:   io.NopCloser(&chunkReader{stream, int(size) + 1, int(endAt), s.EndAll}),
		}
		s.Add(resp, false)
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.True(t, bytes.HasPrefix(stream, got))
		ends := eventEnds(stream, isProtobuf)
		if len(got) < len(stream) {
			require.Contains(t, ends, len(got))
			require.Greater(t, len(got)+int(size)+1, int(endAt), "the watch ended before EndAll")
		}
		if next := slices.IndexFunc(ends, func(end int) bool { return end > int(endAt) }); next >= 0 {
			require.LessOrEqual(t, len(got), ends[next], "the watch continued past the end of an event")
		}
	})
}
