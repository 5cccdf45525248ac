package header

import (
	"context"
	"maps"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/observe"
)

// A SendHook is observe.Hooks.Send or Enqueue.
type SendHook = func(context.Context, observe.Outgoing) (map[string]string, func(error))

// Observe shows m to a hook, if there is one, and adds the hook's headers to a
// copy of m's own. It returns what to call with the outcome, or nil.
func Observe(ctx context.Context, hook SendHook, m *envelope.Message, exchange, key string, relayed bool) func(error) {
	if hook == nil {
		return nil
	}
	added, done := hook(ctx, observe.Outgoing{Message: *m, Exchange: exchange, RoutingKey: key, Relayed: relayed})
	if len(added) > 0 {
		headers := make(map[string]any, len(m.Headers)+len(added))
		maps.Copy(headers, m.Headers)
		for name, value := range added {
			headers[name] = value
		}
		m.Headers = headers
	}
	return done
}
