// Command lightuser reads a namespace from the cluster in $KUBECONFIG, with pauses, and prints the median time in
// milliseconds. It fails if any request does.
//
// It is a program of its own so that its goroutines do not queue behind those of a benchmark that makes load.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const requests, pause = 500, 20 * time.Millisecond

func main() {
	median, err := medianGET(os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(1000 * median.Seconds())
}

func medianGET(kubeconfig string) (time.Duration, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return 0, err
	}
	config.Proxy = http.ProxyURL(nil)
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return 0, err
	}
	times := make([]time.Duration, requests)
	for i := range times {
		start := time.Now()
		if err := get(client, config.Host+"/api/v1/namespaces/default"); err != nil {
			return 0, err
		}
		times[i] = time.Since(start)
		time.Sleep(pause)
	}
	slices.Sort(times)
	return times[requests/2], nil
}

func get(client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(request)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
