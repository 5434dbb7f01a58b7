package filestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"slipway.dev/slipway/pkg/internal/files/envfile"
)

const (
	exampleURL = "s3://bucket/prefix?endpoint=https://s3.example.com&region=eu-west-1"
	// responseTimeout limits the wait for a server that hangs. The caller retries.
	responseTimeout = 30 * time.Second
	// maxSinglePut is the largest file that is uploaded in one request, which leaves no parts behind if it is
	// interrupted.
	maxSinglePut = 5 << 30
)

type bucket struct {
	name, prefix, region string
	endpoint             *url.URL
	credentialsFile      string
}

func newBucket(location, credentialsFile string) (*bucket, error) {
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "s3" || u.User != nil || u.Fragment != "" {
		// The error does not show the location, which may hold a password.
		return nil, errors.New("it is neither a folder nor a URL such as " + exampleURL)
	}
	if s3utils.CheckValidBucketName(u.Host) != nil {
		return nil, fmt.Errorf("%q is not the name of a bucket: give a URL such as %s", u.Host, exampleURL)
	}

	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, err
	}
	for name := range query {
		if name != "endpoint" && name != "region" {
			return nil, fmt.Errorf("the parameter %q is not known: give only endpoint and region", name)
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), "https://s3.amazonaws.com"))
	if err != nil || !isHTTPOrigin(endpoint) {
		return nil, errors.New("its endpoint is not a URL with no path, such as https://s3.example.com")
	}

	b := &bucket{
		name:            u.Host,
		prefix:          strings.Trim(u.Path, "/"),
		region:          query.Get("region"),
		endpoint:        endpoint,
		credentialsFile: credentialsFile,
	}
	_, err = b.loadCredentials()
	return b, err
}

func isHTTPOrigin(u *url.URL) bool {
	isHTTP := u.Scheme == "https" || u.Scheme == "http"
	return isHTTP && u.Host != "" && u.User == nil && strings.Trim(u.Path, "/") == ""
}

// loadCredentials reads the credentials file. It is called for each request, so that the operator can replace the file.
// It never asks a cloud's metadata service.
func (b *bucket) loadCredentials() (*credentials.Credentials, error) {
	const id, secret = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY" //nolint:gosec // names, not secrets
	if b.credentialsFile == "" {
		return nil, errors.New("a bucket needs --snapshot-credentials-file, with " + id + " and " + secret)
	}
	content, err := os.ReadFile(b.credentialsFile)
	if err != nil {
		return nil, fmt.Errorf("read its --snapshot-credentials-file: %w", err)
	}
	values, err := envfile.Values(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.credentialsFile, err)
	}
	if values[id] == "" || values[secret] == "" {
		return nil, fmt.Errorf("%s has to set %s and %s", b.credentialsFile, id, secret)
	}
	return credentials.NewStaticV4(values[id], values[secret], values["AWS_SESSION_TOKEN"]), nil
}

// client returns a client that keeps no idle connection, because a bucket is seldom used.
func (b *bucket) client() (*minio.Core, error) {
	creds, err := b.loadCredentials()
	if err != nil {
		return nil, unavailable(err)
	}
	secure := b.endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.ResponseHeaderTimeout = responseTimeout
	transport.DisableKeepAlives = true
	options := minio.Options{Creds: creds, Secure: secure, Region: b.region, Transport: transport, MaxRetries: 1}
	return minio.NewCore(b.endpoint.Host, &options)
}

// classify converts an S3 error into ErrNotFound, syscall.ENOSPC or ErrUnavailable.
func classify(err error) error {
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.NoSuchKey:
		return ErrNotFound
	case response.StatusCode == http.StatusInsufficientStorage:
		return fmt.Errorf("%w: %w", syscall.ENOSPC, err)
	}
	return unavailable(err)
}

func (b *bucket) Put(ctx context.Context, name string, content *os.File) error {
	client, clientErr := b.client()
	info, statErr := content.Stat()
	if err := errors.Join(clientErr, statErr); err != nil {
		return err
	}
	options := minio.PutObjectOptions{DisableMultipart: info.Size() <= maxSinglePut, SendContentMd5: true}
	_, err := client.Client.PutObject(ctx, b.name, path.Join(b.prefix, name), content, info.Size(), options)
	return classify(err)
}

func (b *bucket) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	client, err := b.client()
	if err != nil {
		return nil, err
	}
	body, _, _, err := client.GetObject(ctx, b.name, path.Join(b.prefix, name), minio.GetObjectOptions{})
	if err != nil {
		return nil, classify(err)
	}
	return download{body}, nil
}

// download wraps read errors in ErrUnavailable, so that a broken connection is not mistaken for a truncated file.
type download struct{ io.ReadCloser }

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != io.EOF { //nolint:errorlint // a reader returns it as it is
		err = unavailable(err)
	}
	return n, err
}

func (b *bucket) Remove(ctx context.Context, name string) error {
	client, err := b.client()
	if err == nil {
		err = classify(client.RemoveObject(ctx, b.name, path.Join(b.prefix, name), minio.RemoveObjectOptions{}))
	}
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

func (b *bucket) Check(ctx context.Context) error {
	client, err := b.client()
	if err != nil {
		return err
	}
	exists, err := client.BucketExists(ctx, b.name)
	if err == nil && !exists {
		err = fmt.Errorf("there is no bucket %s", b.name)
	}
	return unavailable(err)
}
