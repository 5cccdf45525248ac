// Package prefetch says how many unacked messages a consumer may hold: its window.
//
// Too small a window leaves workers idle for a round trip after each message.
// Too large a one hoards work that other consumers could be doing.
package prefetch

import "github.com/ackq/ackq/internal/window"

// A Policy sizes a consumer's window. The zero value is a fixed window of 64
// messages, or 4 for each worker if that is more.
type Policy struct{ spec }

type spec = window.Spec

// Fixed returns a window of exactly n messages, from 1 to 65535. With fewer
// than the consumer has workers, some workers are never used.
func Fixed(n int) Policy { return Policy{window.NewSpec(n, n)} }
