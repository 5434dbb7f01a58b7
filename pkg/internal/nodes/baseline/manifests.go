// Package baseline renders the add-ons that Slipway applies to a cluster with nodes, and tells whether a tenant has
// edited one of their objects since.
package baseline

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/yamlfile"
	"slipway.dev/slipway/pkg/internal/state"
)

// Manifests holds the text of manifests, by the names of their files.
type Manifests struct {
	// K3s are the templates from k3s's source.
	K3s map[string]string `json:"k3s"`
	// Own are the operator's manifests, which every cluster with nodes gets.
	Own map[string]string `json:"own,omitempty"`
}

// Read reads k3s's and the operator's manifests, and checks that every add-on can be rendered. ownDir may be "".
func Read(k3sDir, ownDir string) (m Manifests, err error) {
	if m.K3s, err = readDir(k3sDir); err != nil {
		return m, err
	}
	if ownDir != "" {
		if m.Own, err = readDir(ownDir); err != nil {
			return m, err
		}
	}
	_, err = m.Objects(state.Network{ServiceCIDR: "10.43.0.0/16", DNSDomain: "cluster.local"},
		v1alpha1.Addons{LocalPathStorage: true, MetricsServer: true, ServiceLB: true})
	return m, err
}

// readDir reads the YAML and JSON files under dir, except hidden ones.
func readDir(dir string) (map[string]string, error) {
	files := map[string]string{}
	root := os.DirFS(dir)
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := name != "." && strings.HasPrefix(path.Base(name), ".")
		isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name)))
		switch {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir() || !isManifest:
			return nil
		}
		raw, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		if files[name], err = yamlfile.Text(raw); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the manifests in %s: %w", dir, err)
	}
	return files, nil
}

// Objects renders a cluster's add-ons. The objects that an agent needs to start come first.
func (m Manifests) Objects(network state.Network, addons v1alpha1.Addons) ([]*unstructured.Unstructured, error) {
	variables, err := templateVariables(network)
	if err != nil {
		return nil, err
	}
	var objects objectList
	for _, addon := range []struct {
		filePrefix string
		enabled    bool
	}{
		{"rolebindings.yaml", true},
		{"coredns.yaml", ptr.Deref(addons.DNS.Enabled, true)},
		{"ccm.yaml", addons.ServiceLB},
		{"local-storage.yaml", addons.LocalPathStorage},
		{"metrics-server/", addons.MetricsServer},
	} {
		if !addon.enabled {
			continue
		}
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(m.K3s)), func(name string) bool {
			return !strings.HasPrefix(name, addon.filePrefix)
		})
		if len(names) == 0 {
			return nil, fmt.Errorf("k3s's manifests have no %s", addon.filePrefix)
		}
		for _, name := range names {
			if err := objects.addFile(name, variables.Replace(m.K3s[name])); err != nil {
				return nil, err
			}
		}
	}

	for _, o := range objects {
		if o.GetKind() == "Deployment" && o.GetName() == "coredns" {
			if err := configureDNS(o, addons.DNS); err != nil {
				return nil, err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Own)) {
		if err := objects.addFile(name, m.Own[name]); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// templateVariables fills in k3s's templates, as k3s itself would.
func templateVariables(network state.Network) (*strings.Replacer, error) {
	services, err := netip.ParsePrefix(network.ServiceCIDR)
	dns := services.Addr()
	for range 10 { // k3s's agents expect the cluster's DNS at the tenth address
		dns = dns.Next()
	}
	return strings.NewReplacer(
		"%{CLUSTER_DNS}%", dns.String(),
		"%{CLUSTER_DNS_LIST}%", "["+dns.String()+"]",
		"%{CLUSTER_DNS_IPFAMILYPOLICY}%", "SingleStack",
		"%{CLUSTER_DOMAIN}%", network.DNSDomain,
		"%{DEFAULT_LOCAL_STORAGE_PATH}%", "/var/lib/rancher/k3s/storage",
		"%{SYSTEM_DEFAULT_REGISTRY}%", "",
		"%{PREFERRED_ADDRESS_TYPES}%", "InternalIP,ExternalIP,Hostname",
	), err
}

func configureDNS(deployment *unstructured.Unstructured, dns v1alpha1.DNS) error {
	field, _, _ := unstructured.NestedFieldNoCopy(deployment.Object, "spec", "template", "spec", "containers")
	var container map[string]any
	if containers, _ := field.([]any); len(containers) > 0 {
		container, _ = containers[0].(map[string]any)
	}
	if container == nil {
		return errors.New("k3s's manifest of CoreDNS has no container")
	}
	if dns.Image != "" {
		container["image"] = dns.Image
	}
	return unstructured.SetNestedField(deployment.Object, int64(max(1, dns.Replicas)), "spec", "replicas")
}
