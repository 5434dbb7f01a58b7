package plugin

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/apis/v1alpha1"
)

// placementFlags are sent only when they are given, so that the operator's defaults apply.
func placementFlags(cmd *cobra.Command, spec *v1alpha1.ClusterSpec) {
	cmd.Flags().Func("datastore", "the `kind` of datastore: SQLite or Postgres (else the operator's default)", func(text string) error {
		if spec.Datastore = v1alpha1.Datastore(text); spec.Datastore != v1alpha1.DatastoreSQLite && spec.Datastore != v1alpha1.DatastorePostgres {
			return errors.New("give SQLite or Postgres")
		}
		return nil
	})
	cmd.Flags().Func("host-selector", "`labels` that its host must carry, as key=value[,key=value]; it may be repeated", func(text string) error {
		if spec.HostSelector == nil {
			spec.HostSelector = map[string]v1alpha1.LabelValue{}
		}
		return addLabels(spec.HostSelector, text)
	})
}

// addLabels refuses an empty text, as from an unset variable, which would mean any host.
func addLabels(selector map[string]v1alpha1.LabelValue, text string) error {
	for pair := range strings.SplitSeq(text, ",") {
		key, value, found := strings.Cut(pair, "=")
		switch earlier, repeated := selector[key]; {
		case !found:
			return fmt.Errorf("%q is not key=value, such as zone=a", pair)
		case len(validation.IsQualifiedName(key)) > 0:
			return fmt.Errorf("%q is not a label's key, such as zone or example.com/zone", key)
		case len(validation.IsValidLabelValue(value)) > 0:
			return fmt.Errorf("%q is not a label's value: give at most 63 letters and digits, with any of -_. between them", value)
		case repeated && string(earlier) != value:
			return fmt.Errorf("%s cannot be both %q and %q", key, earlier, value)
		}
		selector[key] = v1alpha1.LabelValue(value)
	}
	return nil
}
