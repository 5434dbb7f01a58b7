package vault

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/openbao/openbao/api/v2"
)

// policy is written as JSON, so that no name can end a string in it.
type policy struct {
	Path map[string]rule `json:"path"`
}

type rule struct {
	Capabilities []string `json:"capabilities"`
}

// rights holds, for each section of a KV engine, what may be done there.
type rights map[string][]string

var (
	toRead  = rights{"data": {"read"}, "subkeys": {"read"}, "metadata": {"read", "list"}, "detailed-metadata": {"list"}}
	toWrite = rights{
		"data": {"create", "update", "patch", "delete"}, "metadata": {"create", "update", "patch"},
		"delete": {"update"}, "undelete": {"update"},
	}
	// toDestroy is never a cluster's.
	toDestroy = rights{"metadata": {"delete"}, "destroy": {"update"}}
)

// A path in a policy has no escapes: + and * are wildcards there, and {{ starts a template.
var plainPath = regexp.MustCompile(`^[-A-Za-z0-9_.@=:]+(/[-A-Za-z0-9_.@=:]+)*(/[*]?)?$`)

// globs turns spec.secrets.paths into what a policy calls them.
func globs(paths []string) ([]string, error) {
	if len(paths) == 0 {
		return []string{"*"}, nil
	}
	var all []string
	for _, path := range paths {
		if !plainPath.MatchString(path) || checkPath(path) != nil {
			return nil, fmt.Errorf("%q cannot be named in a policy", path)
		}
		if folder, onlyUnder := strings.CutSuffix(strings.TrimSuffix(path, "*"), "/"); onlyUnder {
			all = append(all, folder+"/*")
		} else {
			all = append(all, path, path+"/*")
		}
	}
	return all, nil
}

func kvPolicy(mount string, globs []string, granted ...rights) policy {
	p := policy{Path: map[string]rule{}}
	for _, glob := range globs {
		for _, r := range granted {
			for section, capabilities := range r {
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
