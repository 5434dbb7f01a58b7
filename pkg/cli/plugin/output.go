package plugin

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
)

// output is kubectl's -o flag, for Kubernetes objects.
type output struct{ *genericclioptions.PrintFlags }

func newOutput(cmd *cobra.Command, verb string) *output {
	scheme := runtime.NewScheme()
	_ = v1alpha1.AddToScheme(scheme) // it cannot fail on a new scheme
	o := &output{genericclioptions.NewPrintFlags(verb).WithTypeSetter(scheme)}
	o.AddFlags(cmd)
	return o
}

// format returns the output format, or "" if the user has chosen none.
func (o output) format() string {
	if *o.OutputFormat == "" && *o.TemplatePrinterFlags.TemplateArgument != "" {
		return "go-template"
	}
	return *o.OutputFormat
}

func (o output) validate() error {
	_, err := o.ToPrinter()
	return err
}

// setVerb sets the words that follow "kind/name" in the default output, such as "created".
func (o output) setVerb(verb string) { o.NamePrintFlags.Operation = verb }

func (o output) print(out io.Writer, obj runtime.Object) error {
	printer, err := o.ToPrinter()
	if err != nil {
		return err
	}
	return printer.PrintObj(obj, out)
}

// dataFormat is the -o flag for data that is not a Kubernetes object. Empty means text for people.
type dataFormat string

func newDataFormat(cmd *cobra.Command) *dataFormat {
	f := new(dataFormat)
	cmd.Flags().FuncP("output", "o", "print in this `format`: json or yaml", func(text string) error {
		*f = dataFormat(text)
		if text != "json" && text != "yaml" {
			return errors.New("give json or yaml")
		}
		return nil
	})
	return f
}

func (f *dataFormat) print(out io.Writer, data any) error {
	if *f == "yaml" {
		return writeYAML(out, data)
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(data)
}

func writeYAML(out io.Writer, data any) error {
	content, err := yaml.Marshal(data)
	if err == nil {
		_, err = out.Write(content)
	}
	return err
}
