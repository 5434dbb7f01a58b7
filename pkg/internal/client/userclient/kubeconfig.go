package userclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
)

// Provisioned returns a Cluster once the provider has answered for it, or says why it has no cluster.
func (w *Workspace) Provisioned(ctx context.Context, name string) (*v1alpha1.Cluster, error) {
	cluster, err := w.Clusters.Until(ctx, name, func(c *v1alpha1.Cluster) (bool, error) {
		if c == nil {
			return false, w.NoSuchCluster(name)
		}
		ready := current(c, v1alpha1.ConditionReady)
		if ready != nil && c.Status.ID == "" {
			return false, fmt.Errorf("cluster %s has not been made: %s", name, ready.Message)
		}
		return ready != nil, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("the provider has not answered for cluster %s: ask the operator whether it runs", name)
	}
	return cluster, err
}

// OwnKubeconfig returns the admin kubeconfig in a provisioned Cluster's Secret.
func (w *Workspace) OwnKubeconfig(ctx context.Context, cluster *v1alpha1.Cluster) ([]byte, error) {
	if c := current(cluster, v1alpha1.ConditionKubeconfigReady); c != nil && c.Status != metav1.ConditionTrue {
		return nil, fmt.Errorf("cluster %s has no kubeconfig Secret: %s", cluster.Name, c.Message)
	}
	ref := cluster.KubeconfigSecret()
	secret, err := kube.Secrets.In(w.Client, ref.Namespace).Get(ctx, ref.Name)
	if err != nil {
		return nil, err
	}
	if !metav1.IsControlledBy(secret, cluster) {
		return nil, fmt.Errorf("the Secret %s is not cluster %s's: delete it, or set spec.kubeconfigSecretRef", ref, cluster.Name)
	}
	kubeconfig, err := certificatesOnly(secret.Data[v1alpha1.KubeconfigKey])
	if err != nil {
		return nil, fmt.Errorf("the Secret %s is not as Slipway wrote it: %w", ref, err)
	}
	return kubeconfig, nil
}

// certificatesOnly keeps just the address and the certificates of a kubeconfig that others can write. A program or a
// token file in it could send the user's kcp token anywhere.
func certificatesOnly(kubeconfig []byte) ([]byte, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	server, user := config.Clusters[config.CurrentContext], config.AuthInfos[config.CurrentContext]
	if server == nil || user == nil || len(user.ClientKeyData) == 0 {
		return nil, errors.New("it has no server with a client certificate")
	}
	return kube.Kubeconfig(config.CurrentContext,
		&clientcmdapi.Cluster{
			Server: server.Server, TLSServerName: server.TLSServerName, CertificateAuthorityData: server.CertificateAuthorityData,
		},
		&clientcmdapi.AuthInfo{ClientCertificateData: user.ClientCertificateData, ClientKeyData: user.ClientKeyData})
}

// NewCredential creates a Credential for a key that is made here, and returns it with its kubeconfig.
// A ttl of zero is the API's default. One that a Policy refuses fails at once, and leaves no Credential.
func (w *Workspace) NewCredential(ctx context.Context, cluster string, role v1alpha1.Role, ttl time.Duration) (*v1alpha1.Credential, []byte, error) {
	request, err := pki.NewRequest()
	if err != nil {
		return nil, nil, err
	}
	credentials := kube.Credentials.On(w.Client)
	created, err := credentials.Create(ctx, &v1alpha1.Credential{
		ObjectMeta: metav1.ObjectMeta{GenerateName: cluster + "-" + string(role) + "-"},
		Spec:       v1alpha1.CredentialSpec{ClusterName: cluster, Role: role, TTL: metav1.Duration{Duration: ttl}, CertificateRequest: request.Cert},
	})
	if err != nil {
		return nil, nil, err
	}
	why, tooLong := "the provider has not answered", false
	signed, err := credentials.Until(ctx, created.Name, func(c *v1alpha1.Credential) (bool, error) {
		if c == nil {
			return false, ErrDeleted
		}
		ready := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil {
			why, tooLong = ready.Message, ready.Reason == v1alpha1.ReasonPolicyLimit
		}
		return tooLong || (ready != nil && ready.Status == metav1.ConditionTrue), nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("wait for Credential %s (%s): %w", created.Name, why, err)
	} else if tooLong {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
		defer cancel()
		_ = credentials.Delete(ctx, created.Name, created.UID) // nobody has its key
		return nil, nil, fmt.Errorf("make a Credential: %s", why)
	}
	status := signed.Status
	kubeconfig, err := kube.Kubeconfig(cluster,
		&clientcmdapi.Cluster{Server: status.Endpoint, TLSServerName: status.TLSServerName, CertificateAuthorityData: []byte(status.CertificateAuthority)},
		&clientcmdapi.AuthInfo{ClientCertificateData: []byte(status.Certificate), ClientKeyData: []byte(request.Key)})
	return signed, kubeconfig, err
}
