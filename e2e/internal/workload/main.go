// Command workload is the only program that the tests' pods run. It uses only the standard library, so it is small.
package main

import (
	"archive/tar"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

func main() {
	var err error
	switch args := os.Args; {
	case filepath.Base(args[0]) == "tar":
		err = tarForKubectlCp(args[1:])
	case len(args) == 1:
		err = serve()
	case args[1] == "cat":
		var content []byte
		content, err = os.ReadFile(args[2])
		os.Stdout.Write(content)
	case args[1] == "get":
		err = get(&http.Client{}, args[2], "", os.Stdout)
	case args[1] == "api":
		err = callAPI(apiClient(), os.Stdout)
	case args[1] == "poll":
		poll()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// serve answers with the pod's name on port 8080. With a certificate, it is also a webhook that refuses everything.
func serve() error {
	name, _ := os.Hostname()
	fmt.Println("serving as", name)
	if cert, err := tls.X509KeyPair([]byte(os.Getenv("CERT")), []byte(os.Getenv("KEY"))); err == nil {
		webhook := &http.Server{
			Addr:      ":8443",
			TLSConfig: &tls.Config{Certificates: []tls.Certificate{cert}},
			Handler:   refuseAll(name),
		}
		go func() { fmt.Println(webhook.ListenAndServeTLS("", "")) }()
	}
	return http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello from ", name)
	}))
}

func refuseAll(podName string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		if json.NewDecoder(r.Body).Decode(&review) != nil {
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",
"response":{"uid":%q,"allowed":false,"status":{"message":"refused by %s"}}}`, review.Request.UID, podName)
	}
}

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"

func apiClient() *http.Client {
	ca, _ := os.ReadFile(serviceAccountDir + "ca.crt")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots},
		ForceAttemptHTTP2: true}}
}

func callAPI(client *http.Client, out io.Writer) error {
	token, _ := os.ReadFile(serviceAccountDir + "token")
	address := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	return get(client, "https://"+address+"/api", string(token), out)
}

// poll calls the API for ten minutes, with no retries, over an old connection and a new one in turn.
func poll() {
	reused := apiClient()
	for n := range 6000 {
		fresh := apiClient()
		if err := errors.Join(callAPI(reused, io.Discard), callAPI(fresh, io.Discard)); err != nil {
			fmt.Println("failed:", err)
		} else {
			fmt.Println("ok", n)
		}
		fresh.CloseIdleConnections()
		time.Sleep(100 * time.Millisecond)
	}
}

func get(client *http.Client, url, token string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(out, resp.Body); resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return err
}

// tarForKubectlCp implements "cf - FILE" and "-xmf - -C FOLDER", for one file.
func tarForKubectlCp(args []string) error {
	last := args[len(args)-1]
	if args[0] == "cf" {
		content, err := os.ReadFile(last)
		w := tar.NewWriter(os.Stdout)
		err = errors.Join(err, w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(last, "/"), Mode: 0o644,
			Size: int64(len(content))}))
		_, writeErr := w.Write(content)
		return errors.Join(err, writeErr, w.Close())
	}
	r := tar.NewReader(os.Stdin)
	header, err := r.Next()
	if err != nil {
		return err
	}
	content, err := io.ReadAll(r)
	return errors.Join(err, os.WriteFile(filepath.Join(last, filepath.Base(header.Name)), content, 0o644))
}
