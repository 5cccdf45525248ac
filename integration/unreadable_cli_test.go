//go:build unix

package integration_test

import (
	"strings"
	"testing"
)

func TestCLIOnUnreadableLetters(t *testing.T) {
	t.Parallel()
	c := &cli{newBed(t, "quorum"), build(t, "cmd/ackq")}
	c.park(0)
	c.publishUnreadable(c.dlq)
	ids := mq.Fill(t, c.dlq, 3)

	export := c.ackq("", 0, "lacks the unreadable headers of 3 letters", "dlq", "export", c.queue)
	if n := strings.Count(export, "\n"); n != 6 {
		t.Errorf("the export has %d lines", n)
	}
	c.ackq("", 0, "nested more than 32 deep", "dlq", "list", c.queue, "--error", "unreadable headers")
	c.ackq(export, 1, `remove its "unreadable" field`, "publish", c.queue, "--from-export")

	c.ackq("", 0, "would replay 3 dead letters", "dlq", "replay", c.queue, "--dry-run")
	c.ackq("", 0, "would purge 3 dead letters", "dlq", "purge", c.queue, "--dry-run")
	c.ackq("", 1, "--allow-header-loss", "dlq", "purge", c.queue, "--yes", "--id", "deep")
	c.ackq("", 1, "replayed 1 dead letter", "dlq", "replay", c.queue, "--limit", "1")
	c.ackq("", 1, "--allow-header-loss", "dlq", "purge", c.queue, "--yes", "--limit", "1")
	c.ackq(export, 1, "purged 1 dead letter", "dlq", "purge", c.queue, "--yes", "--from-export", "-")
	c.holds(c.dlq, 3)

	c.ackq("", 0, "replayed 1 dead letter", "dlq", "replay", c.queue, "--id", "deep", "--allow-header-loss")
	// The broker has added a delivery count since the export, which must still match.
	c.ackq(export, 0, "purged 2 dead letters", "dlq", "purge", c.queue, "--yes", "--from-export", "-", "--allow-header-loss")
	c.holds(c.dlq, 0)
	c.holds(c.queue, 2)
	if taken := mq.Take(t, c.queue, 2); taken[0].MessageId != ids[0] || taken[1].MessageId != "deep" {
		t.Errorf("replayed %q and %q", taken[0].MessageId, taken[1].MessageId)
	}

	// A message that a consumer would keep unacked, as docs/dead-letters.md removes it.
	c.publishUnreadable(c.queue)
	held := []string{"none", "--dead-letter-queue", c.queue, "--all-queues", "--id", "long", "--limit", "1"}
	c.ackq("", 0, "body of long", append([]string{"dlq", "export"}, held...)...)
	c.ackq("", 0, "purged 1 dead letter", append([]string{"dlq", "purge", "--yes", "--allow-header-loss"}, held...)...)
	c.holds(c.queue, 2)
}
