package main

import (
	"fmt"
	"log"
	"slices"
	"strings"
	"time"
)

// RabbitMQ keeps what a cancelled subscription held when its node was killed: see topology.KeptAfterCrash.
// The campaign frees those messages as the runbook says, and reports them.

// heldAfter is how long nothing must arrive before unacked messages count as held.
const heldAfter = 20 * time.Second

// longestHold is how long the broker may hold messages if a Status says why. It waits for a leader that is cut off for 65 s.
const longestHold = 80 * time.Second

const moveLeader = `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"%s">>)), {_, Leader} = amqqueue:get_pid(Q),
	rabbit_quorum_queue:transfer_leadership(Q, hd(rabbit_nodes:list_running() -- [Leader])).`

// A holding is the messages of one queue.
type holding struct {
	queue, kind    string
	ready, unacked int
}

// holdings lists the queues that have messages, to show whether missing ones are gone or stuck.
func (c *campaign) holdings() (all []holding) {
	out, err := c.cluster.Nodes[0].Ctl("list_queues", "--silent", "name", "type", "messages_ready", "messages_unacknowledged")
	if err != nil {
		log.Print(err)
	}
	for line := range strings.Lines(out) {
		var h holding
		if _, err := fmt.Sscan(line, &h.queue, &h.kind, &h.ready, &h.unacked); err == nil && h.kind == "quorum" && h.ready+h.unacked > 0 {
			all = append(all, h)
		}
	}
	return all
}

// heldIsExplained reports whether work queues have unacked messages, and a Status explains that for each.
func (c *campaign) heldIsExplained() bool {
	held := slices.DeleteFunc(c.holdings(), func(h holding) bool { return h.unacked == 0 || strings.HasSuffix(h.queue, ".dlq") })
	if len(held) == 0 || slices.ContainsFunc(held, func(h holding) bool { return !c.progress.explainsHeld(h.queue) }) {
		return false
	}
	log.Printf("    the broker holds %+v, and Status says why; waiting for them", held)
	return true
}

// freeHeld moves the leader of each queue that has unacked messages. Call it only when nothing is being handled.
func (c *campaign) freeHeld() {
	for _, h := range c.holdings() {
		if h.unacked > 0 {
			out, err := c.cluster.Nodes[0].Ctl("eval", fmt.Sprintf(moveLeader, h.queue))
			log.Printf("    the broker holds %d unacked messages in %s; moving its leader: %s %v", h.unacked, h.queue, out, err)
			c.held = append(c.held, h)
		}
	}
}

// heldWork is an error if a worker's messages were held. Dead letters wait for an operator anyway.
func (c *campaign) heldWork() error {
	var found []string
	for _, h := range slices.DeleteFunc(slices.Clone(c.held), func(h holding) bool { return strings.HasSuffix(h.queue, ".dlq") }) {
		found = append(found, fmt.Sprintf("%s had %d messages unacked", h.queue, h.unacked))
	}
	return finding("HELD", found)
}
