package hook

import "time"

// An Origin is what packages transact and rpc need to know of where an Envelope came from.
type Origin struct {
	Auto  bool // it needs no verdict
	Stale bool

	// Age is how long ago it arrived in this process. It is right only if it arrived with a TTL.
	Age time.Duration

	// Name is that of its dead letters, if that is not the Envelope's Queue.
	Name string

	// For a stream: the reader's group, the row of its position if that is in SQL,
	// and if this is the lowest unsettled message, the position once it is acked.
	Row      Row
	Group    string
	Position int64
	Advances bool

	// Stored is the position that the reader stored last. If the row is below it, another member has rewound.
	Stored int64
}

// OriginOf returns what h's Target knows, which may be nothing.
func OriginOf[V any](h Holder[V]) Origin {
	if t := Attached(h); t != nil {
		return t.Origin()
	}
	return Origin{}
}
