package envelope

import (
	"context"
	"slices"
)

// A Handler processes one Envelope and gives it a verdict.
//
// Without a verdict, an error or a panic counts as [Envelope.Retry] with that
// cause. Returning nil without one is a bug: it is logged and retried, never
// acked. An error after a verdict is logged and changes nothing. In Auto mode
// no verdict is needed.
//
// The context ends on the handler timeout, when the drain runs out of time, or
// with cause [ErrStale] when the channel is lost.
type Handler func(ctx context.Context, e *Envelope) error

// A BatchHandler processes one or more Envelopes, and gives each its own verdict.
// What it returns applies, as for a [Handler], to each that it left without one.
// The slice is the handler's to keep or change.
type BatchHandler func(ctx context.Context, batch []*Envelope) error

// Middleware wraps a Handler. After the inner one returns, [Envelope.Verdict]
// tells what it decided.
type Middleware = func(Handler) Handler

// Chain returns h wrapped in middleware, the first of them outermost.
func Chain(h Handler, middleware ...Middleware) Handler {
	for _, wrap := range slices.Backward(middleware) {
		h = wrap(h)
	}
	return h
}

// BatchMiddleware wraps a BatchHandler. The inner one may change the slice, so to
// read each [Envelope.Verdict] after it returns, pass it a copy.
type BatchMiddleware = func(BatchHandler) BatchHandler

// ChainBatch returns h wrapped in middleware, the first of them outermost.
func ChainBatch(h BatchHandler, middleware ...BatchMiddleware) BatchHandler {
	for _, wrap := range slices.Backward(middleware) {
		h = wrap(h)
	}
	return h
}
