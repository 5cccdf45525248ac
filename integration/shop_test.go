package integration_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/ackqtest"
)

// Its queues have fixed names, so it gets a broker of its own.
func TestShopExample(t *testing.T) {
	t.Parallel()
	b := ackqtest.NewBroker()
	defer b.Close()
	program, db := build(t, "examples/shop"), filepath.Join(t.TempDir(), "shop.db")
	start := func() (await func(text string) string, stop func()) {
		cmd := exec.Command(program, "-db", db, "-listen", "127.0.0.1:0")
		cmd.Env = append(os.Environ(), "ACKQ_URL="+b.URL)
		stderr, _ := cmd.StderrPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		kill := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
		t.Cleanup(func() { kill.Stop(); _ = cmd.Process.Kill() })
		logs, seen := bufio.NewScanner(stderr), ""
		await = func(text string) string {
			for !strings.Contains(seen, text) {
				if !logs.Scan() {
					t.Fatalf("it did not say %q:\n%s", text, seen)
				}
				seen += logs.Text() + "\n"
			}
			return seen
		}
		return await, func() {
			if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
				t.Skip(err) // Windows
			}
			await("left an export to the next process order=long")
			if err := cmd.Wait(); err != nil {
				t.Errorf("it ended with %v:\n%s", err, seen)
			}
		}
	}

	await, stop := start()
	await("the service has started")
	conn, err := amqp.Dial(b.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	publish := func(queue string, m amqp.Publishing) {
		if err != nil || ch.Publish("", queue, false, false, m) != nil {
			t.Fatal("cannot publish: ", err)
		}
	}
	publish("email", amqp.Publishing{Type: "shipped", Body: []byte(`{"order": "old", "tracking": "t-1"}`)})
	publish("orders", amqp.Publishing{MessageId: "1", Body: []byte(`{"id": "long", "items": 10000}`)})
	await("sent a confirmation order=long")
	publish("orders", amqp.Publishing{MessageId: "2", Body: []byte(`{"id": "short", "items": 2}`)})
	await("exported order=short")
	await("tracking=t-1")
	stop()
	if left, err := b.Messages("exports"); err != nil || len(left) != 1 || left[0].Attempts != 0 {
		t.Errorf("the exports left are %+v: %v", left, err)
	}
}
