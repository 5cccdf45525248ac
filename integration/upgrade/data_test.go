package upgrade_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

// expect checks that the runs are those wanted, each as "body/attempt" and in any order, and have all
// that publish sent. It returns them by that name.
func expect(t *testing.T, runs []run, routingKey string, want ...string) map[string]run {
	t.Helper()
	var got []string
	named := map[string]run{}
	for _, r := range runs {
		name := fmt.Sprintf("%s/%d", r.Body, r.Attempt)
		got, named[name] = append(got, name), r
		if r.ID == "" || routingKey != "" && r.RoutingKey != routingKey || r.ContentType != "text/plain" || fmt.Sprint(r.Headers) != "map[tenant:acme]" {
			t.Errorf("a message changed on its way: %+v", r)
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("the runs were %q, want %q", got, want)
	}
	return named
}

func expectEmpty(t *testing.T, queues ...string) {
	t.Helper()
	for _, queue := range queues {
		rig.Eventually(t, queue+" is empty", func() bool { return mq.Ready(t, queue) == 0 })
	}
}

func TestMessagesRetriesAndDeadLettersCarryOver(t *testing.T) {
	begin(t)
	bothWays(t, func(t *testing.T, before, after *version) {
		rig.EachQueueType(t, func(t *testing.T, kind string) {
			t.Parallel()
			const delay = 3 * time.Second // long enough for the shared delay queues
			queue, export := mq.Queue(t), filepath.Join(t.TempDir(), "letters.jsonl")
			flags := []string{"-queue", queue, "-classic=" + strconv.FormatBool(kind == "classic"), "-delay", delay.String()}

			w := before.work(t, append(flags, "-limit", "3")...)
			before.publish(t, queue, []string{"dead a", "dead b", "retry c"})
			first := expect(t, w.finish(), queue, "dead a/1", "dead b/1", "retry c/1")
			before.publish(t, queue, []string{"waiting d", "waiting e"})
			succeed(t, "", before.ackq(t), "dlq", "export", queue, "--output", export)

			w = after.work(t, append(flags, "-mended")...)
			w.await(1 + 3)
			second := expect(t, w.runs(), queue, "retry c/2", "waiting d/1", "waiting e/1")
			failed, retried := first["retry c/1"], second["retry c/2"]
			if retried.ID != failed.ID || retried.At.Sub(failed.At) < delay {
				t.Errorf("%+v was retried as %+v, with a delay of %v", failed, retried, delay)
			}

			written, err := os.ReadFile(export)
			must(t, err)
			if read := succeed(t, "", after.ackq(t), "dlq", "export", queue); read != string(written) || strings.Count(read, "card declined") != 2 {
				t.Errorf("the dead letters were exported as\n%sand then as\n%s", written, read)
			}
			succeed(t, "", after.ackq(t), "dlq", "replay", queue)
			succeed(t, "", after.ackq(t), "publish", queue, "--from-export", "--file", export)
			w.await(1 + 7)
			again := w.stop()[3:]
			expect(t, again, queue, "dead a/1", "dead a/1", "dead b/1", "dead b/1")
			for _, r := range again {
				if want := first[r.Body+"/1"].ID; r.ID != want {
					t.Errorf("%q came back with the ID %s, want %s", r.Body, r.ID, want)
				}
			}
			expectEmpty(t, queue, queue+".dlq")
		})
	})
}

func TestASuspectCarriesOver(t *testing.T) {
	begin(t)
	bothWays(t, func(t *testing.T, before, after *version) {
		queue := mq.Queue(t)
		suspects := func() int {
			if !mq.Exists(t, queue+".suspects") {
				return 0
			}
			return mq.Ready(t, queue+".suspects")
		}
		before.work(t, "-queue", queue).stop()
		before.publish(t, queue, []string{"crash"})
		for crashes := 0; suspects() == 0; crashes++ {
			if code := before.work(t, "-queue", queue).wait(); code != 3 || crashes == 8 {
				t.Fatalf("after %d crashes there is no suspect, and the worker exited with %d", crashes, code)
			}
			rig.Eventually(t, "the message is back", func() bool { return mq.Ready(t, queue)+suspects() > 0 })
		}

		expect(t, after.work(t, "-queue", queue, "-mended", "-limit", "1").finish(), queue, "crash/1")
		expectEmpty(t, queue, queue+".suspects", queue+".dlq")
	})
}

// superStream returns a name for the worker's -stream, and deletes what it declares when the test ends.
func superStream(t *testing.T) string {
	name := mq.Exchange(t)
	t.Cleanup(func() {
		ch := mq.Channel(t)
		for _, queue := range []string{name + "-0", name + "-1", name + "@g.dlq"} {
			mq.Delete(t, queue)
		}
		for _, exchange := range []string{name + "@g.dlx", name + "-0@g.started", name + "-1@g.started"} {
			must(t, ch.ExchangeDelete(exchange, false, false))
		}
	})
	return name
}

func TestStreamPositionsCarryOver(t *testing.T) {
	begin(t)
	for store, flags := range map[string]func(t *testing.T) []string{
		"file":   func(t *testing.T) []string { return []string{"-file", filepath.Join(t.TempDir(), "offsets.json")} },
		"sqlite": func(t *testing.T) []string { return []string{"-db", filepath.Join(t.TempDir(), "ackq.db")} },
		"broker": func(t *testing.T) []string { return []string{"-stream-url", mq.StreamURL(t)} },
	} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			bothWays(t, func(t *testing.T, before, after *version) {
				name := superStream(t)
				flags := append(flags(t), "-stream", name)

				w := before.work(t, append(flags, "-limit", "3")...)
				before.publish(t, name, []string{"old ann", "dead ann"}, "--partition-key", "ann")
				before.publish(t, name, []string{"old bob"}, "--partition-key", "bob")
				first := expect(t, w.finish(), "", "old ann/1", "dead ann/1", "old bob/1")
				if first["old ann/1"].Stream == first["old bob/1"].Stream {
					t.Fatal("the two keys must be in different partitions")
				}
				before.publish(t, name, []string{"waiting ann"}, "--partition-key", "ann")
				after.publish(t, name, []string{"new ann"}, "--partition-key", "ann")
				after.publish(t, name, []string{"new bob"}, "--partition-key", "bob")

				// A lost position would bring an old message first.
				for _, r := range expect(t, after.work(t, append(flags, "-limit", "3")...).finish(), "", "waiting ann/1", "new ann/1", "new bob/1") {
					if _, key, _ := strings.Cut(r.Body, " "); r.RoutingKey != key || r.Stream != first["old "+key+"/1"].Stream {
						t.Errorf("the key %s was in %s, and now gives %+v", key, first["old "+key+"/1"].Stream, r)
					}
				}
				written, read := succeed(t, "", before.ackq(t), "dlq", "export", name+"@g"), succeed(t, "", after.ackq(t), "dlq", "export", name+"@g")
				if read != written || !strings.Contains(read, "dead ann") {
					t.Errorf("the dead letter was exported as\n%sand then as\n%s", written, read)
				}
			})
		})
	}
}

func TestOldAndNewReadersShareAGroup(t *testing.T) {
	begin(t)
	bothWays(t, func(t *testing.T, before, after *version) {
		name := superStream(t)
		flags := []string{"-stream", name, "-db", filepath.Join(t.TempDir(), "ackq.db")}
		var want []string
		send := func(step string) {
			for _, key := range []string{"ann", "bob"} {
				before.publish(t, name, []string{step + " " + key}, "--partition-key", key)
				want = append(want, step+" "+key+"/1")
			}
		}
		first := before.work(t, flags...)
		send("alone")
		first.await(1 + 2)
		second := after.work(t, flags...)
		awaitRuns := func() {
			rig.Eventually(t, "all is read", func() bool { return len(first.runs())+len(second.runs()) >= len(want) })
		}
		send("together")
		awaitRuns()
		first.stop()
		send("afterwards")
		awaitRuns()
		expect(t, append(first.runs(), second.stop()...), "", want...)
	})
}

// payment is a message with the properties that publish gives, and an ID that an inbox knows again.
func payment(body string) amqp.Publishing {
	return amqp.Publishing{MessageId: "id of " + body, Body: []byte(body), ContentType: "text/plain", Headers: amqp.Table{"tenant": "acme"}}
}

// forwarded takes messages from a queue until each body has come, and returns the bodies in order. A relay may
// send a row twice, under one ID; that counts once.
func forwarded(t *testing.T, queue string, distinct int) (bodies []string) {
	t.Helper()
	ids := map[string]bool{}
	for len(ids) < distinct || mq.Ready(t, queue) > 0 {
		for _, d := range mq.Take(t, queue, max(1, distinct-len(ids))) {
			if d.ContentType != "text/plain" || d.Headers["tenant"] != "acme" {
				t.Errorf("a message changed in the outbox: %+v", d)
			}
			if !ids[d.MessageId] {
				ids[d.MessageId], bodies = true, append(bodies, string(d.Body))
			}
		}
	}
	return bodies
}

func TestTheInboxAndOutboxCarryOver(t *testing.T) {
	begin(t)
	bothWays(t, func(t *testing.T, before, after *version) {
		queue, out := mq.Queue(t), mq.Queue(t)
		mq.Declare(t, out, "classic", nil)
		flags := []string{"-queue", queue, "-db", filepath.Join(t.TempDir(), "ackq.db"), "-forward", out}

		w := before.work(t, append(flags, "-limit", "2")...)
		mq.Publish(t, "", queue, payment("a"), payment("b"))
		expect(t, w.finish(), queue, "a/1", "b/1")

		mq.Publish(t, "", queue, payment("a"), payment("b"), payment("c"))
		w = after.work(t, append(flags, "-relay")...)
		if got := forwarded(t, out, 3); !slices.Equal(got, []string{"a", "b", "c"}) {
			t.Errorf("the outbox sent %q", got)
		}
		expect(t, w.stop(), queue, "c/1")
		expectEmpty(t, queue, queue+".dlq")
	})
}

// Each message comes twice and fails once. Both workers have an inbox and a relay on the same tables,
// which the present one upgrades while the release is running.
func TestOldAndNewWorkersShareAQueueAndTables(t *testing.T) {
	begin(t)
	queue, out := mq.Queue(t), mq.Queue(t)
	mq.Declare(t, out, "classic", nil)
	flags := []string{"-queue", queue, "-db", filepath.Join(t.TempDir(), "ackq.db"), "-forward", out, "-relay", "-delay", "2s"}
	present.build(t, "worker")
	older := release.work(t, flags...)
	newer := present.work(t, flags...)
	rig.Eventually(t, "both consume", func() bool { return mq.Consumers(t, queue) >= 2 })

	var sent []string
	var messages []amqp.Publishing
	for i := range 41 {
		body := fmt.Sprintf("retry %02d", i)
		sent, messages = append(sent, body), append(messages, payment(body), payment(body))
	}
	mq.Publish(t, "", queue, messages...)
	got := forwarded(t, out, len(sent))
	if slices.Sort(got); !slices.Equal(got, sent) {
		t.Errorf("the outbox sent %q, want %q", got, sent)
	}
	// The copy that comes second goes to no handler, so this waits for the count of the delay queues.
	rig.Eventually(t, "no retry waits", func() bool {
		status := succeed(t, "", present.ackq(t), "status", queue, "--json")
		return strings.Contains(status, `"ready":0,`) && strings.Contains(status, `"retrying":0,`)
	})

	var succeeded []string
	for name, w := range map[string]*process{"old": older, "new": newer} {
		runs := w.stop()
		if len(runs) == 0 {
			t.Errorf("the %s worker got no message", name)
		}
		for _, r := range runs {
			if r.Attempt > 1 {
				succeeded = append(succeeded, r.Body)
			}
		}
	}
	if slices.Sort(succeeded); !slices.Equal(succeeded, sent) {
		t.Errorf("these succeeded: %q, want %q", succeeded, sent)
	}
	expectEmpty(t, queue+".dlq")
}
