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

// output is kubectl's -o flag.
type output struct{ flags *genericclioptions.PrintFlags }

// newOutput prints "kind/name verb" unless -o says otherwise.
func newOutput(cmd *cobra.Command, verb string) output {
	scheme := runtime.NewScheme()
	_ = v1alpha1.AddToScheme(scheme) // it cannot fail on a new scheme
	o := output{genericclioptions.NewPrintFlags(verb).WithTypeSetter(scheme)}
	o.flags.AddFlags(cmd)
	return o
}

func (o output) format() string {
	if *o.flags.OutputFormat == "" && *o.flags.TemplatePrinterFlags.TemplateArgument != "" {
		return "go-template"
	}
	return *o.flags.OutputFormat
}

// printer is asked for before anything is changed, so that a bad -o changes nothing.
func (o output) printer(out io.Writer) (func(runtime.Object) error, error) {
	_, err := o.flags.ToPrinter()
	return func(obj runtime.Object) error {
		printer, err := o.flags.ToPrinter() // again, as setVerb may have been called since
		if err != nil {
			return err
		}
		return printer.PrintObj(obj, out)
	}, err
}

// setVerb replaces the words after "kind/name", for a command that has turned out to do something else.
func (o output) setVerb(verb string) { o.flags.NamePrintFlags.Operation = verb }

// dataFormat is the -o flag of what is not a Kubernetes object. It is empty for people.
type dataFormat string

func formatFlag(cmd *cobra.Command) *dataFormat {
	f := new(dataFormat)
	cmd.Flags().VarP(f, "output", "o", "json or yaml")
	return f
}

func (f *dataFormat) Type() string { return "format" }

func (f *dataFormat) String() string { return string(*f) }

func (f *dataFormat) Set(text string) error {
	*f = dataFormat(text)
	if text != "json" && text != "yaml" {
		return errors.New("give json or yaml")
	}
	return nil
}

func (f *dataFormat) print(out io.Writer, data any) error {
	content, err := json.MarshalIndent(data, "", "  ")
	content = append(content, '\n')
	if *f == "yaml" {
		content, err = yaml.Marshal(data)
	}
	if err == nil {
		_, err = out.Write(content)
	}
	return err
}
