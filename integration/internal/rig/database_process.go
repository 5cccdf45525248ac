package rig

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
)

// databaseProcess runs a server from installed programs.
type databaseProcess struct {
	spec     *databaseSpec
	programs map[string]string // the path for each name
	dir      string
	serve    []string

	process *os.Process
	ended   chan struct{} // closed when process has ended
	result  error         // of process, once it has ended
}

// findInstalled returns errUnavailable only if the kind's variable names no directory.
func findInstalled(kind DatabaseKind) (runner, error) {
	variable := kind.variable("")
	dirs := filepath.SplitList(os.Getenv(variable))
	named := len(dirs) > 0
	if !named {
		dirs, _ = filepath.Glob("/usr/lib/postgresql/*/bin")
		dirs = slices.Concat(dirs, filepath.SplitList(os.Getenv("PATH")), []string{"/usr/sbin"})
	}
	p := &databaseProcess{spec: databaseSpecs[kind], programs: map[string]string{}}
	plan := p.spec.plan(site{})
	for _, command := range [][]string{plan.init, plan.serve} {
		if command == nil {
			continue
		}
		name := command[0]
		if p.programs[name] = findProgram(dirs, name); p.programs[name] != "" {
			continue
		}
		if named {
			return nil, fmt.Errorf("the directory in %s has no %s for %s", variable, name, kind)
		}
		return nil, fmt.Errorf("%s %w: its %s is not installed (if it is, set %s to its directory)", kind, errUnavailable, name, variable)
	}
	return p, nil
}

func findProgram(dirs []string, name string) string {
	for _, dir := range dirs {
		dir, _ = filepath.Abs(dir) // the server runs in another directory
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && (name != "mysqld" || !isMariaDB(path)) {
			return path
		}
	}
	return ""
}

// isMariaDB is needed because MariaDB installs itself as mysqld too.
func isMariaDB(path string) bool {
	version, _ := exec.Command(path, "--no-defaults", "--version").Output()
	return bytes.Contains(version, []byte("MariaDB"))
}

func (p *databaseProcess) create(s site) (err error) {
	if p.dir, err = os.MkdirTemp("", "ackq-database-"); err != nil {
		return err
	}
	s.dir = p.dir
	plan := p.spec.plan(s)
	p.serve = plan.serve
	for name, content := range plan.files {
		if err := writeReadable(filepath.Join(p.dir, name), content); err != nil {
			return err
		}
	}
	if plan.init == nil {
		return nil
	}
	if err := p.run(plan.init); err != nil {
		return err
	}
	if <-p.ended; p.result != nil {
		return fmt.Errorf("%s: %w; its log ends:\n%s", plan.init[0], p.result, p.logTail())
	}
	return nil
}

// writeReadable lets the server's user read the file whatever the umask is. The directory keeps other users out.
func writeReadable(path, content string) error {
	return errors.Join(os.WriteFile(path, []byte(content), 0o644), os.Chmod(path, 0o644))
}

func (p *databaseProcess) start() error { return p.run(p.serve) }

// run starts a command, and does not wait for it.
func (p *databaseProcess) run(command []string) error {
	log, err := os.OpenFile(filepath.Join(p.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(p.programs[command[0]], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	if !p.spec.keepsRoot {
		if err := unprivileged(cmd); err != nil {
			return err
		}
	}
	endWithParent(cmd, p.spec.crashSignal)

	started, ended := make(chan error), make(chan struct{})
	go func() {
		// For endWithParent, the parent is the thread that starts the command.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			p.result = cmd.Wait()
			close(ended)
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	p.process, p.ended = cmd.Process, ended
	return nil
}

func (p *databaseProcess) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return p.process != nil
	}
}

func (p *databaseProcess) crash() error {
	if !p.running() {
		return nil
	}
	if p.process.Signal(p.spec.crashSignal) != nil {
		_ = p.process.Kill() // Windows has no other signal
	}
	<-p.ended
	return nil
}

func (p *databaseProcess) remove() error { return errors.Join(p.crash(), os.RemoveAll(p.dir)) }

func (p *databaseProcess) logTail() string {
	log, _ := os.ReadFile(filepath.Join(p.dir, "log"))
	return string(log[max(0, len(log)-4096):])
}
