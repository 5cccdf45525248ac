package hook

import "context"

// A Fence keeps a member of a group that has lost a partition from lowering its stored position.
// It travels in the context of Save. A store that would lower a position reads
// it first, then calls Confirm, and then writes only if it has not changed.
type Fence interface {
	// Confirm asks the broker, and returns nil if the member still has every partition of this Save.
	Confirm(context.Context) error

	// HasRead reports whether a transaction of one of the member's handlers can have stored
	// that offset since its last move. stream is the name in [Row].
	HasRead(stream string, offset int64) bool
}

type fenceKey struct{}

// WithFence returns the context for a Save by a member of a group.
func WithFence(ctx context.Context, f Fence) context.Context {
	return context.WithValue(ctx, fenceKey{}, f)
}

// FenceOf returns the Fence of a Save, or nil if it may store anything.
func FenceOf(ctx context.Context) Fence {
	f, _ := ctx.Value(fenceKey{}).(Fence)
	return f
}
