package queues

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/httpapi"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/retry"
)

// A listing is the names that the management API has given. It is not changed afterwards.
type listing struct {
	httpapi.Names
	at      time.Time // when it was asked for
	targets map[string]target
}

// relatedSuffix is what ackq adds to the name of a queue, for the queues that belong to it.
var relatedSuffix = regexp.MustCompile(`(\.originals)?\.(dlq\.changes|(dlq\.|retry\.)probe-[0-9]+\.dlq|dlq|dlx|suspects|handover|retry\.(high\.)?[0-9]+m?s)$`)

// ownerOf returns the name of the queue that a queue of this name would belong to, or else name.
func ownerOf(name string) string { return relatedSuffix.ReplaceAllString(name, "") }

// newListing finds the queues, partitioned queues and groups among names.
func newListing(names httpapi.Names, at time.Time) *listing {
	l := &listing{Names: names, at: at, targets: map[string]target{}}
	isPartition := map[string]bool{}
	for _, exchange := range names.Exchanges {
		whole, count := cutLast(exchange, ".partitions.")
		if n, err := strconv.Atoi(count); err == nil && n > 0 && n <= partition.Max && has(names.Exchanges, whole+".partitions") {
			l.targets[whole] = target{name: whole, kind: partitionedQueue, partitions: n, plainToo: has(names.Queues, whole)}
			for _, queue := range l.targets[whole].partitionQueues() {
				isPartition[queue] = true
			}
		}
		if group, ok := strings.CutSuffix(exchange, ".members"); ok {
			l.addGroup(group)
		}
	}
	for _, queue := range names.Queues {
		owner := ownerOf(queue)
		if l.addGroup(owner) || isPartition[owner] || l.targets[queue].plainToo || isInternal(queue) {
			continue
		}
		// One that only looks related, or has outlasted its queue, is shown under its own name.
		if _, known := l.targets[owner]; owner == queue || !known && !has(names.Queues, owner) {
			l.targets[queue] = target{name: queue}
		}
	}
	return l
}

// isInternal reports whether a queue is the broker's own, or one of ackq's that belongs to no work queue.
func isInternal(queue string) bool {
	return strings.HasPrefix(queue, delay.Shared+".") || strings.HasPrefix(queue, "amq.")
}

// addGroup adds name if it is STREAM@GROUP for a stream that exists.
func (l *listing) addGroup(name string) bool {
	stream, _, ok := splitGroup(name)
	if !ok {
		return false
	}
	partitions := 0
	if !has(l.Streams, stream) {
		if has(l.Exchanges, stream) {
			partitions = len(withPrefix(l.Streams, stream+"-"))
		}
		if partitions == 0 {
			return false
		}
	}
	l.targets[name] = target{name: name, kind: streamGroup, partitions: partitions}
	return true
}

// workQueues returns the names of the targets, without those that are some queue's dead-letter queue.
func (l *listing) workQueues(deadLetterQueues map[string]string) []string {
	dead := slices.Collect(maps.Values(deadLetterQueues))
	return slices.DeleteFunc(slices.Collect(maps.Keys(l.targets)), func(name string) bool { return slices.Contains(dead, name) })
}

// hasQueue is false for a nil listing.
func (l *listing) hasQueue(name string) bool { return l != nil && has(l.Queues, name) }

// target reports false for a nil listing.
func (l *listing) target(name string) (t target, ok bool) {
	if l != nil {
		t, ok = l.targets[name]
	}
	return t, ok
}

// tiers returns the delay queues that queue has.
func (l *listing) tiers(queue string) []retry.DelayQueue {
	names := withPrefix(l.Queues, queue+".retry.")
	if len(names) == 0 {
		return nil
	}
	return slices.DeleteFunc(possibleTiers(queue), func(tier retry.DelayQueue) bool { return !has(names, tier.Name) })
}

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

func withPrefix(sorted []string, prefix string) []string {
	first, _ := slices.BinarySearch(sorted, prefix)
	end := first
	for end < len(sorted) && strings.HasPrefix(sorted[end], prefix) {
		end++
	}
	return sorted[first:end]
}

func cutLast(s, separator string) (before, after string) {
	i := strings.LastIndex(s, separator)
	if i < 0 {
		return s, ""
	}
	return s[:i], s[i+len(separator):]
}
