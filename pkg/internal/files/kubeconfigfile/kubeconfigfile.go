// Package kubeconfigfile changes a kubeconfig that its user also keeps other things in.
//
// A change is atomic, and is made under the lock that kubectl takes. It keeps the other entries, their order, comments,
// unknown fields, and a symbolic link to the file. clientcmd.ModifyConfig keeps only the entries and the link, and
// truncates the file before it writes.
package kubeconfigfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	lockTimeout = 5 * time.Second
	// maxSize refuses at once a large file that was named by mistake.
	maxSize = 64 << 20
)

// File is a kubeconfig, which need not exist yet.
type File struct {
	Path string
	// JSON makes a new file JSON. One that exists keeps its format.
	JSON bool
}

// Check returns the file's content, which is empty if there is no file. It fails if Edit would, so call it before doing
// anything whose result could not be saved.
func (f File) Check() (*clientcmdapi.Config, error) {
	target, doc, err := f.read()
	if err != nil {
		return nil, err
	}
	probe, err := f.createTemp(target)
	if err != nil {
		return nil, err
	}
	return doc.config, errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// Edit applies change to the file. It may call change twice, each time with a config of its own. If that changes
// nothing, the file is not touched. Otherwise only its owner can read it afterwards, because it holds credentials.
func (f File) Edit(ctx context.Context, change func(*clientcmdapi.Config)) error {
	// Trying without the lock leaves alone a file in a read-only folder, if it needs no change.
	if _, content, err := f.edited(change); content == nil {
		return err
	}
	unlock, err := f.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	target, content, err := f.edited(change)
	if content == nil {
		return err
	}
	return f.replace(target, content)
}

// Use merges a kubeconfig into the file, and switches to its current context.
func (f File) Use(ctx context.Context, kubeconfig []byte) error {
	from, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return err
	}
	return f.Edit(ctx, func(config *clientcmdapi.Config) {
		Merge(config, from)
		config.CurrentContext = from.CurrentContext
	})
}

// Merge adds the entries of one kubeconfig to another. It replaces those of the same names, except for what a user
// chooses: a context's namespace, and a cluster's proxy.
func Merge(into, from *clientcmdapi.Config) {
	for name, cluster := range from.DeepCopy().Clusters {
		if old := into.Clusters[name]; old != nil {
			cluster.ProxyURL = cmp.Or(cluster.ProxyURL, old.ProxyURL)
		}
		into.Clusters[name] = cluster
	}
	for name, user := range from.AuthInfos {
		into.AuthInfos[name] = user.DeepCopy()
	}
	for name, context := range from.Contexts {
		merged := cmp.Or(into.Contexts[name], context.DeepCopy())
		merged.Cluster, merged.AuthInfo = context.Cluster, context.AuthInfo
		into.Contexts[name] = merged
	}
}

// edited returns the file's new content, or nil if change changes nothing.
func (f File) edited(change func(*clientcmdapi.Config)) (target string, content []byte, _ error) {
	target, doc, err := f.read()
	if err != nil {
		return "", nil, err
	}
	wanted := doc.config.DeepCopy()
	change(wanted)
	if content, err = doc.rewrite(wanted, f.JSON); err != nil {
		return "", nil, fmt.Errorf("change %s: %w", f.Path, err)
	}
	return target, content, nil
}

// read returns the path that the file's symbolic links lead to, and what is there.
func (f File) read() (target string, _ *document, _ error) {
	var content []byte
	info, err := os.Stat(f.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return "", nil, err
	case !info.Mode().IsRegular():
		return "", nil, fmt.Errorf("%s is not a regular file", f.Path)
	case info.Size() > maxSize:
		return "", nil, fmt.Errorf("%s is not a kubeconfig (it is larger than %d MiB)", f.Path, maxSize>>20)
	default:
		if content, err = os.ReadFile(f.Path); err != nil {
			return "", nil, err
		}
	}
	doc, err := parse(content)
	if err != nil {
		return "", nil, fmt.Errorf("%s is not a kubeconfig (%w)", f.Path, err)
	}
	return followLinks(f.Path), doc, nil
}

// followLinks is like filepath.EvalSymlinks, but the last link may lead to a file that does not exist yet. The caller's
// Stat has ruled out a loop.
func followLinks(path string) string {
	for {
		dir, name := filepath.Split(path)
		if resolved, err := filepath.EvalSymlinks(cmp.Or(dir, ".")); err == nil {
			path = filepath.Join(resolved, name)
		}
		next, err := os.Readlink(path)
		if err != nil {
			return path
		}
		if !filepath.IsAbs(next) {
			next = filepath.Dir(path) + string(filepath.Separator) + next // Join would resolve ".." before a link
		}
		path = next
	}
}

// lock takes kubectl's lock, which is a file that must not exist.
func (f File) lock(ctx context.Context) (unlock func(), _ error) {
	path := f.Path + ".lock"
	take := func(context.Context) (bool, error) {
		file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0)
		if errors.Is(err, fs.ErrExist) {
			return false, nil
		}
		if err != nil {
			return false, f.writeError(err)
		}
		return true, file.Close()
	}
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, lockTimeout, true, take)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("%s is locked: if no program is changing it, remove %s", f.Path, path)
	}
	return func() { _ = os.Remove(path) }, err
}

// replace does not use package atomicfile, which does not build for Windows.
func (f File) replace(target string, content []byte) error {
	temp, err := f.createTemp(target)
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	keepOwner(temp, target)
	_, err = temp.Write(content)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return fmt.Errorf("write %s: %w", f.Path, err)
	}
	return os.Rename(temp.Name(), target)
}

func (f File) createTemp(target string) (*os.File, error) {
	temp, err := os.CreateTemp(filepath.Dir(target), ".kubeconfig")
	if err != nil {
		return nil, f.writeError(err)
	}
	return temp, nil
}

// writeError rewords the error of a file that the user has not named.
func (f File) writeError(pathErr error) error {
	return fmt.Errorf("cannot write %s (%w)", f.Path, errors.Unwrap(pathErr))
}
