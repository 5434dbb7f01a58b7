package clusterdump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
)

// The limits of one container's log.
const (
	maxLogLines = 20000
	maxLogBytes = 16 << 20
)

// savePodLogs writes the log of each container that has run, and the one from before its last restart.
func (d *Dumper) savePodLogs(ctx context.Context, out *folder) error {
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(d.config))
	if err != nil {
		return err
	}
	for object, err := range listAll(ctx, d.client.Resource(kube.Pods.Resource)) {
		pod, err := kube.Pods.Decode(object, err)
		if err != nil {
			out.fail(fmt.Errorf("list the pods: %w", err))
			break
		}
		for _, log := range logsOf(pod) {
			out.save(filepath.Join(pod.Namespace, pod.Name, log.fileName()), func(w io.Writer) error {
				return d.writeLog(ctx, w, client, pod, log)
			})
		}
	}
	return out.wait()
}

func (d *Dumper) writeLog(
	ctx context.Context, w io.Writer, client rest.Interface, pod *corev1.Pod, log containerLog,
) error {
	stream, err := client.Get().AbsPath("/api/v1/namespaces", pod.Namespace, "pods", pod.Name, "log").
		Param("container", log.container).Param("previous", strconv.FormatBool(log.previous)).
		Param("timestamps", "true").Param("tailLines", strconv.Itoa(maxLogLines)).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	err = d.Redactor.Copy(w, http.MaxBytesReader(nil, stream, maxLogBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("the log is cut off at its limit of %d MiB", maxLogBytes>>20)
	}
	return err
}

type containerLog struct {
	container string
	previous  bool
}

func (l containerLog) fileName() string {
	if l.previous {
		return l.container + ".previous.log"
	}
	return l.container + ".log"
}

func logsOf(pod *corev1.Pod) (logs []containerLog) {
	status := pod.Status
	for _, c := range slices.Concat(
		status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses,
	) {
		if c.State.Running != nil || c.State.Terminated != nil {
			logs = append(logs, containerLog{container: c.Name})
		}
		if c.LastTerminationState.Terminated != nil {
			logs = append(logs, containerLog{container: c.Name, previous: true})
		}
	}
	return logs
}
