package userclient

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// ContextName returns the name in a kubeconfig of one login to a provisioned Cluster. login is empty for the admin
// kubeconfig.
func (c ClusterClient) ContextName(cluster *v1alpha1.Cluster, login string) string {
	return kube.ContextName{
		Cluster: cluster.Name, Workspace: c.workspace.Path.String(), ID: cluster.Status.ID, Login: login,
	}.String()
}

// AdminKubeconfig returns the admin kubeconfig from a provisioned Cluster's Secret.
func (c ClusterClient) AdminKubeconfig(ctx context.Context, cluster *v1alpha1.Cluster) ([]byte, error) {
	if ready := currentCondition(cluster, v1alpha1.ConditionKubeconfigReady); ready != nil && !isTrue(ready) {
		return nil, fmt.Errorf("cluster %s has no kubeconfig Secret: %s", cluster.Name, ready.Message)
	}

	ref := cluster.KubeconfigSecret()
	secret, err := kube.Secrets.In(c.workspace.Dynamic, ref.Namespace).Get(ctx, ref.Name)
	if err != nil {
		return nil, err
	}
	if !metav1.IsControlledBy(secret, cluster) {
		return nil, fmt.Errorf("the Secret %s does not belong to cluster %s: "+
			"delete it, or set spec.kubeconfigSecretRef", ref, cluster.Name)
	}

	kubeconfig, err := sanitizeKubeconfig(secret.Data[v1alpha1.KubeconfigKey], c.ContextName(cluster, ""))
	if err != nil {
		return nil, fmt.Errorf("the Secret %s has been modified: %w", ref, err)
	}
	return kubeconfig, nil
}

// sanitizeKubeconfig keeps only the address and the certificates of a kubeconfig that other users can write. An exec
// plugin or a token file in it could send the user's kcp token anywhere, and a name could replace any of the
// user's contexts.
func sanitizeKubeconfig(kubeconfig []byte, name string) ([]byte, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	server, user := config.Clusters[config.CurrentContext], config.AuthInfos[config.CurrentContext]
	if server == nil || user == nil || len(user.ClientKeyData) == 0 {
		return nil, errors.New("it has no server with a client certificate")
	}
	return kube.Kubeconfig(name,
		&clientcmdapi.Cluster{
			Server:                   server.Server,
			TLSServerName:            server.TLSServerName,
			CertificateAuthorityData: server.CertificateAuthorityData,
		},
		&clientcmdapi.AuthInfo{ClientCertificateData: user.ClientCertificateData, ClientKeyData: user.ClientKeyData})
}
