package server

import (
	"slices"

	"github.com/ackq/ackq/internal/wire"
)

// A policyKey is a setting that a policy can have.
type policyKey struct {
	valid    func(wire.Value) bool
	operator bool // an operator policy can have it too
}

// policyKeys42 is indexed by argument name. The keys for storage and replicas are accepted,
// and have no effect.
var policyKeys42 = map[string]policyKey{
	argExpires:               {atLeast(1), true},
	argTTL:                   {atLeast(0), true},
	argMaxLength:             {atLeast(0), true},
	argMaxBytes:              {atLeast(0), true},
	argDeliveryLimit:         {atLeast(-1 << 63), true},
	argOverflow:              {oneOf("drop-head", "reject-publish", "reject-publish-dlx"), true},
	argDeadExchange:          {valid: isText},
	argDeadKey:               {valid: isText},
	argDeadStrategy:          {valid: oneOf("at-most-once", "at-least-once")},
	argAckTimeout:            {valid: atLeast(0)},
	argMaxAge:                {valid: isInterval},
	argSegmentSize:           {valid: atLeast(0)},
	"x-" + argAlternate:      {valid: isText},
	"x-max-in-memory-length": {atLeast(0), true},
	"x-max-in-memory-bytes":  {atLeast(0), true},
	"x-target-group-size":    {atLeast(1), true},
	"x-queue-version":        {atLeast(1), true},
	"x-queue-mode":           {valid: oneOf("default", "lazy")},
	"x-queue-leader-locator": {valid: oneOf("client-local", "balanced", "random", "least-leaders")},
	"x-queue-master-locator": {valid: oneOf("client-local", "balanced", "random", "min-masters")},
	argClusterSize:           {valid: atLeast(0)},
	argFilterSize:            {valid: atLeast(16)},
}

// unsupportedKeys are those that keep a policy from applying to a type of queue.
var unsupportedKeys = map[string][]string{
	classic: {
		argMaxAge, argSegmentSize, argClusterSize, argDeliveryLimit, argDeadStrategy,
		"x-max-in-memory-length", "x-max-in-memory-bytes", "x-target-group-size",
	},
	quorum: {argMaxAge, argSegmentSize, argClusterSize, "x-queue-mode", "x-queue-master-locator"},
	stream: {
		argExpires, argTTL, argDeadExchange, argDeadKey, argDeadStrategy, argMaxLength, argOverflow, argDeliveryLimit,
		"x-max-in-memory-length", "x-max-in-memory-bytes", "x-target-group-size", "x-queue-mode",
	},
}

func atLeast(least int64) func(wire.Value) bool {
	return func(v wire.Value) bool {
		n, ok := v.Int()
		return ok && n >= least
	}
}

func oneOf(choices ...string) func(wire.Value) bool {
	return func(v wire.Value) bool { return isText(v) && slices.Contains(choices, string(v.Data)) }
}

func isText(v wire.Value) bool { return v.Type == 'S' }

func isInterval(v wire.Value) bool {
	age, _ := parseInterval(string(v.Data))
	return isText(v) && age > 0
}
