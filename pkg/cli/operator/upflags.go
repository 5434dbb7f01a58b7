package operator

import (
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/up"
)

const unsetFlag = "unset"

// isSetting reports whether a flag of up says how the instance runs, and not which instance or what to do with it.
func isSetting(name string) bool {
	return name != "state-dir" && name != "help" && name != detachedFlag && !slices.Contains(oneOffFlags, name)
}

// rememberedFlags completes the command line of up with what the state folder remembers.
//
// The command line wins, then the file of a --config on it, then what is remembered, then the file of a remembered --config.
// A file is remembered by its path, so that an edit applies at the next start.
type rememberedFlags struct {
	// Flags are to be remembered once the instance has started.
	up.Flags
	// recalled names the flags that came from the state folder.
	recalled []string
}

// recallFlags sets the remembered flags, except those named in unset, in a set that has been parsed.
func recallFlags(flags *pflag.FlagSet, dir state.Dir, unset []string) (*rememberedFlags, error) {
	last, err := up.ReadLastStart(dir)
	if err != nil {
		return nil, err
	}
	givenFile, err := loadConfigFile(flags)
	if err != nil {
		return nil, err
	}
	result := &rememberedFlags{}
	for _, name := range slices.Sorted(maps.Keys(last.Given)) {
		if slices.Contains(unset, name) || flags.Changed(name) || givenFile.Has(name) {
			continue
		}
		if err := flags.Set(name, last.Given[name]); err != nil {
			return nil, fmt.Errorf("the remembered --%s: %w: give --unset %s", name, err, name)
		}
		result.recalled = append(result.recalled, name)
	}
	if slices.Contains(result.recalled, configFlag) {
		// The file's own state-dir must not lead to another folder than the one that remembers it.
		if err := flags.Set("state-dir", string(dir)); err != nil {
			return nil, err
		}
		if err := applyConfigFile(flags); err != nil {
			return nil, result.annotate(err)
		}
	}
	for _, name := range unset {
		if _, remembered := last.Given[name]; !remembered && (flags.Lookup(name) == nil || !isSetting(name)) {
			return nil, fmt.Errorf("--unset %q: that is not a setting of slipway up: name a flag, such as local-nodes", name)
		}
		if flags.Changed(name) {
			return nil, fmt.Errorf("--unset %s: the command line or the settings file sets it: remove it there", name)
		}
	}
	result.Flags, err = flagsInForce(flags)
	return result, err
}

// flagsInForce leaves out the hostSettings, which have files of their own.
func flagsInForce(flags *pflag.FlagSet) (found up.Flags, err error) {
	found = up.Flags{Given: map[string]string{}, FromFile: map[string]string{}}
	given := map[string]bool{}
	flags.Visit(func(f *pflag.Flag) { given[f.Name] = true })
	flags.VisitAll(func(f *pflag.Flag) {
		if _, elsewhere := hostSettings[canonicalName(f.Name)]; !f.Changed || !isSetting(f.Name) || elsewhere {
			return
		}
		value := f.Value.String()
		if !given[f.Name] {
			found.FromFile[f.Name] = value
			return
		}
		if err == nil && value != "" && (f.Name == configFlag || isPath(f.Name, value)) { // the next start may be elsewhere
			value, err = filepath.Abs(value)
		}
		found.Given[f.Name] = value
	})
	return found, err
}

// annotate adds the remembered flags to the error of a start: the cause may be one that the user did not type.
func (f *rememberedFlags) annotate(err error) error {
	if err == nil || len(f.recalled) == 0 {
		return err
	}
	return fmt.Errorf("%w (remembered from the last start: --%s; --unset NAME forgets one)", err, strings.Join(f.recalled, ", --"))
}

// canonicalName returns a flag's name as the state folder has it, from how a user may write it.
func canonicalName(name string) string {
	if name = strings.TrimPrefix(strings.TrimSpace(name), "--"); name == "snapshot-key-file" {
		return "installation-key-file"
	}
	return name
}

// printSettings lists what the folder's instance runs with, apart from the defaults.
func printSettings(out io.Writer, dir state.Dir) error {
	last, err := up.ReadLastStart(dir)
	if err != nil {
		return err
	}
	lines := map[string]string{}
	for name, value := range last.Given {
		lines[name] = command.Quote(value)
	}
	for name, value := range last.FromFile {
		lines[name] = command.Quote(value) + "   (from --config)"
	}
	for name, setting := range hostSettings {
		if value := setting.value(dir); value == storedCopy {
			lines[name] = value
		} else if value != "" {
			lines[name] = command.Quote(value)
		}
	}
	fmt.Fprintln(out, "Settings (remembered; slipway up --unset NAME forgets one):")
	for _, name := range slices.Sorted(maps.Keys(lines)) {
		fmt.Fprintf(out, "  --%s=%s\n", name, lines[name])
	}
	return nil
}
