package k3s

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
)

// slotRoot is where k3s sees the slot's folder.
const slotRoot = sandbox.DataDir + "/"

// Paths in a slot's folder.
const (
	dataDir            = "k3s"
	tlsDir             = dataDir + "/server/tls/"
	coreDNSSkipFile    = dataDir + "/server/manifests/coredns.yaml.skip"
	nodePasswordFile   = dataDir + "/agent/etc/rancher/node/password"
	schedulerFile      = "scheduler.yaml"
	tokenFile          = "token"
	encryptionFile     = "encryption.json"
	authenticationFile = "authentication.json"
	auditPolicyFile    = "audit-policy.json"
	egressFile         = "egress.json"
	egressSocket       = "egress.sock"
	collectorSocket    = "collector.sock"
	kineCAFile         = "kine-ca.crt"
	kineCertFile       = "kine-client.crt"
	kineKeyFile        = "kine-client.key"
)

// slotFiles returns the files that a slot starts with: its config files and its credentials.
func slotFiles(settings state.Settings, keys *state.Keys, kine pki.Link) (map[string]string, error) {
	files, configErr := configFiles(settings)
	credentials, credentialsErr := credentialFiles(keys, kine)
	if err := errors.Join(configErr, credentialsErr); err != nil {
		return nil, err
	}
	maps.Copy(files, credentials)
	return files, nil
}

// credentialFiles returns the files that hold keys. k3s issues all its other certificates anew at each start.
func credentialFiles(keys *state.Keys, kine pki.Link) (map[string]string, error) {
	// The datastore remembers each host name's password, and k3s would refuse a new random one.
	password := sha256.Sum256([]byte("node password " + keys.Token))
	// This kubeconfig leads k3s's own controllers to the shim. k3s would overwrite it if it had to issue the
	// supervisor's certificate, so that is provided too.
	shimKubeconfig, kubeconfigErr := kube.Kubeconfig("shim",
		&clientcmdapi.Cluster{Server: loopbackURL(shimPort), CertificateAuthority: slotRoot + kineCAFile},
		&clientcmdapi.AuthInfo{ClientCertificate: slotRoot + kineCertFile, ClientKey: slotRoot + kineKeyFile})
	supervisor, issueErr := keys.ClientCA.Issue(pki.Leaf{Name: supervisorUser, Groups: []string{mastersGroup}})

	// The apiserver would generate two RSA keys for its calls to itself, unless it finds these files.
	const loopbackName = "apiserver-loopback-client"
	loopback, loopbackErr := selfSigned(loopbackName)

	files := map[string]string{
		tokenFile:              keys.Token,
		nodePasswordFile:       hex.EncodeToString(password[:16]),
		encryptionFile:         fmt.Sprintf(encryptionConfig, base64.StdEncoding.EncodeToString(keys.SecretsKey)),
		kineCAFile:             kine.CA,
		kineCertFile:           kine.Client.Cert,
		kineKeyFile:            kine.Client.Key,
		tlsDir + "service.key": keys.ServiceAccountKey,

		dataDir + "/server/cred/supervisor.kubeconfig": string(shimKubeconfig),
	}
	for name, pair := range map[string]pki.Pair{
		"server-ca":         keys.ServerCA,
		"client-ca":         keys.ClientCA,
		"request-header-ca": keys.RequestHeaderCA,
		"client-supervisor": supervisor,

		"temporary-certs/" + loopbackName + "__": loopback,
	} {
		files[tlsDir+name+".crt"] = pair.Cert
		files[tlsDir+name+".key"] = pair.Key
	}
	return files, errors.Join(kubeconfigErr, issueErr, loopbackErr)
}

// selfSigned returns a server's certificate, followed by that of an authority that signs nothing else.
func selfSigned(host string) (pki.Pair, error) {
	ca, err := pki.NewCA(host + "-ca")
	if err != nil {
		return pki.Pair{}, err
	}
	pair, err := ca.Issue(pki.Leaf{Name: host, Hosts: []string{host}})
	pair.Cert += ca.Cert
	return pair, err
}
