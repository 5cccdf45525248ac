package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// A process is a publisher or a worker. It reports on its stdout, where a line that has been
// written survives a SIGKILL.
type process struct {
	role, kind string
	node       int // the node that it tries first

	cmd      *exec.Cmd
	stdin    io.Writer
	ended    chan error
	stopping atomic.Bool  // the campaign itself is stopping it
	lastWork atomic.Int64 // when it last confirmed or finished a message, in ns since 1970
	paused   atomic.Bool
	usages   chan usage
}

func (p *process) String() string { return fmt.Sprintf("%s-%s-%d", p.role, p.kind, p.node) }

func (p *process) workedSince(t time.Time) bool { return p.lastWork.Load() > t.UnixNano() }

func (p *process) logStacks() { p.send("stacks") }

func (c *campaign) processes() []*process {
	return slices.Concat(c.signalled, c.longRunning, c.publishers)
}

func (c *campaign) start(p *process) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := append(slices.Clone(os.Args[1:]), p.kind)
	for i := range c.proxies {
		args = append(args, "amqp://guest:guest@"+c.proxies[(p.node+i)%len(c.proxies)].Addr()+"/")
	}
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), roleEnv+"="+p.role)
	if *logDir != "" {
		logs, err := os.OpenFile(filepath.Join(*logDir, p.String()+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
		if err != nil {
			return err
		}
		defer func() { _ = logs.Close() }()
		cmd.Stderr = logs
	}
	if p.stdin, err = cmd.StdinPipe(); err != nil {
		return err
	}
	reports, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.ended, p.usages = cmd, make(chan error, 1), make(chan usage, 1)
	p.stopping.Store(false)
	go func() {
		for lines := bufio.NewScanner(reports); lines.Scan(); {
			c.handleReport(p, lines.Text())
		}
		err := cmd.Wait()
		if !p.stopping.Load() {
			c.abort(fmt.Errorf("%v ended by itself; see -logs: %w", p, err))
		}
		p.ended <- err
	}()
	return nil
}

func (c *campaign) handleReport(p *process, line string) {
	word, rest, _ := strings.Cut(line, " ")
	var id int
	var at int64
	_, _ = fmt.Sscan(rest, &id, &at) // not every report has them
	switch word {
	case "confirmed":
		c.ledger.confirmed(id)
		p.lastWork.Store(time.Now().UnixNano())
	case "done":
		c.ledger.done(id)
		p.lastWork.Store(time.Now().UnixNano())
	case "started":
		c.ledger.started(id, at)
	case "finished":
		c.ledger.finished(id, at)
		c.notePartitionWork(id)
	case "refused":
		c.ledger.refused(id)
	case "resting":
		p.paused.Store(true)
	case "usage":
		var u usage
		_, _ = fmt.Sscan(rest, &u.goroutines, &u.sockets, &u.heap)
		p.usages <- u
	}
}

func (p *process) stop(signal syscall.Signal) error {
	if p.cmd == nil {
		return nil
	}
	p.stopping.Store(true)
	_ = p.cmd.Process.Signal(signal)
	running := p.cmd.Process
	p.cmd = nil
	defer time.AfterFunc(40*time.Second, func() { _ = running.Kill() }).Stop() // longer than a drain
	return <-p.ended
}

// send fails only for a process that has ended, which is reported anyway.
func (p *process) send(word string) { _, _ = fmt.Fprintln(p.stdin, word) }

func (c *campaign) setPublishing(on bool) {
	for _, w := range c.partitions {
		w.lastWork.Store(0) // a rest is no gap
	}
	for _, p := range c.publishers {
		p.paused.Store(false)
		p.send(map[bool]string{true: "go", false: "rest"}[on])
	}
}
