//go:build unix

package integration_test

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ops/letters"
)

// A recipe is the sh blocks under one heading of the runbook.
type recipe struct {
	*cli
	blocks []string
	dir    string
	names  []string // in the runbook and here, in pairs
}

func runbookBlocks(t *testing.T) map[string][]string {
	page, err := os.ReadFile("../docs/runbook.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks, heading := map[string][]string{}, ""
	for _, m := range regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^```sh\n(.*?)^```").FindAllStringSubmatch(string(page), -1) {
		if m[1] != "" {
			heading = m[1]
		} else {
			blocks[heading] = append(blocks[heading], m[2])
		}
	}
	return blocks
}

func TestRunbookRecipes(t *testing.T) {
	t.Parallel()
	flows := map[string]func(*recipe){
		"First look": (*recipe).firstLook, "AckqDeadLetters": (*recipe).findCauses, "Replay letters": (*recipe).replay,
		"Correct a message": (*recipe).correct, "Delete letters": (*recipe).deleteOld, "AckqLosses": (*recipe).findPolicy,
		"AckqMostlyFailing": (*recipe).pauseAndRetry, "Cancel a scheduled message": (*recipe).cancelScheduled, "Retire a queue": (*recipe).retire,
	}
	blocks := runbookBlocks(t)
	if got, want := slices.Sorted(maps.Keys(blocks)), slices.Sorted(maps.Keys(flows)); !slices.Equal(got, want) {
		t.Fatalf("the runbook has recipes under %q, and this test runs %q", got, want)
	}
	program := build(t, "cmd/ackq")
	for heading, flow := range flows {
		t.Run(heading, func(t *testing.T) {
			t.Parallel()
			r := &recipe{cli: &cli{newBed(t, "quorum"), program}, blocks: blocks[heading], dir: t.TempDir()}
			r.names = []string{"payments", r.queue, "amqps://operator:secret@rabbit.example.com/", "'" + mq.URL(t) + "'"}
			r.must(r.conn.DeclareQueue(r.ctx, r.queue, broker.QueueOptions{}))
			r.must(os.Symlink(program, filepath.Join(r.dir, "ackq")))
			if flow(r); len(r.blocks) > 0 {
				t.Errorf("this was not run:\n%s", r.blocks[0])
			}
		})
	}
}

// next runs the next block, and checks its exit code and that it prints each pattern, in order.
func (r *recipe) next(code int, patterns ...string) {
	r.t.Helper()
	script := strings.NewReplacer(r.names...).Replace(r.blocks[0])
	if r.blocks = r.blocks[1:]; regexp.MustCompile(`://\S*(example\.com|mq:)`).MatchString(script) {
		r.t.Fatalf("this names a host that is not the test's:\n%s", script)
	}
	cmd := exec.CommandContext(r.ctx, "sh", "-ec", script)
	cmd.Dir, cmd.Env = r.dir, []string{"ACKQ_URL=" + mq.URL(r.t), "EDITOR=sh editor.sh", "PATH=" + r.dir + ":" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !regexp.MustCompile("(?s)"+strings.Join(patterns, ".*")).Match(out) {
		r.t.Fatalf("%s\nended with %v, want code %d and %q in:\n%s", script, err, code, patterns, out)
	}
}

// parkFour parks two letters for a timeout, one with a bad body, and an old one.
func (r *recipe) parkFour() {
	letter := func(id, body, cause string, age time.Duration, headers amqp.Table) amqp.Publishing {
		d := amqp.Delivery{MessageId: id, Type: "charge", Body: []byte(body), ContentType: "application/json", Headers: headers}
		p, _ := header.Copy(&d, header.History{Queue: r.queue, Attempts: 5, Error: cause, FailedAt: time.Now().Add(-age)}, 1<<16)
		return p
	}
	mq.Publish(r.t, "", r.dlq,
		letter("order-1", `{}`, "declined", 31*24*time.Hour, amqp.Table{"tenant": "acme"}),
		letter("order-7", `{"to":"ann@example.com"}`, "order 7: timeout after 5s", time.Minute, nil),
		letter("order-42", `{"currency":"EURO"}`, "unknown currency", time.Minute, nil),
		letter("order-99", `{}`, "order 99: timeout after 5.2s", time.Minute, amqp.Table{"tenant": "acme"}))
}

func (r *recipe) has(queue string, want ...string) {
	r.t.Helper()
	r.holds(queue, len(want))
	for i, d := range mq.Take(r.t, queue, len(want)) {
		if d.MessageId != want[i] {
			r.t.Fatalf("%s has %s in place %d, want %q", queue, d.MessageId, i, want)
		}
	}
}

func (r *recipe) firstLook() {
	email := mq.Queue(r.t)
	r.must(r.conn.DeclareQueue(r.ctx, email, broker.QueueOptions{}))
	r.names = append(r.names, "email", email)
	r.parkFour()
	r.cfg.RemoteControl = true
	r.await(r.run(acker(new(rig.Ledger))).Consumer, health.Subscribed)
	r.next(0, r.queue+` [^\n]* 4 +dead letters\n`+email, `dead +4 `, r.queue+` +\S+ +subscribed`)
}

func (r *recipe) findCauses() {
	r.parkFour()
	r.next(0, `\n2 [^\n]*order #: timeout after #\n1 `, `ID +order-7\n`, `ERROR\n[^\n]*order-99[^\n]*\nFAILED[^\n]*\n[^\n]*order-7[^\n]*\n$`)
	r.has(r.dlq, "order-1", "order-7", "order-42", "order-99")
}

func (r *recipe) replay() {
	r.parkFour()
	r.next(0, "would replay 2 ", "replayed 2 ")
	r.has(r.queue, "order-7", "order-99")
	r.has(r.dlq, "order-1", "order-42")
}

func (r *recipe) correct() {
	originals := letters.OriginalsQueue(r.queue)
	r.t.Cleanup(func() { mq.Delete(r.t, originals) })
	r.must(os.WriteFile(filepath.Join(r.dir, "editor.sh"), []byte(`sed s/EURO/EUR/ "$1" >edited && mv edited "$1"`), 0o600))
	r.parkFour()
	r.next(0, "replayed the edited letter")
	if d := mq.Take(r.t, r.queue, 1)[0]; d.MessageId != "order-42" || string(d.Body) != `{"currency":"EUR"}` || d.Headers["tenant"] != "acme" {
		r.t.Errorf("it sent %+v", d)
	}
	r.next(0, `"EURO"`, "purged 1 original")
	r.holds(originals, 0)
	r.has(r.dlq, "order-1", "order-7", "order-99")
}

func (r *recipe) deleteOld() {
	r.parkFour()
	r.next(0, "exported 1 ", "purged 1 ")
	r.has(r.dlq, "order-7", "order-42", "order-99")
	if saved, err := os.ReadFile(filepath.Join(r.dir, "old.jsonl")); !strings.Contains(string(saved), `"id":"order-1"`) {
		r.t.Errorf("the export has %q: %v", saved, err)
	}
}

func (r *recipe) findPolicy() {
	r.names = append(r.names, "https://mq:15671", mq.ManagementURL(r.t))
	mq.SetPolicy(r.t, mq.Vhost(r.t), rig.Policy{Pattern: "^" + regexp.QuoteMeta(r.dlq) + "$", Definition: map[string]any{"message-ttl": 86400000}})
	r.next(6, "danger", "message-ttl", "rabbitmqctl set_policy")
}

func (r *recipe) pauseAndRetry() {
	var runs rig.Ledger
	r.cfg.RemoteControl, r.cfg.Retry = true, every(longWait, 2)
	w := r.run(func(_ context.Context, e *envelope.Envelope) error {
		if runs.Handled(e.ID) == 1 {
			return errBoom
		}
		return e.Ack()
	})
	id := mq.Fill(r.t, r.queue, 1)[0]
	r.retrying(1)
	r.next(0, "paused")
	r.await(w.Consumer, health.Paused)
	r.next(0, "resumed", "sent 1 waiting message")
	rig.Eventually(r.t, "the retry has run", func() bool { return runs.Times(id) == 2 })
}

func (r *recipe) cancelScheduled() {
	file := filepath.Join(r.dir, "shop.db")
	r.names = append(r.names, "postgres://operator:secret@db.example.com/shop", "'"+file+"'")
	v := newVault(r.bed, driverNamed("sqlite"), file).migrated()
	tx := v.begin()
	r.must(v.store.Enqueue(r.ctx, tx, v.later("unpaid/42", time.Hour)))
	r.must(v.store.Enqueue(r.ctx, tx, v.later("unpaid/43", 2*time.Hour)))
	r.must(tx.Commit())
	r.next(0, "unpaid/42", "unpaid/43", "cancelled unpaid/42")
	v.wantScheduled(nil, "", "unpaid/43")
}

func (r *recipe) retire() {
	r.blocks = slices.Repeat(r.blocks, 2)
	ids := mq.Fill(r.t, r.dlq, 1)
	r.next(1, "would refuse", "holds 1 dead letter", "was not retired")
	r.has(r.dlq, ids...)
	r.next(0, "would retire", "\nretired ")
	if mq.Exists(r.t, r.queue) || mq.Exists(r.t, r.dlq) {
		r.t.Error("a queue is left")
	}
}
