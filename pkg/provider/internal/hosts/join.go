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

// authoritiesName names the ConfigMap, and its key, that holds the authorities, encrypted with the installation key.
const authoritiesName = "authorities"

// authorities are the certificate authorities that all of an installation's fronts share.
type authorities struct {
	Front pki.Pair `json:"front"`
	Peers pki.Pair `json:"peers"`
}

// checkCompatible returns an error if this host cannot run beside the others.
func checkCompatible(self *state.Host, all []*v1alpha1.Host) error {
	for _, other := range all {
		switch status := other.Status; {
		case self.PeerAddress == "" && status.PeerAddress != "":
			return fmt.Errorf("the installation has several hosts, such as %s: give --peer-address", other.Name)
		case self.PeerAddress == "" || other.Name == self.Name:
		case status.Phase != "" && status.PeerAddress == "":
			return fmt.Errorf("the host %s runs alone: start its provider with --peer-address first or, "+
				"if it is gone for good, run kubectl delete host %[1]s", other.Name)
		case status.Phase == v1alpha1.HostReady && status.PeerAddress == self.PeerAddress:
			return fmt.Errorf("the host %s has the address %s: give this host's own in --peer-address",
				other.Name, self.PeerAddress)
		}
	}
	return nil
}

// ShareAuthorities gives self the installation's certificate authorities. The first host to call it provides them.
func ShareAuthorities(ctx context.Context, export dynamic.Interface, self *state.Host, key *agestream.Key) error {
	all, err := kube.Hosts.On(export).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if err := checkCompatible(self, all); err != nil {
		return err
	}
	offered, err := encryptAuthorities(self, key)
	if err != nil {
		return err
	}
	client := kube.ConfigMaps.In(export, v1alpha1.ProviderNamespace)
	stored, err := client.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: authoritiesName},
		BinaryData: map[string][]byte{authoritiesName: offered},
	})
	if apierrors.IsAlreadyExists(err) {
		stored, err = client.Get(ctx, authoritiesName)
	}
	if err != nil {
		return err
	}

	content, err := key.OpenBytes(authoritiesName, stored.BinaryData[authoritiesName])
	if errors.Is(err, agestream.ErrWrongKey) {
		return errors.New("this host's installation key is not the other hosts': " +
			"copy theirs here, and name it in --installation-key-file")
	}
	var shared authorities
	if err == nil {
		err = json.Unmarshal(content, &shared)
	}
	if err != nil {
		return fmt.Errorf("read the ConfigMap %s: %w", authoritiesName, err)
	}
	self.CA, self.PeerCA = shared.Front, shared.Peers
	return nil
}

func encryptAuthorities(self *state.Host, key *agestream.Key) ([]byte, error) {
	peers, err := pki.NewCA("slipway-hosts-ca")
	if err != nil {
		return nil, err
	}
	content, err := json.Marshal(authorities{Front: self.CA, Peers: peers})
	if err != nil {
		return nil, err
	}
	return key.SealBytes(authoritiesName, content)
}
