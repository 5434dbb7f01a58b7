package driver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	maxOutput    = 8 << 20
	maxErrorLine = 300
)

var idPattern = regexp.MustCompile(`^[!-~]{1,512}$`)

// Exec runs an operator's program, with a verb and a Request as its last two arguments.
type Exec struct{ Command []string }

// Create implements Driver.
func (e Exec) Create(ctx context.Context, request Request, userData string) (m Machine, err error) {
	if err := e.run(ctx, "create", request, userData, &m); err != nil {
		return Machine{}, err
	}
	if !idPattern.MatchString(m.ID) {
		return Machine{}, errors.New("the driver's create printed no id, or one with spaces in it")
	}
	for _, address := range slices.Concat(m.Addresses.Internal, m.Addresses.External) {
		if _, err := netip.ParseAddr(address); err != nil {
			return Machine{}, fmt.Errorf("the driver's create printed %.60q as an IP address", address)
		}
	}
	return m, nil
}

// Destroy implements Driver.
func (e Exec) Destroy(ctx context.Context, request Request) error {
	return e.run(ctx, "destroy", request, "", nil)
}

// List implements Driver.
func (e Exec) List(ctx context.Context, request Request) ([]Machine, error) {
	var list List
	if err := e.run(ctx, "list", request, "", &list); err != nil {
		return nil, err
	}
	incomplete := func(m Machine) bool { return m.ID == "" || m.Name == "" }
	// Output with no list must not pass for an empty list, which says that all machines are gone.
	if list.Machines == nil || slices.ContainsFunc(list.Machines, incomplete) {
		return nil, errors.New(`the driver's list printed no "machines", or one with no id or no name`)
	}
	return list.Machines, nil
}

// run runs the program, and decodes its JSON into output unless that is nil.
func (e Exec) run(ctx context.Context, verb string, request Request, stdin string, output any) error {
	encoded, err := json.Marshal(request)
	if err != nil {
		return err
	}
	var stdout, stderr tailBuffer
	cmd := exec.CommandContext(ctx, e.Command[0], slices.Concat(e.Command[1:], []string{verb, string(encoded)})...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // a hypervisor that the program has started may keep its output open

	// Pdeathsig is sent when the thread that started the program exits.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	switch err := cmd.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
	case cmd.ProcessState == nil:
		return fmt.Errorf("the driver cannot be run: %w", cmp.Or(errors.Unwrap(err), err))
	default:
		return fmt.Errorf("the driver's %s failed (%w): %s", verb, err, stderr.lastLine())
	}
	if output != nil && json.Unmarshal(stdout.data, output) != nil {
		return fmt.Errorf("the driver's %s did not print the JSON object of its contract: "+
			"ask the operator to run it by hand", verb)
	}
	return nil
}

// tailBuffer keeps the last maxOutput bytes that are written to it.
type tailBuffer struct{ data []byte }

func (t *tailBuffer) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-maxOutput):]
	return len(p), nil
}

func (t *tailBuffer) lastLine() string {
	text := bytes.TrimSpace(t.data)
	text = text[bytes.LastIndexByte(text, '\n')+1:]
	return cmp.Or(strings.ToValidUTF8(string(text[:min(len(text), maxErrorLine)]), ""), "it gave no reason")
}
