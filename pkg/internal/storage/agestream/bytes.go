package agestream

import (
	"bytes"
	"io"
)

// SealBytes is Seal, for what is small. Only the same label opens it, so that it cannot stand in for another.
func (k *Key) SealBytes(label string, content []byte) ([]byte, error) {
	var out bytes.Buffer
	err := k.Seal(&out, func(w io.Writer) error {
		_, err := w.Write(append([]byte(label+"\n"), content...))
		return err
	})
	return out.Bytes(), err
}

// OpenBytes undoes SealBytes.
func (k *Key) OpenBytes(label string, stream []byte) (content []byte, err error) {
	if err := k.Open(bytes.NewReader(stream), func(r io.Reader) error {
		content, err = io.ReadAll(r)
		return err
	}); err != nil {
		return nil, err
	}
	content, labelled := bytes.CutPrefix(content, []byte(label+"\n"))
	if !labelled {
		return nil, ErrDamaged
	}
	return content, nil
}
