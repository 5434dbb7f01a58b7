package datastore

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// forwardOnly drops a progress report that is behind what its stream has carried. kine sends some after a later event.
// The apiserver's cache would go back to that revision and keep the event: its lists would name the wrong one,
// and a watch from there would repeat the event.
type forwardOnly struct {
	grpc.ServerStream
	// reached needs no lock, as gRPC allows one SendMsg at a time.
	reached int64
}

func keepProgressInOrder(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return handle(service, &forwardOnly{ServerStream: stream})
}

func (s *forwardOnly) SendMsg(message any) error {
	if answer, ok := message.(*etcdserverpb.WatchResponse); ok && !answer.Created && !answer.Canceled {
		if n := len(answer.Events); n > 0 {
			s.reached = max(s.reached, answer.Events[n-1].Kv.ModRevision)
		} else if answer.Header.Revision < s.reached {
			return nil
		} else {
			s.reached = answer.Header.Revision
		}
	}
	return s.ServerStream.SendMsg(message)
}
