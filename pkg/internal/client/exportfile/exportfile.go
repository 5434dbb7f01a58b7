// Package exportfile encrypts and decrypts the file of "kubectl slipway snapshot export", on the user's machine. So no
// passphrase or identity ever reaches a host.
//
// The file is an ordinary age file. Its content is an export, as package archive/snapshot defines it, which only the
// provider reads.
package exportfile

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"filippo.io/age"
)

// maxWorkFactor lets a file's passphrase cost 1 GB of memory. age itself writes 18, which costs a quarter of that.
const maxWorkFactor = 20

// ErrDamaged means that a file has been changed since it was written.
var ErrDamaged = errors.New("the file is cut short or damaged: copy it again")

// Encrypt encrypts the output of write, and sends the result to w. If Encrypt fails, Decrypt refuses what w has
// received.
func Encrypt(w io.Writer, recipients []Recipient, write func(io.Writer) error) error {
	encrypted, err := age.Encrypt(w, recipients...)
	if err != nil {
		return err
	}
	if err := write(encrypted); err != nil {
		return err
	}
	return encrypted.Close()
}

// Decrypt returns a reader of a file's content, which fails with ErrDamaged when it reaches a damaged part. It calls
// passphrase only if the file has one.
func Decrypt(file io.Reader, identities []Identity, passphrase func() (string, error)) (io.Reader, error) {
	lazy := &lazyPassphrase{get: passphrase}
	content, err := age.Decrypt(file, append(slices.Clone(identities), lazy)...)
	_, noMatch := errors.AsType[*age.NoIdentityMatchError](err)
	switch {
	case err == nil:
		return contentReader{content}, nil
	case lazy.err != nil:
		return nil, lazy.err
	case noMatch && lazy.needed:
		return nil, errors.New("the passphrase is wrong, or the start of the file is damaged")
	case noMatch && len(identities) == 0:
		return nil, errors.New("the file is encrypted to age recipients: give --identity-file")
	case noMatch:
		return nil, errors.New("no identity opens the file: it is for other recipients, or its start is damaged")
	case isReadError(err):
		return nil, err
	}
	return nil, errors.New("the file is cut short or damaged, or is not from kubectl slipway snapshot export")
}

func isReadError(err error) bool {
	_, is := errors.AsType[*fs.PathError](err)
	return is
}

// lazyPassphrase is an age.Identity that gets its passphrase when a file needs one.
type lazyPassphrase struct {
	get func() (string, error)
	// needed is true once a file has needed the passphrase, and err is why there was none.
	needed bool
	err    error
}

func (p *lazyPassphrase) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if p.needed = slices.ContainsFunc(stanzas, func(s *age.Stanza) bool { return s.Type == "scrypt" }); !p.needed {
		return nil, age.ErrIncorrectIdentity
	}
	var passphrase string
	if passphrase, p.err = p.get(); p.err != nil {
		return nil, p.err
	}
	identity, err := age.NewScryptIdentity(passphrase)
	if err != nil {
		return nil, err
	}
	identity.SetMaxWorkFactor(maxWorkFactor)
	return identity.Unwrap(stanzas)
}

// contentReader turns age's errors into ErrDamaged.
type contentReader struct{ content io.Reader }

func (r contentReader) Read(p []byte) (int, error) {
	n, err := r.content.Read(p)
	if err != nil && err != io.EOF && !isReadError(err) { // not errors.Is: age wraps EOF when a file is cut short
		err = ErrDamaged
	}
	return n, err
}
