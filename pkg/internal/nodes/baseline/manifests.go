// Package baseline is the add-ons that Slipway applies to a cluster with nodes, and how it tells those that
// are still as it applied them.
package baseline

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/yamlfile"
	"slipway.dev/slipway/pkg/internal/state"
)

// Manifests holds, by file, the templates of k3s's source and the operator's own manifests.
type Manifests struct {
	K3s map[string]string `json:"k3s"`
	Own map[string]string `json:"own,omitempty"`
}

// Read reads the two folders, of which the second may be "", and checks that every add-on can be made.
func Read(k3sDir, ownDir string) (m Manifests, err error) {
	if m.K3s, err = readFolder(k3sDir); err == nil && ownDir != "" {
		m.Own, err = readFolder(ownDir)
	}
	if err == nil {
		all := v1alpha1.Addons{LocalPathStorage: true, MetricsServer: true, ServiceLB: true, DNS: v1alpha1.DNS{Image: "image"}}
		_, err = m.Objects(state.Network{ServiceCIDR: "10.43.0.0/16", DNSDomain: "cluster.local"}, all)
	}
	return m, err
}

func readFolder(dir string) (map[string]string, error) {
	files, folder := map[string]string{}, os.DirFS(dir)
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(path.Base(name), "."); {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))):
			return nil
		}
		raw, err := fs.ReadFile(folder, name)
		if err == nil {
			if files[name], err = yamlfile.Text(raw); err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the manifests in %s: %w", dir, err)
	}
	return files, nil
}

// Objects returns a cluster's add-ons, those that an agent needs first.
func (m Manifests) Objects(network state.Network, addons v1alpha1.Addons) (all []*unstructured.Unstructured, err error) {
	services, err := netip.ParsePrefix(network.ServiceCIDR)
	if err != nil {
		return nil, err
	}
	dns := services.Addr()
	for range 10 { // where k3s's agents look for it
		dns = dns.Next()
	}
	fill := strings.NewReplacer(
		"%{CLUSTER_DNS}%", dns.String(), "%{CLUSTER_DNS_LIST}%", "["+dns.String()+"]", "%{CLUSTER_DNS_IPFAMILYPOLICY}%", "SingleStack",
		"%{CLUSTER_DOMAIN}%", network.DNSDomain, "%{DEFAULT_LOCAL_STORAGE_PATH}%", "/var/lib/rancher/k3s/storage",
		"%{SYSTEM_DEFAULT_REGISTRY}%", "", "%{PREFERRED_ADDRESS_TYPES}%", "InternalIP,ExternalIP,Hostname")
	for _, addon := range []struct {
		prefix string
		on     bool
	}{
		{"rolebindings.yaml", true}, {"coredns.yaml", addons.DNS.Enabled == nil || *addons.DNS.Enabled}, {"ccm.yaml", addons.ServiceLB},
		{"local-storage.yaml", addons.LocalPathStorage}, {"metrics-server/", addons.MetricsServer},
	} {
		if !addon.on {
			continue
		}
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(m.K3s)), func(name string) bool { return !strings.HasPrefix(name, addon.prefix) })
		if len(names) == 0 {
			return nil, fmt.Errorf("k3s's manifests have no %s", addon.prefix)
		}
		for _, name := range names {
			if all, err = decode(all, name, fill.Replace(m.K3s[name])); err != nil {
				return nil, err
			}
		}
	}
	if i := slices.IndexFunc(all, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Deployment" && o.GetName() == "coredns"
	}); i >= 0 {
		if err := configureDNS(all[i], addons.DNS); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Own)) {
		if all, err = decode(all, name, m.Own[name]); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// decode adds a file's objects. One takes the place of an earlier one of its name.
func decode(all []*unstructured.Unstructured, file, text string) ([]*unstructured.Unstructured, error) {
	add := func(obj runtime.Object) error {
		o := obj.(*unstructured.Unstructured)
		if o.GetAPIVersion() == "" || o.GetKind() == "" || o.GetName() == "" {
			return errors.New("an object has no apiVersion, kind or metadata.name")
		}
		// These would be demand in every cluster, or be run again each time that they have been cleared away.
		if group := o.GroupVersionKind().Group; !strings.Contains(group, ".") && slices.Contains([]string{"Pod", "Job", "CronJob", "ReplicaSet", "ReplicationController"}, o.GetKind()) {
			return fmt.Errorf("the %s would keep nodes alive: run pods with a Deployment, a StatefulSet or a DaemonSet", RefOf(o))
		}
		all = append(slices.DeleteFunc(all, func(other *unstructured.Unstructured) bool { return RefOf(other) == RefOf(o) }), o)
		return nil
	}
	for documents := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096); ; {
		var raw runtime.RawExtension
		err := documents.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if o := (&unstructured.Unstructured{}); err == nil && len(raw.Raw) > 0 {
			if err = yaml.Unmarshal(raw.Raw, &o.Object); err == nil && o.IsList() {
				err = o.EachListItem(add)
			} else if err == nil {
				err = add(o)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("manifest %s: %w", file, err)
		}
	}
}

func configureDNS(deployment *unstructured.Unstructured, dns v1alpha1.DNS) error {
	containers, _, _ := unstructured.NestedFieldNoCopy(deployment.Object, "spec", "template", "spec", "containers")
	list, _ := containers.([]any)
	var first map[string]any
	if len(list) > 0 {
		first, _ = list[0].(map[string]any)
	}
	if first == nil {
		return errors.New("k3s's manifest of CoreDNS has no container")
	} else if dns.Image != "" {
		first["image"] = dns.Image
	}
	return unstructured.SetNestedField(deployment.Object, int64(max(1, dns.Replicas)), "spec", "replicas")
}

// Ref names an object.
type Ref struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// RefOf returns an object's.
func RefOf(o *unstructured.Unstructured) Ref {
	return Ref{o.GetAPIVersion(), o.GetKind(), o.GetNamespace(), o.GetName()}
}

func (r Ref) String() string { return r.Kind + " " + r.Name }
