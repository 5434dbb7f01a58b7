// Package classes reads the operator's node classes.
package classes

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/pkg/internal/files/yamlfile"
)

// These are the values of Class.Driver.
const (
	Exec  = "exec"
	Local = "local"
)

// Class is a kind of machine that a NodePool can ask for.
type Class struct {
	Name   string `yaml:"name"`
	Driver string `yaml:"driver"`
	// Command is the exec driver's program, and its first arguments.
	Command []string `yaml:"command"`
	// Offline keeps a local node from pulling images from outside.
	Offline bool `yaml:"offline"`

	CPU    string `yaml:"cpu"`
	Memory string `yaml:"memory"`
	// Resources are the nodes' other resources, such as GPUs.
	Resources    map[string]string `yaml:"resources"`
	Architecture string            `yaml:"architecture"`
	Region       string            `yaml:"region"`
	Zones        []string          `yaml:"zones"`
	// MaxMachines limits the class's machines, in all workspaces together.
	MaxMachines int `yaml:"maxMachines"`

	Mirrors    map[string][]string `yaml:"mirrors"`
	PauseImage string              `yaml:"pauseImage"`
	Install    string              `yaml:"install"`

	DriverTimeout   time.Duration `yaml:"driverTimeout"`
	JoinTimeout     time.Duration `yaml:"joinTimeout"`
	NotReadyTimeout time.Duration `yaml:"notReadyTimeout"`

	// Capacity is CPU, Memory and Resources together.
	Capacity corev1.ResourceList `yaml:"-"`
}

// Default returns the only class of a host that has --local-nodes and no --node-classes.
func Default(hostMemoryMB int) []Class {
	c := Class{
		Name: Local, Driver: Local, MaxMachines: 10,
		CPU: fmt.Sprint(runtime.NumCPU()), Memory: fmt.Sprintf("%dMi", hostMemoryMB/2),
	}
	_ = c.complete("") // these values are valid
	return []Class{c}
}

// Load reads a file of classes.
func Load(path string) ([]Class, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the node classes: %w", err)
	}
	classes, err := parse(raw, filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("node classes %s: %w", path, err)
	}
	return classes, nil
}

// rewordYAMLErrors replaces the names of Go types in the decoder's errors.
var rewordYAMLErrors = strings.NewReplacer(
	"yaml: unmarshal errors: ", "",
	"into int", "as a whole number, which has no quotes",
	"into time.Duration", "as a duration, such as 10m",
	"into classes.classesFile", "as a file with the key classes",
	"into []classes.Class", "as a list of classes",
	"into classes.Class", "as a class",
	" in type classes.classesFile", "",
	" in type classes.Class", "",
	"into []string", "as a list",
	"cannot unmarshal", "cannot read",
)

func parse(raw []byte, dir string) ([]Class, error) {
	type classesFile struct {
		Classes []Class `yaml:"classes"`
	}
	var file classesFile
	if err := yamlfile.Decode(raw, &file, rewordYAMLErrors); err != nil {
		return nil, err
	}
	if len(file.Classes) == 0 {
		return nil, errors.New("it lists no classes")
	}
	for i := range file.Classes {
		c := &file.Classes[i]
		if slices.ContainsFunc(file.Classes[:i], func(other Class) bool { return other.Name == c.Name }) {
			return nil, fmt.Errorf("class %q is listed twice", c.Name)
		}
		if err := c.complete(dir); err != nil {
			return nil, fmt.Errorf("class %q: %w", c.Name, err)
		}
	}
	return file.Classes, nil
}

// complete sets the defaults, validates the class, and fills in what follows from it.
func (c *Class) complete(dir string) error {
	c.Architecture = cmp.Or(c.Architecture, runtime.GOARCH)
	c.DriverTimeout = cmp.Or(c.DriverTimeout, 5*time.Minute)
	c.JoinTimeout = cmp.Or(c.JoinTimeout, 10*time.Minute)
	c.NotReadyTimeout = cmp.Or(c.NotReadyTimeout, 5*time.Minute)

	switch {
	case len(validation.IsDNS1123Label(c.Name)) > 0:
		return errors.New("name must be a DNS label, such as small")
	case c.MaxMachines < 1:
		return errors.New("maxMachines must be at least 1")
	case min(c.DriverTimeout, c.JoinTimeout, c.NotReadyTimeout) < time.Second:
		return errors.New("each timeout must be at least 1s")
	case slices.Contains(c.Zones, ""):
		return errors.New("a zone is empty")
	}
	for _, value := range append([]string{c.Architecture, c.Region}, c.Zones...) {
		if len(validation.IsValidLabelValue(value)) > 0 {
			return fmt.Errorf("%q cannot be the value of a label", value)
		}
	}
	for registry, endpoints := range c.Mirrors {
		for _, endpoint := range endpoints {
			u, err := url.Parse(endpoint)
			if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
				return fmt.Errorf("the mirror %q of %q is not an http or https URL", endpoint, registry)
			}
		}
	}
	return cmp.Or(c.parseCapacity(), c.resolveDriver(dir))
}

// parseCapacity fills in Capacity.
func (c *Class) parseCapacity() error {
	c.Capacity = corev1.ResourceList{}
	for name, text := range c.Resources {
		if len(validation.IsQualifiedName(name)) > 0 {
			return fmt.Errorf("%q is not the name of a resource, such as example.com/gpu", name)
		}
		if err := c.setCapacity(name, text, "1"); err != nil {
			return err
		}
	}
	if err := cmp.Or(c.setCapacity("cpu", c.CPU, "2"), c.setCapacity("memory", c.Memory, "4Gi")); err != nil {
		return err
	}
	if c.Capacity.Memory().Value() < 64<<20 {
		return fmt.Errorf("memory %s is under 64Mi: give its unit, as in 4Gi", c.Memory)
	}
	return nil
}

func (c *Class) setCapacity(name, text, example string) error {
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Sign() <= 0 {
		return fmt.Errorf("%s must be a quantity above zero, such as %s", name, example)
	}
	if quantity.AsApproximateFloat64() > 1e15 { // its MilliValue has to fit an int64
		return fmt.Errorf("%s %s is over 1P: give its unit, as in %s", name, text, example)
	}
	c.Capacity[corev1.ResourceName(name)] = quantity
	return nil
}

// resolveDriver checks the driver's fields, and makes its program's path absolute. A relative path is taken from dir.
func (c *Class) resolveDriver(dir string) (err error) {
	switch {
	case c.Driver == Local && (len(c.Command) > 0 || c.Install != ""):
		return errors.New("command and install are for the exec driver")
	case c.Driver == Local:
		return nil
	case c.Driver != Exec:
		return fmt.Errorf("driver %q is not known: give exec or local", c.Driver)
	case c.Offline:
		return errors.New("offline is for the local driver")
	case len(c.Command) == 0:
		return errors.New("the exec driver needs a command")
	}
	if strings.Contains(c.Command[0], "/") && !filepath.IsAbs(c.Command[0]) {
		c.Command[0] = filepath.Join(dir, c.Command[0])
	}
	c.Command[0], err = exec.LookPath(c.Command[0])
	return err
}
