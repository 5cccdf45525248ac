//go:build unix

package integration_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
)

func TestCLIRepairAndInput(t *testing.T) {
	t.Parallel()
	program := build(t, "cmd/ackq")
	for name, flow := range map[string]func(*cli){
		"repair through an export": (*cli).repairThroughAnExport, "shared ID": (*cli).purgeOfASharedID,
		"reformatted export": (*cli).reformattedExport, "JSON file": (*cli).jsonFile,
	} {
		t.Run(name, func(t *testing.T) { flow(&cli{newBed(t, "quorum"), program}) })
	}
}

// parkEverything runs a worker that parks each message, and sends it one.
func (c *cli) parkEverything() {
	c.run(func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) })
	mq.Publish(c.t, "", c.queue, amqp.Publishing{MessageId: "order-42", Body: []byte("broken")})
	c.holds(c.dlq, 1)
}

// latePurge is an ackq whose purge waits until there are two dead letters.
const latePurge = `ackq() {
	while [ "$2" = purge ] && "$PROGRAM" dlq list "$3" --json >letters && [ "$(wc -l <letters)" -lt 2 ]; do sleep 0.05; done
	"$PROGRAM" "$@"
}
`

// repairThroughAnExport edits a copy of an export. The repaired message fails again before the purge.
func (c *cli) repairThroughAnExport() {
	const recipe = `ackq dlq export payments --id order-42 --output original.jsonl
sed s/broken/repaired/ original.jsonl >repaired.jsonl
ackq publish payments --from-export --file repaired.jsonl
ackq dlq purge payments --from-export original.jsonl --yes`
	c.parkEverything()
	cmd := exec.CommandContext(c.ctx, "sh", "-ec", latePurge+strings.ReplaceAll(recipe, "payments", c.queue))
	cmd.Dir, cmd.Env = c.t.TempDir(), []string{"ACKQ_URL=" + mq.URL(c.t), "PROGRAM=" + c.program, "PATH=" + os.Getenv("PATH")}
	if out, err := cmd.CombinedOutput(); err != nil {
		c.t.Fatalf("%v\n%s", err, out)
	}
	c.holds(c.dlq, 1)
	if left := mq.Take(c.t, c.dlq, 1)[0]; left.MessageId != "order-42" || string(left.Body) != "repaired" {
		c.t.Errorf("%s is left, with %q", left.MessageId, left.Body)
	}
}

func (c *cli) purgeOfASharedID() {
	c.parkEverything()
	export := c.ackq("", 0, "broken", "dlq", "export", c.queue)
	c.ackq(strings.Replace(export, "broken", "repaired", 1), 0, "published 1", "publish", c.queue, "--from-export")
	c.holds(c.dlq, 2)
	c.ackq("", 1, "nothing was deleted", "dlq", "purge", c.queue, "--id=order-42", "--yes")
	c.holds(c.dlq, 2)
	c.ackq("", 0, "purged 2", "dlq", "purge", c.queue, "--id=order-42", "--yes", "--all-matches")
}

func (c *cli) reformattedExport() {
	c.park(2)
	var values []json.RawMessage
	var indented string
	for line := range strings.Lines(c.ackq("", 0, "", "dlq", "export", c.queue)) {
		value, err := json.MarshalIndent(json.RawMessage(line), "", "  ")
		c.must(err)
		values, indented = append(values, value), indented+string(value)+"\n"
	}
	array, err := json.MarshalIndent(values, "", "  ")
	c.must(err)
	for _, text := range []string{indented, string(array)} { // as from "jq ." and "jq -s ."
		c.ackq(text, 0, "published 2", "publish", c.queue, "--from-export")
		if got := mq.Take(c.t, c.queue, 2); got[0].MessageId != "0" || got[1].MessageId != "1" || len(got[1].Body) != 256 {
			c.t.Errorf("they came back as %+v", got)
		}
	}
	c.ackq(string(array), 0, "purged 2", "dlq", "purge", c.queue, "--from-export=-", "--yes")
}

func (c *cli) jsonFile() {
	c.park(0)
	const text = "[\n  {\"id\": 9007199254740993},\n  {\"id\": 2}\n]\n"
	file := filepath.Join(c.t.TempDir(), "orders.json")
	c.must(os.WriteFile(file, []byte(text), 0o600))
	c.ackq("", 1, "not JSON", "publish", c.queue, "--file", file, "--content-type=application/json")
	c.ackq("", 0, "published 2", "publish", c.queue, "--file", file, "--split=json")
	c.ackq("", 0, "published 1", "publish", c.queue, "--file", file, "--split=none")
	for i, d := range mq.Take(c.t, c.queue, 3) {
		if want := []string{`{"id":9007199254740993}`, `{"id":2}`, text}[i]; string(d.Body) != want {
			c.t.Errorf("got %q, want %q", d.Body, want)
		}
	}
}
