package exportfile

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/require"
)

func writing(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

func TestWhyAFileDoesNotOpen(t *testing.T) {
	content := make([]byte, 200_000) // several of age's chunks
	rand.Read(content)
	encrypt := func(recipient Recipient) []byte {
		var file bytes.Buffer
		require.NoError(t, Encrypt(&file, []Recipient{recipient}, writing(content)))
		return file.Bytes()
	}
	cheap, err := age.NewScryptRecipient("right")
	require.NoError(t, err)
	cheap.SetWorkFactor(10)
	own, _ := age.GenerateX25519Identity()
	other, _ := age.GenerateX25519Identity()
	withPassphrase, withKey := encrypt(cheap), encrypt(own.Recipient())
	flipped := slices.Clone(withKey)
	flipped[len(flipped)/2] ^= 1

	for name, test := range map[string]struct {
		file       []byte
		identities []Identity
		passphrase string
		want       string
	}{
		"the right passphrase": {withPassphrase, []Identity{other}, "right", ""},
		"the right key":        {withKey, []Identity{other, own}, "", ""},
		"a wrong passphrase":   {withPassphrase, nil, "wrong", "the passphrase is wrong"},
		"no passphrase":        {withPassphrase, nil, "", "nobody to ask"},
		"no key":               {withKey, nil, "right", "give --identity-file"},
		"a wrong key":          {withKey, []Identity{other}, "", "no identity opens the file"},
		"a flipped bit":        {flipped, []Identity{own}, "", ErrDamaged.Error()},
		"truncated":            {withKey[:len(withKey)-1], []Identity{own}, "", ErrDamaged.Error()},
		"more after the end":   {slices.Concat(withKey, []byte("\n")), []Identity{own}, "", ErrDamaged.Error()},
		"empty":                {nil, nil, "", "is not from kubectl slipway snapshot export"},
		"a passphrase that would take 4 GB": {
			bytes.Replace(withPassphrase, []byte(" 10\n"), []byte(" 22\n"), 1), nil, "right", "is not from kubectl",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []byte
			r, err := Decrypt(bytes.NewReader(test.file), test.identities, func() (string, error) {
				if test.passphrase == "" {
					return "", errors.New("nobody to ask")
				}
				return test.passphrase, nil
			})
			if err == nil {
				got, err = io.ReadAll(r)
			}
			if test.want != "" {
				require.ErrorContains(t, err, test.want)
				return
			}
			require.NoError(t, err)
			require.Equal(t, content, got)
		})
	}
}

func TestKeysAreReadAsUsersSaveThem(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "key.txt")
	require.NoError(t, os.WriteFile(path, []byte("\ufeff# mine\r\n\r\n "+identity.String()+"\u00a0\r\n"), 0o600))
	identities, err := ReadIdentities(path)
	require.NoError(t, err)
	require.Equal(t, []Identity{identity}, identities)

	_, err = ReadRecipients(path)
	require.ErrorContains(t, err, "line 3 of "+path+" is not an age public key")
	require.NotContains(t, err.Error(), "AGE-SECRET")
	_, err = ParseRecipients("", "--recipient")
	require.ErrorContains(t, err, "holds no key")
}

func TestAFileAppearsWholeAndReplacesNoOther(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "dev.age")
	requireFolder := func(want map[string]string) {
		t.Helper()
		entries, err := os.ReadDir(folder)
		require.NoError(t, err)
		got := map[string]string{}
		for _, entry := range entries {
			content, err := os.ReadFile(filepath.Join(folder, entry.Name()))
			require.NoError(t, err)
			got[entry.Name()] = string(content)
		}
		require.Equal(t, want, got)
	}
	require.NoError(t, CheckPath(path, false))
	require.ErrorContains(t, CheckPath(folder, true), "not a regular file")
	require.ErrorContains(t, CheckPath(filepath.Join(folder, "absent", "dev.age"), false), "cannot write")

	_, err := Save(path, false, func(w io.Writer) error {
		require.NoError(t, writing([]byte("new"))(w))
		requireFolder(map[string]string{}) // what a killed process would leave
		return os.WriteFile(path, []byte("theirs"), 0o600)
	})
	require.ErrorContains(t, err, "give --overwrite")
	require.ErrorContains(t, CheckPath(path, false), "give --overwrite")
	_, err = Save(path, true, func(w io.Writer) error {
		return errors.Join(writing([]byte("half"))(w), io.ErrClosedPipe)
	})
	require.ErrorIs(t, err, io.ErrClosedPipe)
	requireFolder(map[string]string{"dev.age": "theirs"})

	size, err := Save(path, true, writing([]byte("new")))
	require.NoError(t, err)
	require.EqualValues(t, 3, size)
	requireFolder(map[string]string{"dev.age": "new"})
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())
}
