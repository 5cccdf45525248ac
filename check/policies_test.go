package check_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/stream"
)

const (
	protective = `\.(dlq|dlq\.changes|suspects|retry\.(high\.)?[0-9]+m?s)$`
	delays     = "q.retry.125ms"

	// The first of each kind of shared queue.
	levels    = "ackq.delay.retry.125ms"
	counts    = "ackq.delay.count.retry.16s"
	sharedDLQ = "ackq.delay.dlq"
)

// expect checks the findings, the error, and that the commands leave nothing that has a command.
func (a *api) expect(t *testing.T, cfg check.Config, want ...string) check.Report {
	t.Helper()
	report, err := a.run(t, cfg)
	want = slices.Sorted(slices.Values(want)) // a copy, since parallel cases share one slice
	if got := brief(report); got != strings.Join(want, ", ") {
		t.Fatalf("found %s\n want %s\n%v", got, strings.Join(want, ", "), report.Findings)
	}
	for target, level := range map[error]check.Level{check.ErrDanger: check.Danger, check.ErrUnchecked: check.Unchecked} {
		if errors.Is(err, target) != slices.ContainsFunc(report.Findings, func(f check.Finding) bool { return f.Level == level }) {
			t.Fatalf("with %s the error is %v", brief(report), err)
		}
	}
	for _, command := range commands(report) {
		a.obey(t, command)
	}
	after, _ := a.run(t, cfg)
	for _, f := range after.Findings {
		if f.Command != "" && (f.Level == check.Danger || slices.ContainsFunc(report.Findings, func(old check.Finding) bool { return old.String() == f.String() })) {
			t.Errorf("after %q: %v", commands(report), f)
		}
	}
	return report
}

func onAll(level, key string, queues ...string) (lines []string) {
	for _, queue := range queues {
		lines = append(lines, level+" "+queue+" "+key)
	}
	return lines
}

func TestEachKeyOnEverything(t *testing.T) {
	unconfirmed := onAll("danger", "overflow", "q", delays, "q.suspects", levels)
	for _, c := range []struct {
		key      string
		value    any
		operator bool // it can be an operator policy's too
		want     []string
	}{
		{"expires", 3600000, true, append(onAll("danger", "expires", "q", "q.dlq", delays, "q.suspects", levels, sharedDLQ), "warning "+counts+" expires")},
		{"message-ttl", 3000, true, append(onAll("warning", "message-ttl", "q", "q.dlq.changes", "q.retry.4s", "q.suspects", "ackq.delay.retry.4s", counts),
			onAll("danger", "message-ttl", "q.dlq", sharedDLQ)...)},
		{"max-length", 5, true, onAll("warning", "max-length", "q", "q.dlq", "q.dlq.changes", delays, "q.suspects", levels, counts, sharedDLQ)},
		{"max-length-bytes", 5, true, onAll("warning", "max-length-bytes", "q", "q.dlq", delays, "q.suspects", levels, counts, sharedDLQ)},
		{"overflow", "drop-head", true, unconfirmed},
		{"overflow", "reject-publish-dlx", true, unconfirmed},
		{"overflow", "reject-publish", true, nil},
		{"delivery-limit", 5, true, append(onAll("warning", "delivery-limit", "q", "q.suspects"), onAll("danger", "delivery-limit", "q.dlq", sharedDLQ)...)},
		{"delivery-limit", -1, true, nil},
		{"consumer-timeout", 60000, false, onAll("warning", "consumer-timeout", "q", "q.dlq", "q.suspects", sharedDLQ)},
		{"consumer-timeout", 3600000, false, nil},
		{"consumer-disconnected-timeout", 600000, false, onAll("warning", "consumer-disconnected-timeout", "q", "q.suspects")},
		{"consumer-disconnected-timeout", 1000, false, nil},
		{"delayed-retry-type", "all", false, onAll("warning", "delayed-retry-type", "q", "q.dlq", "q.suspects", sharedDLQ)},
		{"delayed-retry-type", "disabled", false, nil},
		{"alternate-exchange", "other", false, onAll("warning", "alternate-exchange", "q.dlx", "ackq.delay.in")},
		{"federation-upstream-set", "all", false, onAll("warning", "federation-upstream-set", "q.dlq", delays, "q.suspects", levels, sharedDLQ)},
		{"x-of-a-plugin", true, false, onAll("warning", "x-of-a-plugin", "q", "q.dlq", delays, "q.suspects", levels, sharedDLQ)},
		{"dead-letter-routing-key", "k", false, onAll("warning", "dead-letter-routing-key", levels)},
		{"dead-letter-exchange", "other", false, nil}, {"dead-letter-strategy", "at-most-once", false, nil},
		{"delayed-retry-min", 5, false, nil}, {"delayed-retry-max", 5, false, nil}, {"max-in-memory-length", 5, true, nil}, {"max-in-memory-bytes", 5, true, nil},
		{"queue-mode", "lazy", false, nil}, {"queue-version", 2, true, nil}, {"queue-leader-locator", "balanced", false, nil}, {"target-group-size", 3, true, nil},
		{"max-age", "1s", false, nil}, {"stream-max-segment-size-bytes", 5, false, nil}, {"stream-filter-size-bytes", 16, false, nil}, {"initial-cluster-size", 1, false, nil},
	} {
		t.Run(fmt.Sprint(c.key, "=", c.value), func(t *testing.T) {
			t.Parallel()
			report := newAPI("4.3.5").policy("p", ".*", 0, def{c.key: c.value}).expect(t, check.Config{}, c.want...)
			if c.operator {
				report = newAPI("4.3.5").operator("p", ".*", def{c.key: c.value}).expect(t, check.Config{}, c.want...)
			}
			for _, f := range report.Findings {
				if f.Policy != "p" || f.Operator != c.operator {
					t.Errorf("blames %q, operator %t: %v", f.Policy, f.Operator, f)
				}
			}
		})
	}
}

func TestPolicies(t *testing.T) {
	on := func(options broker.QueueOptions) check.Config {
		return check.Config{Queues: []check.Queue{{Name: "q", Options: options}}}
	}
	of := func(options stream.Options) check.Config {
		return check.Config{Streams: []check.Stream{{Name: "s", Group: "g", Options: options}}}
	}
	named := func(name string) check.Config { return check.Config{Queues: []check.Queue{{Name: name}}} }
	v4 := func() *api { return newAPI("4.2.5") }
	expires, limit := def{"expires": 3600000}, def{"max-length": 5}
	superStream := func() *api {
		return v4().add("exchanges/%2F", def{"name": "s", "type": "direct", "arguments": def{"x-super-stream": true}}).queue("s-eu", "stream", nil).
			add("exchanges/%2F/s/bindings/source", def{"destination": "s-eu", "destination_type": "queue"})
	}
	for name, c := range map[string]struct {
		api  *api
		cfg  check.Config
		want []string
	}{
		"bare":                       {api: v4()},
		"released dlq":               {api: v4().released()},
		"released dlq with a limit":  {api: v4().released().policy("p", "q.dlq$", 0, limit), want: []string{"danger q.dlq max-length"}},
		"and the operator's limit":   {api: v4().released().operator("p", "q.dlq$", limit), want: []string{"danger q.dlq max-length"}},
		"drop-head with a limit":     {api: v4().operator("o", "q.dlq$", def{"overflow": "drop-head"}).policy("p", "q.dlq$", 0, limit), want: []string{"danger q.dlq max-length", "danger q.dlq overflow"}},
		"protected":                  {api: v4().released().policy("p", `^q\.`, 0, expires).policy("ackq", protective, 1000, def{"overflow": "reject-publish"})},
		"protection outranked":       {api: v4().policy("p", "q.dlq$", 2000, expires).policy("ackq", protective, 1000, def{"overflow": "reject-publish"}), want: []string{"danger q.dlq expires"}},
		"protection tied":            {api: v4().policy("ackq", protective, 0, def{"overflow": "reject-publish"}).policy("p", "q.dlq$", 0, expires), want: []string{"danger q.dlq expires"}},
		"protection passed over":     {api: v4().policy("p", "q.dlq$", 0, expires).policy("ackq", protective, 1000, def{"queue-mode": "lazy"}), want: []string{"danger q.dlq expires"}},
		"protection under operator":  {api: v4().operator("p", "q.dlq$", expires).policy("ackq", protective, 1000, def{"overflow": "reject-publish"}), want: []string{"danger q.dlq expires"}},
		"unsupported key":            {api: v4().policy("p", ".*", 0, def{"expires": 3600000, "ha-mode": "all"}), want: []string{"warning " + counts + " expires"}},
		"apply-to":                   {api: v4().addPolicy("policies", "p", "^q", "classic_queues", 0, expires).addPolicy("policies", "x", ".*", "exchanges", 0, expires)},
		"classic":                    {v4().addPolicy("policies", "p", "^q", "classic_queues", 0, expires), on(broker.QueueOptions{Type: broker.Classic}), []string{"danger q expires"}},
		"classic with a limit":       {v4().policy("p", "^q$", 0, limit), on(broker.QueueOptions{Type: broker.Classic}), []string{"danger q max-length"}},
		"one tier":                   {api: v4().policy("p", `q.retry\.16s`, 0, expires), want: []string{"danger q.retry.16s expires"}},
		"high tiers":                 {api: v4().policy("p", `^q.*high`, 0, expires), want: []string{"danger q.retry.high.125ms expires"}},
		"no high tiers on 3.13":      {api: newAPI("3.13.7").policy("p", `^q.*high\.1s`, 0, expires)},
		"look-ahead":                 {api: v4().policy("p", `^(?!.*\.(retry|suspects))q.`, 0, expires), want: []string{"danger q.dlq expires"}},
		"bytes, not runes":           {v4().policy("p", `^..$`, 0, expires), named("é"), []string{"danger é expires"}},
		"recursion":                  {api: v4().policy("p", `^(a(?1)?b)$`, 0, expires), want: []string{"unchecked pattern"}},
		"an escape of PCRE's":        {api: v4().policy("p", `^q\N+`, 0, expires), want: []string{"unchecked pattern"}},
		"asked for":                  {cfg: on(broker.QueueOptions{MaxLength: 5, DropOldest: true, MessageTTL: time.Second, Args: def{"x-expires": 5}}), api: v4()},
		"below what was asked for":   {v4().policy("p", "^q$", 0, limit), on(broker.QueueOptions{MaxLength: 9, DropOldest: true}), []string{"danger q max-length"}},
		"no dead letters":            {v4().policy("p", "^q$", 0, def{"message-ttl": 5}), on(broker.QueueOptions{NoDeadLetter: true}), []string{"danger q message-ttl"}},
		"another's quorum queue":     {api: v4().queue("q", "quorum", nil), want: []string{"danger q delivery-limit"}},
		"the same on 3.13":           {api: newAPI("3.13.7").queue("q", "quorum", nil)},
		"another's dlq":              {api: v4().queue("q.dlq", "quorum", def{"x-message-ttl": 5}), want: []string{"danger q.dlq delivery-limit", "danger q.dlq x-message-ttl"}},
		"another's delay queue":      {api: v4().queue("q.retry.1s", "classic", nil), want: []string{"danger q.retry.1s dead-letter-strategy"}},
		"mirrors":                    {api: newAPI("3.13.7").queue("q", "classic", nil).policy("p", ".*", 0, def{"ha-mode": "all"}), want: []string{"danger q ha-mode"}},
		"not durable":                {api: v4().add("queues/%2F", def{"name": "q", "type": "classic"}), want: []string{"danger q durable"}},
		"nothing is declared":        {v4(), check.Config{NoDeclare: true}, onAll("danger", "missing", "q", "q.dlq", "q.dlx", "q.retry.1s")},
		"stream, policy for queues":  {v4().policy("p", "^s$", 0, def{"max-length-bytes": 5}), of(stream.Options{}), []string{"danger s max-length-bytes"}},
		"stream, policy for streams": {v4().policy("p", ".*", 0, def{"max-age": "7D"}), of(stream.Options{}), []string{"warning s max-age"}},
		"stream, shorter":            {v4().policy("p", ".*", 0, def{"max-age": "1h"}), of(stream.Options{MaxAge: 2 * time.Hour, Partitions: 2}), onAll("danger", "max-age", "s-0", "s-1")},
		"stream, longer":             {v4().policy("p", ".*", 0, def{"max-age": "1D"}), of(stream.Options{MaxAge: 2 * time.Hour}), nil},
		"stream, a group":            {v4().queue("s", "stream", nil).policy("p", ".*", 0, expires), named("s@g"), []string{"danger s@g.dlq expires"}},
		"stream, all groups": {v4().queue("s", "stream", nil).queue("s@g.dlq", "classic", nil).policy("p", "dlq$", 0, expires), named("s"),
			onAll("danger", "expires", "s@g.dlq", "s@ungrouped.dlq")},
		"named partitions": {superStream().policy("p", "eu", 0, def{"max-length-bytes": 5}), named("s"), []string{"danger s-eu max-length-bytes"}},
		"a shared dead-letter queue": {v4().add("exchanges/%2F", def{"name": "dead", "type": "fanout"}).queue("letters", "classic", nil).policy("p", "^l", 0, limit).
			add("exchanges/%2F/dead/bindings/source", def{"destination": "letters", "destination_type": "queue"}),
			on(broker.QueueOptions{DeadLetterExchange: "dead"}), []string{"danger letters max-length"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.api.expect(t, c.cfg, c.want...)
		})
	}
}

func TestTheBrokersWordWins(t *testing.T) {
	dlq := def{"name": "q.dlq", "type": "classic", "durable": true, "policy": "low", "effective_policy_definition": def{"expires": 5}}
	report, _ := newAPI("4.2.5").policy("high", "dlq$", 9, def{"overflow": "reject-publish"}).policy("low", "nothing", 0, def{}).add("queues/%2F", dlq).run(t, check.Config{})
	if brief(report) != "danger q.dlq expires" || report.Findings[0].Policy != "low" {
		t.Fatal(report.Findings)
	}
}

func TestACommandKeepsOtherSettings(t *testing.T) {
	expires := def{"expires": 3600000}
	for name, c := range map[string]struct {
		api  *api
		want string
	}{
		"nothing to keep": {newAPI("4.2.5").policy("p", "dlq$", 1500, expires), `1501 ackq '` + protective + `' '{"overflow":"reject-publish"}'`},
		"another key":     {newAPI("4.2.5").policy("p", "dlq$", 0, def{"expires": 5, "target-group-size": 5}), `1001 ackq-q.dlq '^q\.dlq$' '{"target-group-size":5}'`},
		"a mere warning":  {newAPI("4.2.5").policy("p", "^q$", 3, def{"expires": 5, "max-length": 9}), `4 ackq-q '^q$' '{"max-length":9}'`},
		"another's queue": {newAPI("4.2.5").policy("p", "dlq$", 0, expires).queue("theirs.dlq", "classic", nil), `ackq-q.dlq '^q\.dlq$'`},
		"another policy":  {newAPI("4.2.5").policy("p", "retry", 0, expires).policy("cap", "dlq$", 0, def{"max-length": 9}), `ackq-q.retry '^q\.retry\.(high\.)?[0-9]+m?s$'`},
		"its name taken":  {newAPI("4.2.5").policy("p", "dlq$", 0, expires).policy("ackq", "^other$", 0, expires), `ackq-q.dlq `},
	} {
		if report, _ := c.api.run(t, check.Config{}); !strings.Contains(report.Findings[0].Command, c.want) {
			t.Errorf("%s: the command is %s, want %s", name, report.Findings[0].Command, c.want)
		}
	}
}

// The seed is fixed so that a run can be repeated. Pass -rapid.seed=0 for a new one.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func TestCommandsRemoveEveryDanger(t *testing.T) {
	keys := []def{
		{"expires": 5000}, {"message-ttl": 3000}, {"max-length": 5}, {"max-length-bytes": 5}, {"overflow": "drop-head"},
		{"overflow": "reject-publish"}, {"delivery-limit": 5}, {"target-group-size": 3}, {"queue-version": 2},
	}
	patterns := []string{".*", "^q$", "dlq$", "retry", `\.1s$`, protective, `^ackq\.delay\.`, `\.to\.`}
	rapid.Check(t, func(r *rapid.T) {
		a := newAPI(rapid.SampledFrom([]string{"3.13.7", "4.3.5"}).Draw(r, "version"))
		if rapid.Bool().Draw(r, "released") {
			a.released()
		}
		if rapid.Bool().Draw(r, "scheduled") {
			a.delayQueue(keyExit, "x", "k", 0)
		}
		if kind := rapid.SampledFrom([]string{"", "classic", "quorum"}).Draw(r, "existing"); kind != "" {
			a.queue("q", kind, nil)
		}
		for i := range rapid.IntRange(1, 4).Draw(r, "policies") {
			definition := def{}
			for _, one := range rapid.SliceOfN(rapid.SampledFrom(keys), 1, 3).Draw(r, "keys") {
				for key, value := range one {
					definition[key] = value
				}
			}
			a.addPolicy(rapid.SampledFrom([]string{"policies", "operator-policies"}).Draw(r, "layer"), fmt.Sprint("p", i),
				rapid.SampledFrom(patterns).Draw(r, "pattern"), "queues", rapid.SampledFrom([]int{0, 1, 1000}).Draw(r, "priority"), definition)
		}
		report, _ := a.run(t, check.Config{})
		report.Findings = slices.DeleteFunc(report.Findings, func(f check.Finding) bool { return f.Level != check.Danger })
		for _, command := range commands(report) {
			a.obey(t, command)
		}
		if _, err := a.run(t, check.Config{}); err != nil {
			r.Fatalf("after %s\n%v", strings.Join(commands(report), "\n"), err)
		}
	})
}
