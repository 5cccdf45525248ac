package check_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ackq/ackq/check"
)

const (
	ownExit  = "ackq.delay.to.8e35c2cd3bf6641b.retry.0ms"
	keyExit  = "ackq.delay.to.0123456789abcdef.7.retry.0ms"
	restExit = "ackq.delay.to.0123456789abcdef.rest.retry.0ms"
)

// delayQueue adds a delay queue as ackq declares it, with messages that are due. It has no key of its own for "".
func (a *api) delayQueue(name, exchange, key string, due int) *api {
	args := def{"x-delivery-limit": 2147483647, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", "x-dead-letter-exchange": exchange}
	if key != "" {
		args["x-dead-letter-routing-key"] = key
	}
	return a.add("queues/%2F", def{"name": name, "type": "quorum", "durable": true, "arguments": args, "messages": due + 100, "messages_dlx": due})
}

// history sets how many messages of a queue were due in each sample, the oldest first. Another 100 were not.
func (a *api) history(queue string, due ...int) *api {
	var all, ready []def
	for _, n := range slices.Backward(due) {
		all, ready = append(all, def{"sample": n + 100}), append(ready, def{"sample": 100})
	}
	return a.set("queues/%2F/"+queue, def{"messages_details": def{"samples": all}, "messages_ready_details": def{"samples": ready}})
}

func noLevels() []string {
	return []string{"warning ackq.delay.in configure", "warning ackq.delay.in read", "warning ackq.delay.in write"}
}

func TestSharedQueues(t *testing.T) {
	v4 := func() *api { return newAPI("4.2.5") }
	exits := func() *api { return v4().delayQueue(keyExit, "x", "k", 0).delayQueue(restExit, "x", "", 0) }
	queues := func(a *api, n int) *api { return a.add("vhost-limits/%2F", def{"value": def{"max-queues": n}}) }
	tiers := func() *api {
		a := v4()
		for _, tier := range []string{"1s", "2s", "4s", "8s"} {
			a.delayQueue("q.retry."+tier, "", "q", 0)
		}
		return a
	}
	const ownOnly = `^(q|amq\.default)`
	expires, key := def{"expires": 3600000}, def{"dead-letter-routing-key": "k"}
	noDeclare, two := check.Config{NoDeclare: true}, check.Config{Queues: []check.Queue{{Name: "q"}, {Name: "r"}}}
	for name, c := range map[string]struct {
		api  *api
		cfg  check.Config
		want []string
		says string
	}{
		"protected":           {api: exits().policy("p", `^ackq.*[^k]$`, 0, expires).policy("ackq", protective, 1000, def{"overflow": "reject-publish"})},
		"high levels on 3.13": {api: newAPI("3.13.7").policy("p", "high", 0, expires), want: onAll("danger", "expires", "ackq.delay.retry.high.125ms")},
		"an exit":             {api: exits().policy("p", `\.7\.`, 0, expires), want: []string{"danger " + keyExit + " expires"}},
		"early": {api: v4().policy("p", `^ackq\.delay\.retry`, 0, def{"message-ttl": 500}), want: []string{"warning ackq.delay.retry.1s message-ttl"},
			says: "any other consumer gets it early"},
		"a full level":     {api: v4().policy("p", `^ackq\.delay\.retry`, 0, def{"max-length": 5}), want: onAll("warning", "max-length", levels), says: "of every queue"},
		"a full exit":      {api: v4().policy("p", `\.to\.`, 0, def{"max-length": 5}), want: onAll("warning", "max-length", ownExit), says: "of every queue"},
		"a key on a level": {api: exits().policy("p", `^ackq\.delay\.retry`, 0, key), want: onAll("danger", "dead-letter-routing-key", levels)},
		"a key on exits":   {api: exits().policy("p", `\.to\.`, 0, key), want: onAll("danger", "dead-letter-routing-key", restExit)},

		"not declared":        {api: v4().declared().policy("p", "^ackq", 0, expires), cfg: check.Config{NoDeclare: true, Queues: []check.Queue{{Name: "q"}}}},
		"used by a publisher": {api: v4().declared().delayQueue(levels, "ackq.delay.out", "", 0).policy("p", "^ackq", 0, expires), cfg: noDeclare, want: onAll("danger", "expires", levels)},

		"no levels":   {api: v4().permit(ownOnly, ownOnly, ownOnly), want: noLevels(), says: "twice its delay"},
		"no exits":    {api: v4().permit(".*", `^(?!ackq.delay.to)`, ".*"), cfg: two, want: onAll("warning", "write", ownExit), says: "and 1 more"},
		"no counting": {api: v4().permit(`^(?!.*count)`, ".*", ".*"), want: onAll("warning", "configure", counts), says: "status"},

		// Each queue takes 4 with its exit, and the vhost 9.
		"no room for two":    {api: queues(v4(), 16), cfg: two, want: []string{"danger max-queues"}},
		"room for two":       {api: queues(v4(), 17), cfg: two, want: []string{"warning max-queues"}},
		"the old tiers":      {api: queues(tiers(), 7), want: []string{"warning max-queues"}},
		"denied, no room":    {api: queues(v4(), 6).permit(ownOnly, ownOnly, ownOnly), want: append(noLevels(), "danger max-queues")},
		"denied, some room":  {api: queues(v4(), 7).permit(ownOnly, ownOnly, ownOnly), want: append(noLevels(), "warning max-queues")},
		"room for all there": {api: queues(v4(), 100), cfg: two},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if report := c.api.expect(t, c.cfg, c.want...); !strings.Contains(fmt.Sprint(report.Findings), c.says) {
				t.Errorf("no %q in %v", c.says, report.Findings)
			}
		})
	}
}

func TestSharedQueuesAreReportedOnce(t *testing.T) {
	cfg := check.Config{Queues: []check.Queue{{Name: "q"}, {Name: "r"}}}
	for name, c := range map[string]struct {
		definition def
		commands   int
	}{
		"the protective policy": {def{"expires": 3600000}, 1},
		"exceptions":            {def{"expires": 3600000, "queue-leader-locator": "balanced"}, 3},
	} {
		a := newAPI("4.2.5").delayQueue(keyExit, "x", "k", 0).policy("p", ".*", 0, c.definition)
		report, _ := a.run(t, cfg)
		report.Findings = slices.DeleteFunc(report.Findings, func(f check.Finding) bool { return !strings.HasPrefix(f.Queue, "ackq.delay.") })
		all := commands(report)
		if len(report.Findings) != 3 || len(all) != c.commands || len(strings.Join(all, "")) > 600 {
			t.Errorf("%s: %v\n%s", name, report.Findings, strings.Join(all, "\n"))
		}
		for _, command := range all {
			a.obey(t, command)
		}
		if report, _ = a.delayQueue(restExit, "x", "", 0).run(t, cfg); strings.Contains(brief(report), "ackq.delay") {
			t.Errorf("%s: with one more exit, %s is left", name, brief(report))
		}
	}
}

func TestUndeliveredMessages(t *testing.T) {
	v4 := func() *api { return newAPI("4.2.5") }
	toQ := func(history ...int) *api {
		return v4().declared().delayQueue(delays, "", "q", 3).history(delays, history...)
	}
	bound := func(exchange string) *api { return v4().add("exchanges/%2F", def{"name": exchange}) }
	letters := func(n int) *api {
		return v4().add("queues/%2F", def{"name": sharedDLQ, "type": "classic", "durable": true, "messages": n})
	}
	const high = "ackq.delay.retry.high.4s"
	for name, c := range map[string]struct {
		api         *api
		queue, says string
	}{
		"not due":         {api: v4().delayQueue(delays, "", "q", 0)},
		"another queue's": {api: v4().delayQueue("r.retry.125ms", "", "r", 3)},
		"passing":         {api: toQ(2, 5, 1, 4, 4, 9, 3)},
		"new":             {api: toQ(0, 0, 0, 0, 0, 3, 3)},
		"no history":      {api: toQ(3)},
		"no letters":      {api: letters(0)},
		"no queue":        {v4().delayQueue("q.retry.2s", "", "q", 1), "q.retry.2s", `1 message past due for queue "q"; that does not exist`},
		"a full queue":    {toQ(1, 1, 2, 3, 3, 3, 3), delays, `3 messages past due for queue "q"; make room`},
		"no exchange":     {v4().delayQueue(keyExit, "x", "k", 3), keyExit, `exchange "x"; that does not exist`},
		"no binding":      {bound("x").delayQueue(keyExit, "x", "k", 3).history(keyExit, 3, 3, 3, 3, 3, 3, 3), keyExit, `bind a queue for the key "k"`},
		"a blocked level": {bound("ackq.delay.out").delayQueue(levels, "ackq.delay.out", "", 3).history(levels, 3, 3, 3, 3, 3, 3, 3), levels, "refuses them"},
		"a deleted level": {bound("ackq.delay.retry.high.2s").delayQueue(high, "ackq.delay.retry.high.2s", "", 3).history(high, 3, 3, 3, 3, 3, 3, 3),
			high, `"ackq.delay.retry.high.125ms" does not exist`},
		"a deleted exchange": {v4().delayQueue(high, "ackq.delay.retry.high.2s", "", 3), high, "over 5s from now, with a priority over 4"},
		"letters":            {letters(2), sharedDLQ, `"ackq dlq replay ackq.delay --all-queues"`},
		"an unseen number":   {toQ().set("queues/%2F/"+delays, 500), "", "could not read"},
	} {
		report, err := c.api.run(t, check.Config{})
		want := ""
		if c.says != "" {
			want = strings.Join(strings.Fields("warning "+c.queue+" undelivered"), " ")
		}
		if err != nil || brief(report) != want || !strings.Contains(fmt.Sprint(report.Findings), c.says) {
			t.Errorf("%s: want %q with %q, got %v and %v", name, want, c.says, report.Findings, err)
		}
	}
}
