// Package clusterdump saves a cluster's objects and its pods' logs to a folder, without the values of its Secrets.
//
// The folder is meant for a CI system's artifacts, which more people can read than the cluster. So a Secret's values
// are also masked wherever they have been copied: see Redactor.
package clusterdump

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const (
	// requestTimeout keeps one broken kind or node from using up the time of all others.
	requestTimeout = 15 * time.Second
	// secretsTimeout is longer, because the first request may have to wake the cluster.
	secretsTimeout = time.Minute
	pageSize       = 200
)

// Dumper reads one cluster.
type Dumper struct {
	// Redactor knows the Secrets that the cluster had when New was called.
	Redactor *Redactor

	config *rest.Config
	client dynamic.Interface
}

// New reads the cluster's Secrets. If it cannot, nothing else could be saved safely, so it fails.
func New(ctx context.Context, config *rest.Config) (*Dumper, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{} // about the deprecated kinds
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, secretsTimeout)
	defer cancel()
	d := &Dumper{config: config}
	if d.Redactor, err = readSecrets(ctx, client); err != nil {
		return nil, fmt.Errorf("read the Secrets, to leave their values out: %w", err)
	}
	config.Timeout = requestTimeout
	d.client, err = dynamic.NewForConfig(config)
	return d, err
}

// Save writes the folders objects and pods in dir. It saves all that it can before ctx ends, and returns what failed.
func (d *Dumper) Save(ctx context.Context, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()

	var (
		running             sync.WaitGroup
		objectsErr, logsErr error
	)
	running.Go(func() { objectsErr = d.saveObjects(ctx, newFolder(root, "objects")) })
	running.Go(func() { logsErr = d.savePodLogs(ctx, newFolder(root, "pods")) })
	running.Wait()
	return errors.Join(objectsErr, logsErr)
}

// listAll returns a resource's objects in all namespaces, and holds only one page of them. An error is the last item.
func listAll(ctx context.Context, client dynamic.ResourceInterface) iter.Seq2[*unstructured.Unstructured, error] {
	return func(yield func(*unstructured.Unstructured, error) bool) {
		for options := (metav1.ListOptions{Limit: pageSize}); ; {
			page, err := client.List(ctx, options)
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range page.Items {
				if !yield(&page.Items[i], nil) {
					return
				}
			}
			if options.Continue = page.GetContinue(); options.Continue == "" {
				return
			}
		}
	}
}
