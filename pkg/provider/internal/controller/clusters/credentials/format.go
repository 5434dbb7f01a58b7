package credentials

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
)

// secretFormat is one of the forms in which a Secret holds a login.
type secretFormat interface {
	// encode returns the Secret's data.
	encode(name string, server *clientcmdapi.Cluster, user pki.Pair) (map[string][]byte, error)
	// decode returns the certificate and the key in a Secret's data. They are empty if the data has none.
	decode(data map[string][]byte) pki.Pair
}

type kubeconfigFormat struct{}

func (kubeconfigFormat) encode(name string, server *clientcmdapi.Cluster, user pki.Pair) (map[string][]byte, error) {
	authInfo := &clientcmdapi.AuthInfo{ClientCertificateData: []byte(user.Cert), ClientKeyData: []byte(user.Key)}
	kubeconfig, err := kube.Kubeconfig(name, server, authInfo)
	return map[string][]byte{v1alpha1.KubeconfigKey: kubeconfig, v1alpha1.KubeconfigValueKey: kubeconfig}, err
}

// decode accepts any name, because the context's name changes with the workspace's path, and that revokes nothing.
func (kubeconfigFormat) decode(data map[string][]byte) pki.Pair {
	config, err := clientcmd.Load(data[v1alpha1.KubeconfigKey])
	if err != nil || config.AuthInfos[config.CurrentContext] == nil {
		return pki.Pair{}
	}
	user := config.AuthInfos[config.CurrentContext]
	return pki.Pair{Cert: string(user.ClientCertificateData), Key: string(user.ClientKeyData)}
}

// argoCDTypeLabel has the value "cluster" on the Secrets from which Argo CD reads its clusters.
const argoCDTypeLabel = "argocd.argoproj.io/secret-type"

type argoCDFormat struct{}

// argoCDConfig is the value of the key config.
type argoCDConfig struct {
	TLS struct {
		ServerName string `json:"serverName,omitempty"`
		CAData     []byte `json:"caData"`
		CertData   []byte `json:"certData"`
		KeyData    []byte `json:"keyData"`
	} `json:"tlsClientConfig"`
}

func (argoCDFormat) encode(name string, server *clientcmdapi.Cluster, user pki.Pair) (map[string][]byte, error) {
	var config argoCDConfig
	config.TLS.ServerName, config.TLS.CAData = server.TLSServerName, server.CertificateAuthorityData
	config.TLS.CertData, config.TLS.KeyData = []byte(user.Cert), []byte(user.Key)
	encoded, err := json.Marshal(config)
	return map[string][]byte{"name": []byte(name), "server": []byte(server.Server), "config": encoded}, err
}

func (argoCDFormat) decode(data map[string][]byte) pki.Pair {
	var config argoCDConfig
	_ = json.Unmarshal(data["config"], &config) // the pair then stays empty
	return pki.Pair{Cert: string(config.TLS.CertData), Key: string(config.TLS.KeyData)}
}

// managedLabelsAnnotation lists the labels that Slipway has put on a Secret, so that it removes no other.
const managedLabelsAnnotation = "slipway.dev/managed-labels"

// setLabels gives a Secret these labels, in place of those that it was given before.
func setLabels(secret *corev1.Secret, labels map[string]string) {
	for key := range strings.SplitSeq(secret.Annotations[managedLabelsAnnotation], ",") {
		delete(secret.Labels, key)
	}
	delete(secret.Annotations, managedLabelsAnnotation)
	if len(labels) == 0 {
		return
	}
	for key, value := range labels {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, key, value)
	}
	keys := slices.Sorted(maps.Keys(labels))
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, managedLabelsAnnotation, strings.Join(keys, ","))
}
