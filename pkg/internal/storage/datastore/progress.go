package datastore

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// monotonicStream drops a progress notification that is older than an event that the stream has already sent, which
// kine sometimes produces. The apiserver's watch cache would go back to the notification's revision and keep the event.
// Its lists would then name the wrong revision, and a watch from there would repeat the event.
type monotonicStream struct {
	grpc.ServerStream
	// reached is the highest revision sent so far. It needs no lock, because gRPC allows one SendMsg at a time.
	reached int64
}

func monotonicProgress(
	service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler,
) error {
	return handle(service, &monotonicStream{ServerStream: stream})
}

func (s *monotonicStream) SendMsg(message any) error {
	response, ok := message.(*etcdserverpb.WatchResponse)
	switch {
	case !ok || response.Created || response.Canceled:
	case len(response.Events) > 0:
		s.reached = max(s.reached, response.Events[len(response.Events)-1].Kv.ModRevision)
	case response.Header.Revision < s.reached:
		return nil
	default:
		s.reached = response.Header.Revision
	}
	return s.ServerStream.SendMsg(message)
}
