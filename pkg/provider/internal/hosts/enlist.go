package hosts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

// authoritiesName is that of the ConfigMap, and of its key, that holds the authorities under the installation key.
const authoritiesName = "authorities"

// authorities are what all of an installation's fronts have in common.
type authorities struct {
	Front pki.Pair `json:"front"`
	Peers pki.Pair `json:"peers"`
}

// admissible says why a host cannot run beside the others, if it cannot.
func admissible(self *state.Host, all []*v1alpha1.Host) error {
	for _, other := range all {
		switch {
		case self.PeerAddress == "" && other.Status.PeerAddress != "":
			return fmt.Errorf("the installation has several hosts, such as %s: give --peer-address", other.Name)
		case self.PeerAddress != "" && other.Status.Phase != "" && other.Status.PeerAddress == "" && other.Name != self.Name:
			return fmt.Errorf("the host %s runs alone: start its provider with --peer-address first or, if it is gone for good, run kubectl delete host %[1]s", other.Name)
		case self.PeerAddress != "" && other.Status.PeerAddress == self.PeerAddress && other.Name != self.Name && other.Status.Phase == v1alpha1.HostReady:
			return fmt.Errorf("the host %s has the address %s: give this one's own in --peer-address", other.Name, self.PeerAddress)
		}
	}
	return nil
}

// Enlist gives a host the authorities of its installation. The first one's become those.
func Enlist(ctx context.Context, home dynamic.Interface, self *state.Host, key *agestream.Key) error {
	all, err := kube.Hosts.On(home).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	} else if err := admissible(self, all); err != nil {
		return err
	}
	own := authorities{Front: self.CA, Peers: self.PeerCA}
	if own.Peers == (pki.Pair{}) {
		if own.Peers, err = pki.NewCA("slipway-hosts-ca"); err != nil {
			return err
		}
	}
	content, err := json.Marshal(own)
	if err == nil {
		content, err = key.SealBytes(authoritiesName, content)
	}
	if err != nil {
		return err
	}
	configMaps := kube.ConfigMaps.In(home, v1alpha1.ProviderNamespace)
	stored, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: authoritiesName}, BinaryData: map[string][]byte{authoritiesName: content}})
	if apierrors.IsAlreadyExists(err) {
		stored, err = configMaps.Get(ctx, authoritiesName)
	}
	if err != nil {
		return err
	}
	if content, err = key.OpenBytes(authoritiesName, stored.BinaryData[authoritiesName]); errors.Is(err, agestream.ErrWrongKey) {
		return errors.New("this host's installation key is not the other hosts': copy theirs here, and name it in --installation-key-file")
	} else if err == nil {
		err = json.Unmarshal(content, &own)
	}
	if err != nil {
		return fmt.Errorf("read the ConfigMap %s: %w", authoritiesName, err)
	}
	self.CA, self.PeerCA = own.Front, own.Peers
	return nil
}
