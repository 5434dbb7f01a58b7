package agestream

import (
	"bytes"
	"io"
)

// SealBytes is like Seal for content in memory. OpenBytes needs the same label, so that one sealed value cannot be
// substituted for another.
func (k *Key) SealBytes(label string, content []byte) ([]byte, error) {
	var out bytes.Buffer
	err := k.Seal(&out, func(w io.Writer) error {
		_, err := w.Write(append([]byte(label+"\n"), content...))
		return err
	})
	return out.Bytes(), err
}

// OpenBytes is the inverse of SealBytes.
func (k *Key) OpenBytes(label string, stream []byte) ([]byte, error) {
	var plain bytes.Buffer
	err := k.Open(bytes.NewReader(stream), func(r io.Reader) error {
		_, err := plain.ReadFrom(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	content, labelled := bytes.CutPrefix(plain.Bytes(), []byte(label+"\n"))
	if !labelled {
		return nil, ErrDamaged
	}
	return content, nil
}
