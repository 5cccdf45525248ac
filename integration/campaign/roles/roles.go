// Package roles has the processes that the campaign starts from the present code.
package roles

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/campaign/work"
)

// The roles.
const (
	Service   = "service"
	Publisher = "publisher"
	Console   = "console"
)

// The commands that a process takes on its stdin.
const (
	Publish     = "publish"
	Rest        = "rest"
	LogStacks   = "stacks"
	ReportUsage = "usage"
)

// A process is the running program.
type process struct {
	work.Settings
	sockets    atomic.Int32 // to the broker
	publishing atomic.Bool
}

// Run plays the role that the environment names, until SIGTERM.
func Run() error {
	settings, err := work.ReadSettings()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	p := &process{Settings: settings}
	go p.takeCommands()
	switch p.Role {
	case Service:
		return p.runService(ctx)
	case Publisher:
		return p.runPublisher(ctx)
	case Console:
		return p.runConsole(ctx)
	}
	return fmt.Errorf("there is no role %q", p.Role)
}

func (p *process) takeCommands() {
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		switch commands.Text() {
		case Publish, Rest:
			p.publishing.Store(commands.Text() == Publish)
		case LogStacks:
			_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		case ReportUsage:
			var mem runtime.MemStats
			runtime.GC()
			runtime.GC() // the second empties each sync.Pool
			runtime.ReadMemStats(&mem)
			work.Report{Usage: &work.Usage{Goroutines: runtime.NumGoroutine(), Sockets: int(p.sockets.Load()), Heap: int(mem.HeapAlloc)}}.Send()
		}
	}
	log.Fatal("the campaign is gone")
}

func (p *process) dialer() broker.Dialer {
	return broker.Dialer{Heartbeat: work.Heartbeat, NetDial: p.dial}
}

// dial counts the sockets that have not been closed.
func (p *process) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	p.sockets.Add(1)
	return &countedConn{conn, sync.OnceFunc(func() { p.sockets.Add(-1) })}, nil
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c *countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
