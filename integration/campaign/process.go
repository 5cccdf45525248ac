package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ackq/ackq/integration/campaign/work"
)

// stopTimeout is longer than a service takes to drain and close when the broker does not answer.
const stopTimeout = work.Drain + 20*time.Second

var errHung = errors.New("it did not end after SIGTERM")

// A process is a child of the campaign. It can be stopped, and started again.
type process struct {
	role    string
	node    int    // the node that it tries first
	program string // empty for the campaign's own

	mu      sync.Mutex
	running *child // or nil

	workedAt, restedAt atomic.Int64 // each a work.Time
	usage              atomic.Pointer[work.Usage]
}

// A child is one run of a process.
type child struct {
	*os.Process
	stdin    io.Writer
	ended    chan error
	stopping atomic.Bool
}

func (p *process) String() string { return fmt.Sprintf("%s-%d", p.role, p.node) }

func (c *campaign) command(p *process) (*exec.Cmd, error) {
	program := p.program
	if program == "" {
		var err error
		if program, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	settings := c.settings
	settings.Role = p.role
	for i := range nodeCount {
		node := (p.node + i) % nodeCount
		settings.URLs = append(settings.URLs, "amqp://guest:guest@"+c.proxies[node].Addr()+"/")
		settings.StreamURLs = append(settings.StreamURLs, "rabbitmq-stream://guest:guest@"+c.streamProxies[node].Addr()+"/")
	}
	encoded, err := json.Marshal(settings)
	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), work.SettingsVariable+"="+string(encoded), "TMPDIR="+c.dir) // a killed console leaves files
	return cmd, err
}

func (c *campaign) start(p *process) error {
	cmd, err := c.command(p)
	if err != nil {
		return err
	}
	logFile := filepath.Join(cmp.Or(*logDir, c.dir), p.String()+".log")
	logs, err := os.OpenFile(logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = logs.Close() }()
	_, _ = fmt.Fprintln(logs, "==", work.Now(), "starting", filepath.Base(cmd.Path))
	cmd.Stderr = logs
	stdin, inErr := cmd.StdinPipe()
	reports, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	started := &child{Process: cmd.Process, stdin: stdin, ended: make(chan error, 1)}
	go func() {
		c.readReports(p, reports)
		c.progress.setStatuses(p.String(), nil)
		err := cmd.Wait()
		if !started.stopping.Load() {
			logged, _ := os.ReadFile(logFile)
			c.abort(fmt.Errorf("%v ended by itself: %w; its log ends:\n%s", p, err, logged[max(0, len(logged)-2000):]))
		}
		started.ended <- err
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running = started
	return nil
}

// readReports returns when the process has ended. A kill can cut its last line short, before any verdict that it announced.
func (c *campaign) readReports(p *process, reports io.Reader) {
	for lines := json.NewDecoder(reports); ; {
		var r work.Report
		if lines.Decode(&r) != nil {
			return
		}
		c.ledger.record(r)
		switch {
		case r.Runs != nil:
			p.workedAt.Store(int64(work.Now()))
			c.progress.noteRuns(p.String(), r.Runs)
		case r.Statuses != nil:
			c.progress.setStatuses(p.String(), r.Statuses)
		case r.Resting:
			p.restedAt.Store(int64(work.Now()))
		case r.Usage != nil:
			p.usage.Store(r.Usage)
		case r.Console != "":
			c.operator.url.Store(&r.Console)
		}
	}
}

// stop sends a signal, and returns how the process has ended.
func (p *process) stop(signal syscall.Signal) error {
	p.mu.Lock()
	running := p.running
	p.running = nil
	p.mu.Unlock()
	if running == nil {
		return nil
	}
	running.stopping.Store(true)
	_ = running.Signal(signal)
	select {
	case err := <-running.ended:
		return err
	case <-time.After(stopTimeout):
		_ = running.Signal(syscall.SIGQUIT) // it logs its stacks
		<-running.ended
		return fmt.Errorf("%v: %w", p, errHung)
	}
}

func (p *process) drain() error {
	if err := p.stop(syscall.SIGTERM); err != nil {
		return fmt.Errorf("%v did not drain cleanly: %w", p, err)
	}
	return nil
}

func (p *process) signal(signal syscall.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.running.Signal(signal)
}

// send fails only for a process that has ended, which is reported anyway.
func (p *process) send(command string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running != nil {
		_, _ = fmt.Fprintln(p.running.stdin, command)
	}
}
