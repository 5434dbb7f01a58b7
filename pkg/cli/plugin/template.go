package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

const templateUsage = "give the cluster the settings and content of this `template`, from kubectl slipway catalog"

// addTemplateFlags adds --template and --param, which set spec.Template before the command's other checks run.
//
// A command with -o has kubectl's --template already. That keeps its meaning wherever it cannot be a ClusterTemplate's
// name: if it has a brace, or if -o needs it.
func (r *runner) addTemplateFlags(spec *v1alpha1.ClusterSpec) {
	f, name := r.cmd.Flags(), new(string)
	if r.out == nil {
		f.StringVar(name, "template", "", templateUsage)
	} else {
		name = r.out.TemplatePrinterFlags.TemplateArgument
		flag := f.Lookup("template")
		flag.Usage, flag.Annotations = templateUsage+"; with -o go-template, the template for the output", nil
	}
	_ = r.cmd.RegisterFlagCompletionFunc("template", r.completeTemplates) // the flag exists, and has none yet
	parameters := map[string]v1alpha1.ParameterValue{}
	// Unlike pflag's map, this flag does not split a value at its commas.
	f.Func("param", "set a parameter of the template, as `name=value`; can be repeated",
		func(text string) error { return addParameter(parameters, text) })

	otherChecks := r.cmd.PreRunE
	r.cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		isForOutput := r.out != nil && (strings.Contains(*name, "{") ||
			slices.Contains(r.out.TemplatePrinterFlags.AllowedFormats(), *r.out.OutputFormat))
		switch isGiven := f.Changed("template") && !isForOutput; {
		case isGiven && *name == "":
			return errors.New("--template has to name a template")
		case isGiven:
			spec.Template = &v1alpha1.TemplateReference{Name: *name, Parameters: parameters}
			*name = ""
		case len(parameters) > 0:
			return errors.New("--param needs --template")
		}
		return otherChecks(cmd, args)
	}
}

// completeTemplates offers the templates that the workspace can use, as far as kcp answers in time.
func (r *runner) completeTemplates(cmd *cobra.Command, _ []string, prefix string) (names []string, _ directive) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	w, err := newWorkspace(r.flags)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if catalog, err := w.Catalogs.Get(ctx, v1alpha1.CatalogName); err == nil {
		own, _ := w.Catalogs.OwnTemplates(ctx, catalog.Status)
		for _, template := range slices.Concat(catalog.Status.Templates, own) {
			if strings.HasPrefix(template.Name, prefix) {
				names = append(names, template.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func addParameter(parameters map[string]v1alpha1.ParameterValue, text string) error {
	name, value, found := strings.Cut(text, "=")
	_, repeated := parameters[name]
	switch {
	case !found || name == "":
		return errors.New("give name=value, such as replicas=2")
	case repeated:
		return fmt.Errorf("%s is given twice", name)
	case !utf8.ValidString(text):
		return errors.New("it is not UTF-8")
	}
	parameters[name] = v1alpha1.ParameterValue(value)
	return nil
}

// printTemplates prints the operator's templates and the workspace's own, and then their parameters.
func printTemplates(out io.Writer, catalog v1alpha1.CatalogStatus, own []v1alpha1.CatalogTemplate) error {
	table := command.NewTable(out)
	if len(catalog.Templates)+len(own) > 0 {
		fmt.Fprintln(table, "\nTEMPLATE\tFROM\tDESCRIPTION")
	}
	var parameterRows strings.Builder
	for i, template := range slices.Concat(catalog.Templates, own) {
		from := "operator"
		if i >= len(catalog.Templates) {
			from = "workspace"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", template.Name, from, cell(template.Description))
		for _, p := range template.Parameters {
			byDefault := "<required>"
			if p.Default != nil {
				byDefault = fmt.Sprintf("%.40q", *p.Default)
			}
			values := cmp.Or(strings.Join(p.Enum, ", "), p.Pattern, string(cmp.Or(p.Type, v1alpha1.ParameterString)))
			fmt.Fprintf(&parameterRows, "%s\t%s\t%s\t%s\t%s\n",
				template.Name, p.Name, cell(values), byDefault, cell(p.Description))
		}
	}
	if parameterRows.Len() > 0 {
		fmt.Fprint(table, "\nTEMPLATE\tPARAMETER\tVALUES\tDEFAULT\tDESCRIPTION\n", parameterRows.String())
	}
	if catalog.TemplateRequired {
		fmt.Fprintln(table, "\nA Policy requires a template for each new cluster.")
	}
	return table.Flush()
}

// cell keeps another user's text in one cell of a table.
func cell(text string) string { return escapeLine(strings.Join(strings.Fields(text), " ")) }
