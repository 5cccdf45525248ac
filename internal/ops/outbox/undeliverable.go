package outbox

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/ackq/ackq/transact"
)

// Seqs are the numbers of messages in an outbox, in ascending order, each once.
type Seqs []int64

// ParseSeqs reads numbers as an operator has given them.
func ParseSeqs(texts []string) (Seqs, error) {
	var seqs Seqs
	for _, text := range texts {
		seq, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil || seq < 1 {
			return nil, fmt.Errorf("%q is not the number of a message in the outbox", text)
		}
		seqs = append(seqs, seq)
	}
	slices.Sort(seqs)
	return slices.Compact(seqs), nil
}

// Has reports whether seq is one of s.
func (s Seqs) Has(seq int64) bool {
	_, found := slices.BinarySearch(s, seq)
	return found
}

// String returns the numbers with commas between them.
func (s Seqs) String() string {
	texts := make([]string, len(s))
	for i, seq := range s {
		texts[i] = strconv.FormatInt(seq, 10)
	}
	return strings.Join(texts, ", ")
}

// Undeliverable yields the messages that are set aside, oldest first. If only is not nil, it
// leaves out those with other numbers. An error comes last.
func (o *Outbox) Undeliverable(ctx context.Context, only Seqs) iter.Seq2[*transact.Undeliverable, error] {
	return func(yield func(*transact.Undeliverable, error) bool) {
		for m, err := range eachInTime(ctx, o.timeout, o.store.Undeliverable) {
			if err != nil {
				yield(nil, err)
				return
			}
			if (only == nil || only.Has(m.Seq)) && !yield(m, nil) {
				return
			}
			if len(only) > 0 && m.Seq >= only[len(only)-1] {
				return
			}
		}
	}
}

// Pick returns the numbers of the messages that Undeliverable yields now. A change to all messages must pick
// them first: each discard lets the relay try the next message of that key, which may then be set aside too.
func (o *Outbox) Pick(ctx context.Context, only Seqs) (Seqs, error) {
	var seqs Seqs
	for m, err := range o.Undeliverable(ctx, only) {
		if err != nil {
			return nil, err
		}
		seqs = append(seqs, m.Seq)
	}
	return seqs, nil
}

// A Result is how far a change got, also if an error stopped it.
type Result struct {
	Count   int
	Missing Seqs // they were not set aside, or no longer
}

// Retry ends the waits of these undeliverable messages, so a relay tries them at its next poll.
func (o *Outbox) Retry(ctx context.Context, seqs Seqs) (Result, error) {
	return o.change(ctx, seqs, o.store.Retry)
}

// Discard deletes these undeliverable messages for good.
func (o *Outbox) Discard(ctx context.Context, seqs Seqs) (Result, error) {
	return o.change(ctx, seqs, o.store.Discard)
}

func (o *Outbox) change(ctx context.Context, seqs Seqs, apply func(context.Context, int64) (bool, error)) (r Result, _ error) {
	for _, seq := range seqs {
		ctx, cancel := context.WithTimeout(ctx, o.timeout)
		found, err := apply(ctx, seq)
		cancel()
		switch {
		case err != nil:
			return r, fmt.Errorf("message %d: %w", seq, err)
		case found:
			r.Count++
		default:
			r.Missing = append(r.Missing, seq)
		}
	}
	return r, nil
}
