package server

import "math"

// create sets up a queue that has just been declared.
func (q *queue) create() {
	switch q.kind {
	case quorum:
		q.ready = q.server.version.quorumBacklog()
	case stream:
		q.log = newLog(q.server.policiesFor(stream, q.name).merge(stream, q.args))
	default:
		top, _ := q.args.Get(argMaxPriority).Int()
		q.ready.lanes = make([]lane, top+1)
	}
	q.configure()
}

// configure computes the settings in effect. It can be called again at any time.
func (q *queue) configure() {
	q.policies = q.server.policiesFor(q.kind, q.name)
	q.settings = q.policies.merge(q.kind, q.args)
	q.ttl, q.deliveryLimit = q.number(argTTL, none), none
	q.maxLength, q.maxBytes = q.number(argMaxLength, math.MaxInt64), q.number(argMaxBytes, math.MaxInt64)
	q.ackTimeout = millis(q.number(argAckTimeout, ackTimeout.Milliseconds()))
	q.overflow, _ = q.settings.Get(argOverflow).Text()
	if q.kind == quorum {
		q.deliveryLimit = q.number(argDeliveryLimit, defaultDeliveryLimit)
		if q.overflow == "reject-publish-dlx" { // accepted, but not supported
			q.overflow = ""
		}
	}
	if q.kind == stream {
		q.log.maxAge, _ = parseInterval(string(q.settings.Get(argMaxAge).Data))
		q.applyRetention()
	}
	q.updatePendingTargets()
	q.resetUnusedTimer()
	q.markDirty()
}

func (q *queue) number(arg string, otherwise int64) int64 {
	if n, ok := q.settings.Get(arg).Int(); ok {
		return n
	}
	return otherwise
}
