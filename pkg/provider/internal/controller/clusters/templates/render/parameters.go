package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
)

// notInYAML matches the characters that JSON leaves unescaped, and that YAML refuses or turns into a space. The
// apiserver reads a server-side apply as YAML.
var notInYAML = regexp.MustCompile(`[\x7f-\x9f\x{fffe}\x{ffff}]`)

// parameters holds each parameter's value: a string, an int64 or a bool.
type parameters map[string]any

// resolveParameters checks the values that a Cluster gives, and adds the defaults.
func resolveParameters(
	declared []v1alpha1.TemplateParameter, given map[string]v1alpha1.ParameterValue,
) (parameters, error) {
	var names []string
	for _, parameter := range declared {
		names = append(names, parameter.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return nil, invalidParameter("there is no parameter %q: it has %s",
				name, cmp.Or(strings.Join(names, ", "), "none"))
		}
	}

	values := parameters{}
	for _, parameter := range declared {
		pattern, err := regexp.Compile("^(?:" + cmp.Or(parameter.Pattern, "(?s).*") + ")$")
		if err != nil {
			return nil, invalidTemplate("the pattern of the parameter %s is not valid: %v", parameter.Name, err)
		}
		text, isGiven := given[parameter.Name]
		switch {
		case isGiven:
			if values[parameter.Name], err = parse(parameter, pattern, string(text)); err != nil {
				return nil, invalidParameter("the parameter %s is %.60q, but %v", parameter.Name, text, err)
			}
		case parameter.Default != nil:
			if values[parameter.Name], err = parse(parameter, pattern, *parameter.Default); err != nil {
				return nil, invalidTemplate("the default of the parameter %s %v", parameter.Name, err)
			}
		default:
			return nil, invalidParameter("the parameter %s is required", parameter.Name)
		}
	}
	return values, nil
}

// parse returns a parameter's typed value. Its error starts with "must".
func parse(parameter v1alpha1.TemplateParameter, pattern *regexp.Regexp, text string) (any, error) {
	if character := notInYAML.FindString(text); character != "" {
		return nil, fmt.Errorf("must not hold the character %+q", character)
	}
	if len(parameter.Enum) > 0 && !slices.Contains(parameter.Enum, text) {
		return nil, fmt.Errorf("must be one of %s", strings.Join(parameter.Enum, ", "))
	}
	if !pattern.MatchString(text) {
		return nil, fmt.Errorf("must match %s", parameter.Pattern)
	}
	switch parameter.Type {
	case v1alpha1.ParameterInteger:
		// Helm reads a value as a float64, which holds 53 bits.
		number, err := strconv.ParseInt(text, 10, 54)
		if err != nil {
			return nil, errors.New("must be a whole number of at most 15 digits")
		}
		return number, nil
	case v1alpha1.ParameterBoolean:
		if text != "true" && text != "false" {
			return nil, errors.New("must be true or false")
		}
		return text == "true", nil
	}
	return text, nil
}
