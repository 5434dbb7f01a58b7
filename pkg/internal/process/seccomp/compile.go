package seccomp

import (
	"fmt"
	"math"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// These are offsets in the kernel's struct seccomp_data. An argument has 64 bits, and its low half comes first.
const (
	numberOffset = 0
	abiOffset    = 4
	argsOffset   = 16
)

// compile turns the rules of a profile into a BPF program. It refuses a rule that it cannot express.
//
// go-seccomp-bpf supplies only the calls' numbers. After a rule whose argument does not match, its assembler compares
// that argument, and not the call's number, with the later rules.
func compile(abi *arch.Info, rules []specs.LinuxSyscall) ([]bpf.Instruction, error) {
	program := []bpf.Instruction{
		loadWord(abiOffset),
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(abi.ID), SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		loadWord(numberOffset),
	}
	var newest uint32
	for _, rule := range rules {
		body, err := compileRule(rule)
		if err != nil {
			return nil, fmt.Errorf("the rule for %v: %w", rule.Names, err)
		}
		for _, name := range rule.Names {
			number, exists := abi.SyscallNames[name]
			if !exists {
				continue // a profile names the calls of all ABIs
			}
			//nolint:gosec // both numbers are small
			match := bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(number), SkipFalse: uint8(len(body))}
			program = append(append(program, match), body...)
			newest = max(newest, match.Val)
		}
	}
	return append(program,
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: newest, SkipFalse: 1},
		failWith(unix.ENOSYS),
		failWith(unix.EPERM),
	), nil
}

// compileRule returns the instructions for a call that a rule names. If the call's argument does not match, they end
// with the call's number loaded again.
func compileRule(rule specs.LinuxSyscall) ([]bpf.Instruction, error) {
	var verdict bpf.Instruction
	switch {
	case rule.Action == specs.ActAllow:
		verdict = bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	case rule.Action != specs.ActErrno:
		return nil, fmt.Errorf("the action %s is not supported", rule.Action)
	case rule.ErrnoRet != nil:
		verdict = failWith(unix.Errno(*rule.ErrnoRet))
	default:
		verdict = failWith(unix.EPERM)
	}
	if len(rule.Args) == 0 {
		return []bpf.Instruction{verdict}, nil
	}

	arg := rule.Args[0]
	if len(rule.Args) > 1 || arg.Value > math.MaxUint32 || arg.ValueTwo != 0 {
		return nil, fmt.Errorf("the conditions %v are not supported", rule.Args)
	}
	test, supported := map[specs.LinuxSeccompOperator]bpf.JumpTest{
		specs.OpEqualTo: bpf.JumpEqual, specs.OpLessThan: bpf.JumpLessThan, specs.OpMaskedEqual: bpf.JumpBitsNotSet,
	}[arg.Op]
	if !supported {
		return nil, fmt.Errorf("the operator %s is not supported", arg.Op)
	}
	low := argsOffset + 8*uint32(arg.Index) //nolint:gosec // a call has six arguments
	// An argument with any high bit matches no rule. That is stricter than a mask asks for.
	return []bpf.Instruction{
		loadWord(low + 4),
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipFalse: 3},
		loadWord(low),
		bpf.JumpIf{Cond: test, Val: uint32(arg.Value), SkipFalse: 1},
		verdict,
		loadWord(numberOffset),
	}, nil
}

func loadWord(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }

func failWith(errno unix.Errno) bpf.Instruction {
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)} //nolint:gosec // an errno is small
}
