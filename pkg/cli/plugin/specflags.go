package plugin

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/apis/v1alpha1"
)

// addSpecFlags adds the flags that set a new Cluster's spec. Except for --mount, a flag that is not given leaves its
// field unset, so that the API's default, the operator's default, or a clone's inherited value applies.
func addSpecFlags(f *pflag.FlagSet, spec *v1alpha1.ClusterSpec) {
	f.StringVar(&spec.Version, "version", "", "pin the cluster to a k3s version from kubectl slipway catalog")
	f.StringVar(&spec.Channel, "channel", "", "the release channel that picks the k3s version (default stable)")
	f.StringVar((*string)(&spec.UpdatePolicy), "update-policy", "",
		"Automatic follows the channel; External stays on the first version that it picks (default Automatic)")

	f.StringVar((*string)(&spec.Power), "power", "",
		"Auto sleeps when idle, On never sleeps, and Off runs nothing (default Auto)")
	f.Func("idle-timeout", "sleep after this `duration` without use (default 5m)", func(text string) error {
		timeout, err := time.ParseDuration(text)
		spec.IdleTimeout = &metav1.Duration{Duration: timeout}
		return err
	})

	f.StringVar(&spec.Networking.PodCIDR, "pod-cidr", "", "the address range for pods (default 10.42.0.0/16)")
	f.StringVar(&spec.Networking.ServiceCIDR, "service-cidr", "",
		"the address range for Services (default 10.43.0.0/16)")
	f.StringVar(&spec.Networking.DNSDomain, "dns-domain", "", "the DNS suffix for Services (default cluster.local)")
	f.StringVar((*string)(&spec.Networking.CNI), "cni", "",
		"the pod network: Flannel, or None to install your own (default Flannel)")

	spec.Mount = f.Bool("mount", true, "also serve the cluster as a child workspace, for kubectl ws")
	f.BoolFunc("inherit-access", "let a clone inherit the access settings that no flag sets (default true)",
		setOptionalBool(&spec.InheritAccess))

	f.BoolFunc("secrets", "let the cluster use the workspace's Vault (default true)",
		setOptionalBool(&spec.Secrets.Enabled))
	f.StringVar((*string)(&spec.Secrets.Access), "secrets-access", "",
		"ReadOnly, or ReadWrite to let PushSecrets write to the Vault (default ReadOnly; a clone inherits it)")
	// Unlike pflag's string slice, this flag keeps an empty path, as from an unset shell variable, so that kcp rejects
	// it. An empty list would grant all paths.
	f.Func("secrets-paths",
		"limit the cluster to these comma-separated `paths` in the Vault (default all; a clone inherits them)",
		func(text string) error {
			spec.Secrets.Paths = append(spec.Secrets.Paths, strings.Split(text, ",")...)
			return nil
		})

	addPlacementFlags(f, spec)
}

func addPlacementFlags(f *pflag.FlagSet, spec *v1alpha1.ClusterSpec) {
	f.Func("datastore", "the `kind` of datastore: SQLite or Postgres (default: the operator's choice)",
		func(text string) error {
			spec.Datastore = v1alpha1.Datastore(text)
			if spec.Datastore != v1alpha1.DatastoreSQLite && spec.Datastore != v1alpha1.DatastorePostgres {
				return errors.New("give SQLite or Postgres")
			}
			return nil
		})

	spec.HostSelector = map[string]v1alpha1.LabelValue{}
	f.Func("host-selector", "run only on a host with these `labels`, as key=value[,key=value]; can be repeated",
		func(text string) error { return addLabels(spec.HostSelector, text) })
}

// addFromSnapshotFlag adds --from-snapshot. The flag rejects an empty name, as from an unset shell variable, which
// would create an empty cluster.
func addFromSnapshotFlag(f *pflag.FlagSet, spec *v1alpha1.ClusterSpec) {
	f.Func("from-snapshot", "start with the objects of this `Snapshot`", func(name string) error {
		spec.From.Snapshot = name
		if name == "" {
			return errors.New("it has to name a Snapshot")
		}
		return nil
	})
}

// addLabels parses key=value pairs into selector. It rejects empty text, as from an unset shell variable, which would
// select any host.
func addLabels(selector map[string]v1alpha1.LabelValue, text string) error {
	for pair := range strings.SplitSeq(text, ",") {
		key, value, found := strings.Cut(pair, "=")
		earlier, repeated := selector[key]
		switch {
		case !found:
			return fmt.Errorf("%q is not key=value, such as zone=a", pair)
		case len(validation.IsQualifiedName(key)) > 0:
			return fmt.Errorf("%q is not a label's key, such as zone or example.com/zone", key)
		case len(validation.IsValidLabelValue(value)) > 0:
			return fmt.Errorf("%q is not a label's value: "+
				"give at most 63 letters and digits, with any of -_. between them", value)
		case repeated && string(earlier) != value:
			return fmt.Errorf("%s cannot be both %q and %q", key, earlier, value)
		}
		selector[key] = v1alpha1.LabelValue(value)
	}
	return nil
}

// setOptionalBool returns the setter of a flag whose field stays nil unless the flag is given.
func setOptionalBool(field **bool) func(string) error {
	return func(text string) error {
		value, err := strconv.ParseBool(text)
		*field = &value
		return err
	}
}
