package operator

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/operator/internal/hostsettings"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/up"
)

const unsetFlag = "unset"

// isSetting reports whether a flag of up says how the instance runs, and not which instance or what to do with it.
func isSetting(name string) bool {
	return name != stateDirFlag && name != "help" && name != detachedFlag && !slices.Contains(oneOffFlags, name)
}

// rememberedFlags is the result of recallFlags.
type rememberedFlags struct {
	// Flags are to be remembered once the instance has started.
	up.Flags
	// recalled names the flags that came from the state folder.
	recalled []string
}

// recallFlags adds the flags that the state folder remembers, except those named in unset, to a parsed command line.
//
// The order of precedence is: the command line, the file of a --config on the command line, the remembered flags, and
// the file of a remembered --config. A file is remembered by its path, so an edit applies at the next start.
func recallFlags(flags *pflag.FlagSet, dir state.Dir, unset []string) (*rememberedFlags, error) {
	last, err := up.ReadSettings(dir)
	if err != nil {
		return nil, err
	}
	configFile, err := loadConfigFile(flags)
	if err != nil {
		return nil, err
	}

	result := &rememberedFlags{}
	remembered := last.Flags.Given
	for _, name := range slices.Sorted(maps.Keys(remembered)) {
		if slices.Contains(unset, name) || flags.Changed(name) || configFile.Has(name) {
			continue
		}
		if err := flags.Set(name, remembered[name]); err != nil {
			return nil, fmt.Errorf("the remembered --%s: %w: give --unset %s", name, err, name)
		}
		result.recalled = append(result.recalled, name)
	}
	if slices.Contains(result.recalled, configFlag) {
		// The file's own state-dir must not lead to another folder than the one that remembers the file.
		if err := errors.Join(flags.Set(stateDirFlag, string(dir)), applyConfigFile(flags)); err != nil {
			return nil, result.annotate(err)
		}
	}

	for _, name := range unset {
		_, isRemembered := remembered[name]
		if !isRemembered && (flags.Lookup(name) == nil || !isSetting(name)) {
			return nil, fmt.Errorf("--unset %q: that is not a setting of slipway up: name a flag, such as local-nodes",
				name)
		}
		if flags.Changed(name) {
			return nil, fmt.Errorf("--unset %s: the command line or the settings file sets it: remove it there", name)
		}
	}
	result.Flags, err = flagsToRemember(flags, dir)
	return result, err
}

// flagsToRemember returns the flags to save in up.json. It leaves out those of package hostsettings, which are saved in
// other files.
func flagsToRemember(flags *pflag.FlagSet, dir state.Dir) (result up.Flags, err error) {
	result = up.Flags{Given: map[string]string{}, FromFile: map[string]string{}}
	given := commandLineFlags(flags)
	hostSettings := hostsettings.Read(dir)
	flags.VisitAll(func(f *pflag.Flag) {
		_, isHostSetting := hostSettings[canonicalName(f.Name)]
		switch {
		case !f.Changed || !isSetting(f.Name) || isHostSetting:
		case slices.Contains(given, f.Name):
			result.Given[f.Name] = f.Value.String()
		default:
			result.FromFile[f.Name] = f.Value.String()
		}
	})

	// The next start may have another working directory.
	for name, value := range result.Given {
		if value != "" && (name == configFlag || isPath(name, value)) {
			if result.Given[name], err = filepath.Abs(value); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}

// commandLineFlags returns the names of the flags that were set on the command line or recalled, and not by a file.
func commandLineFlags(flags *pflag.FlagSet) (names []string) {
	flags.Visit(func(f *pflag.Flag) { names = append(names, f.Name) })
	return names
}

// annotate adds the recalled flags to the error of a start, because the cause may be a flag that the user did not type.
func (f *rememberedFlags) annotate(err error) error {
	if err == nil || len(f.recalled) == 0 {
		return err
	}
	return fmt.Errorf("%w (remembered from the last start: --%s; --unset NAME forgets one)",
		err, strings.Join(f.recalled, ", --"))
}

// canonicalName turns a flag's name, as a user may write it, into the name under which it is remembered.
func canonicalName(name string) string {
	if name = strings.TrimPrefix(strings.TrimSpace(name), "--"); name == "snapshot-key-file" {
		return "installation-key-file"
	}
	return name
}

// printSettings prints the settings that a state folder remembers. It leaves out those that have their defaults.
func printSettings(out io.Writer, dir state.Dir) error {
	last, err := up.ReadSettings(dir)
	if err != nil {
		return err
	}
	values := map[string]string{}
	for name, value := range last.Flags.Given {
		values[name] = command.Quote(value)
	}
	for name, value := range last.Flags.FromFile {
		values[name] = command.Quote(value) + "   (from --config)"
	}
	for name, value := range hostsettings.Read(dir) {
		switch value {
		case "":
		case hostsettings.StoredCopy:
			values[name] = value
		default:
			values[name] = command.Quote(value)
		}
	}

	fmt.Fprintln(out, "Settings (remembered; slipway up --unset NAME forgets one):")
	for _, name := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(out, "  --%s=%s\n", name, values[name])
	}
	return nil
}
