package command

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/pkg/internal/kube"
)

// CheckReplaceable returns an error unless it is possible and safe to write a kubeconfig to path. The file must be
// missing, empty, or an earlier kubeconfig with one context and a cluster called contextName. That cluster's server
// must be a kcp workspace if forKCP is true, and must not be one otherwise.
func CheckReplaceable(path, contextName string, forKCP bool) error {
	probe, err := os.CreateTemp(filepath.Dir(path), ".kubeconfig")
	if err != nil {
		return fmt.Errorf("cannot write %s (%w)", path, errors.Unwrap(err))
	}
	if err := errors.Join(probe.Close(), os.Remove(probe.Name())); err != nil {
		return err
	}

	info, err := os.Lstat(path)
	switch {
	case os.IsNotExist(err):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case info.Size() == 0:
		return nil
	}

	old, err := clientcmd.LoadFromFile(path)
	if err == nil && len(old.Contexts) == 1 && old.Clusters[contextName] != nil {
		if _, workspace := kube.SplitHost(old.Clusters[contextName].Server); workspace.Empty() != forKCP {
			return nil
		}
	}
	return fmt.Errorf("%s exists and is not a kubeconfig of %s alone", path, contextName)
}

// SavePrivate atomically replaces a file with one that only its owner can read.
func SavePrivate(path string, content []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".kubeconfig")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(content)
	if err := errors.Join(err, temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
