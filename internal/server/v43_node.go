package server

import "time"

const (
	argDisconnectedTimeout = "x-consumer-disconnected-timeout"
	disconnectedTimeout    = time.Minute
)

// A quorum queue cannot tell a lost node from one that is cut off for a moment. So until a
// timeout, the node's consumers keep their messages and stay active.
func (v43) loseNode(ch *channel) {
	subs := map[*queue][]*consumer{}
	for tag, sub := range ch.consumers {
		if sub.queue.kind == quorum {
			subs[sub.queue] = append(subs[sub.queue], sub)
			delete(ch.consumers, tag)
		}
	}
	held := map[*queue][]*delivery{}
	for _, d := range ch.inReturnOrder() {
		if d.queue.kind == quorum {
			held[d.queue] = append(held[d.queue], d)
			ch.untrack(d)
		}
	}
	for _, q := range ch.server.queues {
		if len(subs[q])+len(held[q]) == 0 {
			continue
		}
		ch.server.after(millis(q.number(argDisconnectedTimeout, disconnectedTimeout.Milliseconds())), func() {
			for _, sub := range subs[q] {
				sub.end()
			}
			for _, d := range held[q] {
				if d.detach() {
					q.requeue(d.entry, released)
				}
			}
		})
	}
}
