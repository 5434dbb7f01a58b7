package v1alpha1_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "rewrite the field tables in docs/reference from config/crds")

var (
	// statedDefault finds a default that is only in a field's comment, and not in its schema.
	statedDefault  = regexp.MustCompile(` Defaults to (\w+)\.$`)
	escapeMarkdown = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`)
	// collapsedFields have no rows for their subfields, which are standard or are described under spec.
	collapsedFields = []string{"conditions", "inherited"}
)

// schema is the part of an OpenAPI schema that the field tables show.
type schema struct {
	Type, Description       string
	Default                 json.RawMessage
	Enum, Required          []string
	Minimum, Maximum        int64
	MaxItems, MaxProperties int64
	Items                   *schema
	Properties              map[string]schema
}

// TestFieldTablesAreCurrent checks that each kind's reference page has the tables that its CRD produces.
func TestFieldTablesAreCurrent(t *testing.T) {
	for _, path := range glob(t, filepath.Join(root, "config/crds/*.yaml")) {
		var crd struct {
			Spec struct {
				Names    struct{ Singular string }
				Versions []struct {
					Schema struct{ OpenAPIV3Schema schema }
				}
			}
		}
		require.NoError(t, yaml.Unmarshal([]byte(readFile(t, path)), &crd))

		page := filepath.Join(root, "docs/reference", crd.Spec.Names.Singular+".md")
		current := readFile(t, page)
		want := withFieldTables(t, current, crd.Spec.Versions[0].Schema.OpenAPIV3Schema)
		if *update {
			require.NoError(t, os.WriteFile(page, []byte(want), 0o600))
			continue
		}
		require.Equal(t, want, current, "%s is out of date: run make generate", page)
	}
}

// withFieldTables returns the page with new tables between its markers for spec and status.
func withFieldTables(t *testing.T, page string, kind schema) string {
	t.Helper()
	for _, section := range []string{"spec", "status"} {
		fields, ok := kind.Properties[section]
		if !ok {
			continue
		}
		begin, end := "<!-- BEGIN GENERATED "+section+" -->\n", "<!-- END GENERATED "+section+" -->\n"
		before, rest, _ := strings.Cut(page, begin)
		_, after, found := strings.Cut(rest, end)
		require.True(t, found, "the page for %q lacks the markers %q and %q", kind.Description, begin, end)

		header := "| Field | Type | Default | Description |\n|---|---|---|---|\n"
		if section == "status" {
			header = "| Field | Description |\n|---|---|\n"
		}
		page = before + begin + "\n" + header + fieldRows(fields, "", section == "spec") + "\n" + end + after
	}
	return page
}

// fieldRows returns a table row for each field under parent, depth first.
func fieldRows(parent schema, prefix string, isSpec bool) string {
	var rows strings.Builder
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		description, defaultValue := describe(name, field)
		if slices.Contains(parent.Required, name) {
			defaultValue = "required"
		}
		cells := []string{"`" + prefix + name + "`"}
		if isSpec {
			cells = append(cells, typeAndBounds(field), defaultValue)
		}
		rows.WriteString("| " + strings.Join(append(cells, description), " | ") + " |\n")

		switch {
		case slices.Contains(collapsedFields, name):
		case field.Items != nil:
			rows.WriteString(fieldRows(*field.Items, prefix+name+"[].", isSpec))
		default:
			rows.WriteString(fieldRows(field, prefix+name+".", isSpec))
		}
	}
	return rows.String()
}

// describe returns a field's comment without the field's name at its start, and the field's default.
func describe(name string, field schema) (description, defaultValue string) {
	text := strings.Join(strings.Fields(field.Description), " ")
	text = regexp.MustCompile("^"+name+" (is |are )?").ReplaceAllString(text, "")
	if match := statedDefault.FindStringSubmatch(text); match != nil {
		text = strings.TrimSuffix(text, match[0])
		defaultValue = "`" + match[1] + "`"
	}
	if field.Default != nil && field.Type != "object" {
		defaultValue = "`" + strings.Trim(string(field.Default), `"`) + "`"
	}
	return escapeMarkdown.Replace(strings.ToUpper(text[:1]) + text[1:]), defaultValue
}

func typeAndBounds(field schema) string {
	switch {
	case field.Enum != nil:
		return "`" + strings.Join(field.Enum, "`, `") + "`"
	case field.MaxItems > 0:
		return fmt.Sprintf("list, up to %d", field.MaxItems)
	case field.MaxProperties > 0:
		return fmt.Sprintf("map, up to %d", field.MaxProperties)
	case field.Maximum >= math.MaxInt32:
		return fmt.Sprintf("integer, from %d", field.Minimum)
	case field.Maximum > 0:
		return fmt.Sprintf("integer, %d to %d", field.Minimum, field.Maximum)
	default:
		return field.Type
	}
}
