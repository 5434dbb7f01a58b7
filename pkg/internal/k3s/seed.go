package k3s

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"slipway.dev/slipway/pkg/internal/network/pki"
)

// Names in a slot's own folder.
const (
	dataDir            = "k3s"
	tlsDir             = dataDir + "/server/tls/"
	manifestsDir       = dataDir + "/server/manifests"
	skipFile           = manifestsDir + "/coredns.yaml.skip"
	schedulerFile      = "scheduler.yaml"
	tokenFile          = "token"
	encryptionFile     = "encryption.json"
	authenticationFile = "authentication.json"
	auditPolicyFile    = "audit-policy.json"
	egressFile         = "egress.json"
	egressSocket       = "egress.sock"
	kineCAFile         = "kine-ca.crt"
	kineCertFile       = "kine-client.crt"
	kineKeyFile        = "kine-client.key"
	passwordFile       = dataDir + "/agent/etc/rancher/node/password"
)

// seed gives a slot a new folder with the cluster's keys. k3s makes all its other certificates anew.
func seed(config Config, kine pki.Link) error {
	keys := config.Keys
	// The datastore remembers each host name's password, and would refuse a new random one.
	password := sha256.Sum256([]byte("node password " + keys.Token))
	files := map[string]string{
		tokenFile:                        keys.Token,
		passwordFile:                     hex.EncodeToString(password[:16]),
		skipFile:                         "",
		schedulerFile:                    schedulerConfig(config.Cluster.Controllers),
		kineCAFile:                       kine.CA,
		kineCertFile:                     kine.Client.Cert,
		kineKeyFile:                      kine.Client.Key,
		tlsDir + "server-ca.crt":         keys.ServerCA.Cert,
		tlsDir + "server-ca.key":         keys.ServerCA.Key,
		tlsDir + "client-ca.crt":         keys.ClientCA.Cert,
		tlsDir + "client-ca.key":         keys.ClientCA.Key,
		tlsDir + "request-header-ca.crt": keys.RequestHeaderCA.Cert,
		tlsDir + "request-header-ca.key": keys.RequestHeaderCA.Key,
		tlsDir + "service.key":           keys.ServiceAccountKey,
	}
	shim, err := shimFiles(keys)
	if err != nil {
		return err
	}
	maps.Copy(files, shim)
	for name, content := range map[string]any{
		encryptionFile:     encryptionConfig(keys.SecretsKey),
		authenticationFile: authenticationConfig(config.Cluster.APIServer.OIDC),
		egressFile:         egressConfig(),
		auditPolicyFile:    auditPolicy(config.Cluster.APIServer.Audit.Level),
	} {
		encoded, err := json.Marshal(content)
		if err != nil {
			return err
		}
		files[name] = string(encoded)
	}

	if err := os.RemoveAll(config.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(config.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, content := range files {
		if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
			return err
		}
		if err := root.WriteFile(name, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// encryptionConfig has no identity provider, so the apiserver never takes a Secret in the clear.
func encryptionConfig(key []byte) apiserverv1.EncryptionConfiguration {
	return apiserverv1.EncryptionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{
			Resources: []string{"secrets"},
			Providers: []apiserverv1.ProviderConfiguration{{Secretbox: &apiserverv1.SecretboxConfiguration{
				Keys: []apiserverv1.Key{{Name: secretsKeyName, Secret: base64.StdEncoding.EncodeToString(key)}},
			}}},
		}},
	}
}
