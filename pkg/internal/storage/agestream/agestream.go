// Package agestream writes and reads streams that are compressed with zstd, and then encrypted with age.
// The stock programs open them: age --decrypt --identity KEY FILE | zstd --decompress.
package agestream

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"slipway.dev/slipway/pkg/internal/files/textfile"
)

var (
	// ErrNoKey means that the key's file cannot be read, or holds no key.
	ErrNoKey = errors.New("there is no key for snapshots")
	// ErrWrongKey means that a stream was sealed with another key.
	ErrWrongKey = errors.New("it was encrypted with another key")
	// ErrDamaged means that a stream has been cut short or changed.
	ErrDamaged = errors.New("it is cut short or damaged")
)

// Key is a file of age identities. The first seals, and any opens.
type Key struct{ identities []*age.X25519Identity }

// NewKey returns the content of a new key's file.
func NewKey() ([]byte, error) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	return []byte("# This opens Slipway's snapshots and backups. Keep a copy on another machine.\n" + identity.String() + "\n"), nil
}

// ReadKey reads a key's file, however an editor has saved it. No error shows its content.
func ReadKey(path string) (*Key, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoKey, err)
	}
	var key Key
	for i, line := range strings.Split(text, "\n") {
		if line = textfile.Trim(line); line == "" || line[0] == '#' {
			continue
		}
		identity, err := age.ParseX25519Identity(line)
		if err != nil {
			return nil, fmt.Errorf("%w: line %d of %s is not an AGE-SECRET-KEY-1, as age-keygen writes it", ErrNoKey, i+1, path)
		}
		key.identities = append(key.identities, identity)
	}
	if len(key.identities) == 0 {
		return nil, fmt.Errorf("%w: %s holds none", ErrNoKey, path)
	}
	return &key, nil
}

// The window bounds the memory of both sides. A stream may have one of up to maxWindow.
const window, maxWindow = 1 << 20, 8 << 20

// Seal writes to w what write does. Unless it succeeds, what is in w does not open.
func (k *Key) Seal(w io.Writer, write func(io.Writer) error) error {
	encrypted, err := age.Encrypt(w, k.identities[0].Recipient())
	if err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(encrypted, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window))
	if err != nil {
		return err
	}
	if err := write(compressed); err != nil {
		return err
	}
	if err := compressed.Close(); err != nil {
		return err
	}
	return encrypted.Close()
}

// Open hands read what r holds. It succeeds only if all of that is whole, however much of it read takes.
func (k *Key) Open(r io.Reader, read func(io.Reader) error) error {
	identities := make([]age.Identity, len(k.identities))
	for i, identity := range k.identities {
		identities[i] = identity
	}
	source := &watched{Reader: r}
	decrypted, err := age.Decrypt(source, identities...)
	if _, other := errors.AsType[*age.NoIdentityMatchError](err); other {
		return ErrWrongKey
	} else if err != nil {
		return source.blame()
	}
	compressed := &watched{Reader: decrypted} // zstd takes some failures between two frames for the end
	decompressed, err := zstd.NewReader(compressed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return err
	}
	defer decompressed.Close()
	plain := &watched{Reader: decompressed}
	if err = read(plain); err == nil {
		_, err = io.Copy(io.Discard, plain)
	}
	if plain.err != nil || compressed.err != nil {
		return source.blame()
	}
	return err
}

// watched remembers a reader's failure.
type watched struct {
	io.Reader
	err error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { // not errors.Is: age wraps EOF when a stream is cut short
		w.err = err
	}
	return n, err
}

// blame tells a source that could not be read from one that holds the wrong bytes.
func (w *watched) blame() error {
	if w.err != nil {
		return w.err
	}
	return ErrDamaged
}
