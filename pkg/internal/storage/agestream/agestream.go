// Package agestream writes and reads streams that are compressed with zstd, and then encrypted with age.
// The standard tools can read them: age --decrypt --identity KEY FILE | zstd --decompress.
package agestream

import (
	"cmp"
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
	ErrNoKey = errors.New("there is no installation key")
	// ErrWrongKey means that a stream was sealed with another key.
	ErrWrongKey = errors.New("it was encrypted with another key")
	// ErrDamaged means that a stream has been cut short or changed.
	ErrDamaged = errors.New("it is cut short or damaged")
)

// Key is a list of age identities. The first one encrypts, and any of them decrypts.
type Key struct{ identities []*age.X25519Identity }

// NewKey returns the content of a new key file.
func NewKey() ([]byte, error) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	const comment = "# This opens Slipway's snapshots and backups. Keep a copy on another machine.\n"
	return []byte(comment + identity.String() + "\n"), nil
}

// ReadKey reads a key file, however an editor has saved it. No error shows the file's content.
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
			return nil, fmt.Errorf("%w: line %d of %s is not an AGE-SECRET-KEY-1, as age-keygen writes it",
				ErrNoKey, i+1, path)
		}
		key.identities = append(key.identities, identity)
	}
	if len(key.identities) == 0 {
		return nil, fmt.Errorf("%w: %s holds none", ErrNoKey, path)
	}
	return &key, nil
}

// These sizes of zstd's window limit the memory that Seal and Open need.
const (
	window    = 1 << 20
	maxWindow = 8 << 20
)

// Seal compresses and encrypts the output of write, and sends the result to w. If Seal fails, Open refuses what w has
// received.
func (k *Key) Seal(w io.Writer, write func(io.Writer) error) error {
	encrypted, err := age.Encrypt(w, k.identities[0].Recipient())
	if err != nil {
		return err
	}
	if err := Compress(encrypted, write); err != nil {
		return err
	}
	return encrypted.Close()
}

// Compress is Seal without the encryption, for a stream that its receiver encrypts.
func Compress(w io.Writer, write func(io.Writer) error) error {
	compressed, err := zstd.NewWriter(w,
		zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window))
	if err != nil {
		return err
	}
	if err := write(compressed); err != nil {
		return err
	}
	return compressed.Close()
}

// Open calls read with the decrypted content of r. It succeeds only if the whole stream is intact, however much of it
// read consumes.
func (k *Key) Open(r io.Reader, read func(io.Reader) error) error {
	identities := make([]age.Identity, len(k.identities))
	for i, identity := range k.identities {
		identities[i] = identity
	}
	source := &errorRecorder{Reader: r}
	decrypted, err := age.Decrypt(source, identities...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return ErrWrongKey
	}
	if err != nil {
		return source.readErrorOrDamage()
	}
	return decompress(decrypted, source, read)
}

// Decompress is Open for the output of Compress.
func Decompress(r io.Reader, read func(io.Reader) error) error {
	source := &errorRecorder{Reader: r}
	return decompress(source, source, read)
}

// decompress calls read with the decompressed content of r, whose bytes come from source.
func decompress(r io.Reader, source *errorRecorder, read func(io.Reader) error) error {
	compressed := &errorRecorder{Reader: r} // zstd mistakes some errors between two frames for the end.
	decompressed, err := zstd.NewReader(compressed, zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return err
	}
	defer decompressed.Close()
	plain := &errorRecorder{Reader: decompressed}
	err = read(plain)
	if err == nil {
		_, err = io.Copy(io.Discard, plain)
	}
	if plain.err != nil || compressed.err != nil {
		return source.readErrorOrDamage()
	}
	return err
}

// errorRecorder remembers a reader's last error other than io.EOF.
type errorRecorder struct {
	io.Reader
	err error
}

func (r *errorRecorder) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF { // not errors.Is: age wraps EOF when a stream is cut short
		r.err = err
	}
	return n, err
}

// readErrorOrDamage explains a failure to decode: either the source could not be read, or it holds the wrong bytes.
func (r *errorRecorder) readErrorOrDamage() error { return cmp.Or(r.err, ErrDamaged) }
