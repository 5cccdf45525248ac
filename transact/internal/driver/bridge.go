package driver

import "context"

// A Bridge lets package pgxstore run the logic of package transact, and adds nothing to the API of either.
// Given a nil *sql.DB and a context with a Bridge, transact.Migrate and transact.New use the Bridge's DB.
type Bridge struct {
	// DB is a PostgreSQL database.
	DB DB

	// Store is set by transact.New, to a Store whose methods take a Querier and a Handler.
	// It has no exact type because this package cannot import transact.
	Store any
}

type bridgeKey struct{}

// WithBridge returns a context that carries b.
func WithBridge(ctx context.Context, b *Bridge) context.Context {
	return context.WithValue(ctx, bridgeKey{}, b)
}

// BridgeOf returns the Bridge that ctx carries, or nil.
func BridgeOf(ctx context.Context) *Bridge {
	b, _ := ctx.Value(bridgeKey{}).(*Bridge)
	return b
}
