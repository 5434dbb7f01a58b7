package plugin

import (
	"cmp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestTemplateFlags(t *testing.T) {
	var format string
	parse := func(args ...string) (*v1alpha1.TemplateReference, error) {
		o := newCreateOptions(&cobra.Command{}, nil)
		err := cmp.Or(o.cmd.ParseFlags(args), o.cmd.PreRunE(o.cmd, []string{"dev"}))
		format = o.out.format()
		return o.cluster.Spec.Template, err
	}
	request, err := parse("--param", `a=x,y="z"`, "--template", "team", "--param=b=")
	require.NoError(t, err)
	assert.Equal(t, &v1alpha1.TemplateReference{
		Name: "team", Parameters: map[string]v1alpha1.ParameterValue{"a": `x,y="z"`, "b": ""},
	}, request)
	assert.Empty(t, format)

	for args, namesATemplate := range map[string]bool{
		"--template=team -o=jsonpath={.status.id}": true,
		"--template=team -o=json":                  true,
		"--template={{.status.id}}":                false,
		"--template=text -o=go-template":           false,
	} {
		request, err := parse(strings.Split(args, " ")...)
		require.NoError(t, err, args)
		assert.Equal(t, namesATemplate, request != nil, args)
		assert.NotEmpty(t, format, args)
	}

	for args, want := range map[string]string{
		"--template=":                          "has to name a template",
		"--param=a=1":                          "needs --template",
		"--template=t --param=a":               "give name=value",
		"--template=t --param=a=1 --param=a=2": "given twice",
		"--template=t --param=a=\xff":          "not UTF-8",
	} {
		_, err := parse(strings.Split(args, " ")...)
		assert.ErrorContains(t, err, want)
	}
}

func TestATemplatesTextStaysInItsCell(t *testing.T) {
	var out strings.Builder
	require.NoError(t, printTemplates(&out, v1alpha1.CatalogStatus{}, []v1alpha1.CatalogTemplate{
		{Name: "own", Description: "a\nforged\toperator\x1b[2J"},
	}))
	assert.Equal(t, `
TEMPLATE   FROM        DESCRIPTION
own        workspace   a forged operator\u001b[2J
`, out.String())
}
