// Package rpc sends a request to a queue and waits for the reply.
//
// A [Client] makes calls. On the other side an ordinary consumer runs a handler
// that [Server.Wrap] has wrapped, and that handler answers with [Reply].
//
// Either side may be a plain AMQP program. A request names its reply queue in
// reply_to, and the reply repeats the request's correlation_id.
//
// A request is delivered at least once, like any other message, so a handler can
// run twice for one call. The caller gets the first reply.
package rpc
