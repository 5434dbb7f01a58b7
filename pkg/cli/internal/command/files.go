package command

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/pkg/internal/kube"
)

// CheckReplaceable fails if path cannot be written, or holds anything but an earlier kubeconfig with one context of that
// name, which leads to a kcp workspace if forKCP, and otherwise not.
func CheckReplaceable(path, context string, forKCP bool) error {
	trial, err := os.CreateTemp(filepath.Dir(path), ".kubeconfig")
	if err != nil {
		return fmt.Errorf("cannot write %s (%w)", path, errors.Unwrap(err))
	}
	if err := errors.Join(trial.Close(), os.Remove(trial.Name())); err != nil {
		return err
	}
	info, err := os.Lstat(path)
	if os.IsNotExist(err) || (err == nil && info.Mode().IsRegular() && info.Size() == 0) {
		return nil
	} else if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	if old, err := clientcmd.LoadFromFile(path); err == nil && len(old.Contexts) == 1 && old.Clusters[context] != nil {
		if _, workspace := kube.SplitHost(old.Clusters[context].Server); workspace.Empty() != forKCP {
			return nil
		}
	}
	return fmt.Errorf("%s exists and is not a kubeconfig of %s alone", path, context)
}

// SavePrivate replaces a file, whole, with one that only its owner can read.
func SavePrivate(path string, content []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".kubeconfig")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
