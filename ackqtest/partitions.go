package ackqtest

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/server"
)

// partitions returns the count of a partitioned queue, or 0.
func (b *Broker) partitions(name string) int {
	l := partition.Layout{Name: name}
	if marker, _ := l.Markers(); !b.server.HasExchange(marker) {
		return 0
	}
	for l.Count = 1; l.Count <= partition.Max; l.Count++ {
		if _, count := l.Markers(); b.server.HasExchange(count) {
			return l.Count
		}
	}
	return 0
}

// queuesOf returns the partitions of a queue, unless a plain queue has that name. Otherwise it returns the name itself.
func (b *Broker) queuesOf(name string) []string {
	if n := b.partitions(name); n > 0 && !b.server.HasQueue(name) {
		return partition.Layout{Name: name, Count: n}.QueueNames()
	}
	return []string{name}
}

// load returns the work that is left for a queue, in all its partitions.
func (b *Broker) load(name string) (total server.Load, waiting []Message) {
	var delayed []Message
	for _, queue := range b.queuesOf(name) {
		load, stored := b.server.Load(queue)
		total = server.Load{Ready: total.Ready + load.Ready, Unacked: total.Unacked + load.Unacked, Delayed: total.Delayed + load.Delayed}
		for i := range stored {
			if m := message(delivery(&stored[i]), queue); i < load.Ready {
				waiting = append(waiting, m)
			} else {
				delayed = append(delayed, m)
			}
		}
	}
	return total, append(waiting, delayed...)
}

// isForMembers reports whether d is what the processes of a group tell each other. A publisher's message has an ID.
func isForMembers(d *amqp.Delivery) bool {
	return header.IsProbe(d) || d.MessageId == "" && (strings.HasSuffix(d.Exchange, ".members") || d.Exchange == "" && strings.HasSuffix(d.RoutingKey, ".handover"))
}
