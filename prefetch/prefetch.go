// Package prefetch says how many unacked messages a consumer may hold: its window.
//
// Too small a window leaves workers idle for a round trip after each message.
// Too large a one keeps work that other consumers could be doing. By default a
// consumer measures its handlers, its round trip and its messages, and keeps the
// window just large enough for its workers. The Window of its Status shows the result.
package prefetch

import "github.com/ackq/ackq/internal/window"

// A Policy sizes a consumer's window.
//
// The zero value is Adaptive(1, 2000), or up to the number of workers if that is
// more. Where [Adaptive] is not safe it is fixed, at 64 or 4 for each worker.
type Policy window.Spec

// Fixed returns a window of exactly n messages, from 1 to 65535. With fewer
// than the consumer has workers, some workers are never used. It has no limit on
// bytes: the consumer logs a warning when it holds more than 64 MiB.
func Fixed(n int) Policy { return Policy(window.NewSpec(n, n)) }

// Adaptive returns a window that follows the load, from min to max messages.
// Within those bounds it holds no more than about a second of work, or 32 MiB
// as far as past sizes tell. A resize loses, repeats and reorders nothing.
//
// If larger messages come than it expected, the consumer keeps about 64 MiB and
// requeues the rest, unseen and with no attempt spent. They come again marked
// Redelivered, and from a quorum queue perhaps in another order. So on a quorum
// queue with keys or a delivery limit it keeps them all, and logs a warning.
//
// RabbitMQ applies a window only to a new subscription, and subscribing anew is
// not safe on a queue that is auto-delete, expires, has a single active consumer,
// or whose arguments could not be checked. There Adaptive is an error if the
// consumer's config shows it, and otherwise a warning and a fixed window.
func Adaptive(min, max int) Policy { return Policy(window.NewSpec(min, max)) }
