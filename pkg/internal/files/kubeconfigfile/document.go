package kubeconfigfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	k8syaml "sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/internal/files/yamlfile"
)

// document is a kubeconfig both as its user wrote it, and as kubectl reads it.
type document struct {
	// tree is nil for an empty file.
	tree   *yaml.Node
	isJSON bool
	config *clientcmdapi.Config
}

func parse(content []byte) (*document, error) {
	text, err := yamlfile.Text(content)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(text) == "" {
		return &document{config: clientcmdapi.NewConfig()}, nil
	}
	tree := new(yaml.Node)
	if err := yamlfile.Decode([]byte(text), tree, strings.NewReplacer()); err != nil {
		return nil, err
	}
	// kubectl would take any mapping without a kind for an empty kubeconfig.
	if len(tree.Content) == 0 || !looksLikeKubeconfig(tree.Content[0]) {
		return nil, errors.New(`it does not have "kind: Config"`)
	}
	config, err := clientcmd.Load([]byte(text))
	if err != nil {
		// The library's error can quote the whole list of users, with their credentials.
		return nil, errors.New("kubectl cannot read it, as kubectl config view will show")
	}
	return &document{tree: tree, isJSON: json.Valid([]byte(text)), config: config}, nil
}

func looksLikeKubeconfig(top *yaml.Node) bool {
	if kind := field(top, "kind"); kind != nil {
		return kind.Value == "Config"
	}
	return field(top, "current-context") != nil || field(top, "clusters") != nil && field(top, "contexts") != nil
}

// rewrite returns the document's text with the entries and the current context of wanted, or nil if it has them
// already.
func (d *document) rewrite(wanted *clientcmdapi.Config, asJSON bool) ([]byte, error) {
	text, err := clientcmd.Write(*wanted)
	if err != nil {
		return nil, err
	}
	// Reading it back makes wanted comparable with what a file gives.
	next, err := parse(text)
	if err != nil || equality.Semantic.DeepEqual(d.config, next.config) {
		return nil, err
	}
	if d.tree != nil {
		if text, err = d.splice(next); err != nil {
			return nil, err
		}
	}
	if isNew := d.tree == nil; !d.isJSON && (!asJSON || !isNew) {
		return text, nil
	}
	if text, err = k8syaml.YAMLToJSON(text); err != nil {
		return nil, err
	}
	var indented bytes.Buffer
	err = json.Indent(&indented, append(text, '\n'), "", "  ")
	return indented.Bytes(), err
}

// splice copies into the tree the parts of next that differ, and returns its text.
func (d *document) splice(next *document) ([]byte, error) {
	top, nextTop := d.tree.Content[0], next.tree.Content[0]
	spliceList(top, nextTop, "clusters", d.config.Clusters, next.config.Clusters)
	spliceList(top, nextTop, "contexts", d.config.Contexts, next.config.Contexts)
	spliceList(top, nextTop, "users", d.config.AuthInfos, next.config.AuthInfos)
	if d.config.CurrentContext != next.config.CurrentContext {
		setField(top, "current-context", field(nextTop, "current-context"))
	}

	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := errors.Join(encoder.Encode(d.tree), encoder.Close()); err != nil {
		return nil, err
	}
	if got, err := clientcmd.Load(text.Bytes()); err != nil || !equality.Semantic.DeepEqual(got, next.config) {
		return nil, errors.New("the change would break its YAML anchors: write them out, or use another file")
	}
	return text.Bytes(), nil
}

// spliceList adds, replaces and removes the entries of one list that differ between before and after.
func spliceList[T any](top, nextTop *yaml.Node, key string, before, after map[string]T) {
	if equality.Semantic.DeepEqual(before, after) {
		return
	}
	list := field(top, key)
	if list == nil || len(list.Content) == 0 {
		setField(top, key, field(nextTop, key))
		return
	}
	list.Content = slices.DeleteFunc(list.Content, func(entry *yaml.Node) bool {
		_, stays := after[nameOf(entry)]
		return !stays
	})
	for _, entry := range field(nextTop, key).Content {
		name := nameOf(entry)
		i := slices.IndexFunc(list.Content, func(old *yaml.Node) bool { return nameOf(old) == name })
		if i < 0 {
			list.Content = append(list.Content, entry)
		} else if !equality.Semantic.DeepEqual(before[name], after[name]) {
			replaceNode(list.Content[i], entry)
		}
	}
}

func nameOf(entry *yaml.Node) string {
	var named struct{ Name string }
	_ = entry.Decode(&named) // kubectl has read the entry
	return named.Name
}

// field returns the value of a key in a mapping, or nil.
func field(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func setField(mapping *yaml.Node, key string, value *yaml.Node) {
	if old := field(mapping, key); old != nil {
		replaceNode(old, value)
		return
	}
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
}

// replaceNode replaces a node's value, and keeps the comments around it.
func replaceNode(old, next *yaml.Node) {
	next.HeadComment, next.LineComment, next.FootComment = old.HeadComment, old.LineComment, old.FootComment
	*old = *next
}
