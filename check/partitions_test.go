package check_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/stream"
)

// counted adds the record that q has n partitions.
func (a *api) counted(n int) *api {
	for _, name := range []string{"q", "q.partitions", fmt.Sprint("q.partitions.", n)} {
		a.add("exchanges/%2F", def{"name": name})
	}
	return a
}

func inPartitions(n int) check.Config {
	return check.Config{Queues: []check.Queue{{Name: "q", Partitions: n}}}
}

func TestWhatPartitionsNeed(t *testing.T) {
	v4 := func() *api { return newAPI("4.2.5") }
	without := func(pattern string) *api { return v4().permit("^(?!"+pattern+")", ".*", ".*") }
	channels := func(n int) *api { return v4().add("user-limits/guest", def{"value": def{"max-channels": n}}) }
	queues := func(n int) *api { return v4().add("vhost-limits/%2F", def{"value": def{"max-queues": n}}) }
	group := check.Config{Streams: []check.Stream{{Name: "s", Group: "g", Options: stream.Options{Partitions: 2}}}}
	noDeclare := inPartitions(3)
	noDeclare.NoDeclare = true
	for name, c := range map[string]struct {
		api  *api
		cfg  check.Config
		want string
	}{
		"a bare broker":          {v4(), inPartitions(3), ""},
		"another count":          {v4().counted(2), inPartitions(3), "danger q partitions"},
		"not declared":           {v4(), noDeclare, "danger q missing, danger q partitions, danger q.dlq missing, danger q.dlx missing, warning q-0.retry.1s missing"},
		"the count is found":     {v4().counted(3).policy("p", "^q-2$", 0, def{"expires": 5}), inPartitions(0), "danger q-2 expires"},
		"a plain queue is first": {v4().counted(3).declared().policy("p", "^q-2$", 0, def{"expires": 5}), inPartitions(0), ""},
		"an alternate exchange":  {v4().policy("p", "^q$", 0, def{"alternate-exchange": "x"}), inPartitions(3), "warning q alternate-exchange"},
		"notes expire":           {v4().policy("p", "handover$", 0, def{"message-ttl": 5}), inPartitions(3), "warning q-0.handover message-ttl"},
		"no partitions":          {without(`q-\d$`), inPartitions(3), "danger q-0 configure"},
		"no markers":             {without(`q\.partitions`), inPartitions(3), "danger q.partitions configure, danger q.partitions.3 configure"},
		"no notes":               {without(`.*handover`), inPartitions(3), "warning q-0.handover configure"},
		"no members":             {without(`q\.member`), inPartitions(3), "warning q.member.42 configure, warning q.members configure"},
		"no members of a stream": {without(`s@g\.member`), group, "warning s@g.member.42 configure, warning s@g.members configure"},
		"few channels":           {channels(7), inPartitions(3), "danger max-channels"},
		"enough channels":        {channels(8), inPartitions(3), ""},
		"few for a stream":       {channels(7), group, "warning max-channels"},
		"enough for a stream":    {channels(8), group, ""},
		"few queues":             {queues(6), inPartitions(3), "danger max-queues"},
		"enough queues to start": {queues(7), inPartitions(3), "warning max-queues"},
	} {
		if report, _ := c.api.run(t, c.cfg); brief(report) != c.want {
			t.Errorf("%s: got %q, want %q", name, brief(report), c.want)
		}
	}
}

func TestOneCommandMendsAllPartitions(t *testing.T) {
	for name, c := range map[string]struct {
		api      *api
		commands int
	}{
		"permissions":     {newAPI("4.2.5").permit("", "", ""), 2},
		"all partitions":  {newAPI("4.2.5").policy("p", `^q-\d+$`, 0, def{"expires": 5}), 1},
		"some partitions": {newAPI("4.2.5").policy("p", `^q-1\d?$`, 0, def{"expires": 5}), 1},
		"related queues":  {newAPI("4.2.5").policy("p", `^q-\d+\.`, 0, def{"expires": 5, "queue-leader-locator": "balanced"}), 3},
	} {
		report, _ := c.api.run(t, inPartitions(12))
		all := commands(report)
		if len(all) != c.commands || slices.ContainsFunc(all, func(command string) bool { return len(command) > 1000 }) {
			t.Errorf("%s: the commands are\n%.3000s", name, strings.Join(all, "\n"))
		}
		for _, command := range all {
			c.api.obey(t, command)
		}
		if report, _ = c.api.run(t, inPartitions(12)); brief(report) != "" {
			t.Errorf("%s: %s is left", name, brief(report))
		}
	}
}

func TestACountThatCannotBe(t *testing.T) {
	cfg := inPartitions(-1)
	if _, err := check.Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "use 1 to 1024") {
		t.Error(err)
	}
}
