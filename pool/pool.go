// Package pool lets consumers and stream readers share one set of workers.
//
// Give the same Pool to each of them, as Config.Pool. While several have messages
// waiting, each gets worker time in proportion to its Config.Weight. What one does
// not need goes to the others. A message that waits for a worker has not started:
// it spends no attempt and none of its HandlerTimeout.
package pool

import "github.com/ackq/ackq/internal/share"

// A Pool bounds how many handlers run at once, over all who use it. It never
// interrupts a handler, so a long job keeps its worker until it returns.
// It is safe for concurrent use, and needs no Close.
type Pool share.Pool

// New returns a Pool of n workers, from 1 to 65535. Any other n is reported later,
// as an error of the consumer or stream reader that is given the Pool.
func New(n int) *Pool { return (*Pool)(share.New(n)) }
