package vault

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/openbao/openbao/api/v2"
)

// policy is an ACL policy. It is sent as JSON and not as HCL, so that no name can break out of its string.
type policy struct {
	Path map[string]rule `json:"path"`
}

type rule struct {
	Capabilities []string `json:"capabilities"`
}

// capabilitySet holds the capabilities for each section of the KV API.
type capabilitySet map[string][]string

var (
	readCapabilities = capabilitySet{
		"data":              {"read"},
		"subkeys":           {"read"},
		"metadata":          {"read", "list"},
		"detailed-metadata": {"list"},
	}
	writeCapabilities = capabilitySet{
		"data":     {"create", "update", "patch", "delete"},
		"metadata": {"create", "update", "patch"},
		"delete":   {"update"},
		"undelete": {"update"},
	}
	// destroyCapabilities are never granted to a cluster.
	destroyCapabilities = capabilitySet{"metadata": {"delete"}, "destroy": {"update"}}
)

// plainPath matches the paths that a policy can name literally. A policy has no escapes: + and * are wildcards, and {{
// starts a template.
var plainPath = regexp.MustCompile(`^[-A-Za-z0-9_.@=:]+(/[-A-Za-z0-9_.@=:]+)*(/[*]?)?$`)

// policyGlobs converts spec.secrets.paths to the patterns of a policy. An empty list allows every path.
func policyGlobs(paths []string) ([]string, error) {
	if len(paths) == 0 {
		return []string{"*"}, nil
	}
	var globs []string
	for _, path := range paths {
		if !plainPath.MatchString(path) || validatePath(path) != nil {
			return nil, fmt.Errorf("%q cannot be named in a policy", path)
		}
		if folder, isFolder := strings.CutSuffix(strings.TrimSuffix(path, "*"), "/"); isFolder {
			globs = append(globs, folder+"/*")
		} else {
			globs = append(globs, path, path+"/*")
		}
	}
	return globs, nil
}

// PathAllowed reports whether a cluster with these spec.secrets.paths may access the secret at path.
func PathAllowed(paths []string, path string) bool {
	globs, _ := policyGlobs(paths) // invalid paths grant nothing
	return slices.ContainsFunc(globs, func(glob string) bool {
		prefix, isWildcard := strings.CutSuffix(glob, "*")
		return path == glob || (isWildcard && strings.HasPrefix(path, prefix))
	})
}

// kvPolicy grants sets of capabilities on the secrets that match globs, in the engine at mount.
func kvPolicy(mount string, globs []string, granted ...capabilitySet) policy {
	p := policy{Path: map[string]rule{}}
	for _, glob := range globs {
		for _, set := range granted {
			for section, capabilities := range set {
				path := mount + "/" + section + "/" + glob
				p.Path[path] = rule{append(p.Path[path].Capabilities, capabilities...)}
			}
		}
	}
	return p
}

func (p policy) put(ctx context.Context, client *api.Client, name string) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return client.Sys().PutPolicyWithContext(ctx, name, string(text))
}
