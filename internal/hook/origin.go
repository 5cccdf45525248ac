package hook

// An Origin is what package transact needs to know of where an Envelope came from.
type Origin struct {
	Auto  bool // it needs no verdict
	Stale bool

	// Name is that of its dead letters, if that is not the Envelope's Queue.
	Name string

	// For a stream: the reader's group, the row of its position if that is in SQL,
	// and if this is the lowest unsettled message, the position once it is acked.
	Row      Row
	Group    string
	Position int64
	Advances bool
}

// OriginOf returns what h's Target knows, which may be nothing.
func OriginOf[V any](h Holder[V]) Origin {
	if t := Attached(h); t != nil {
		return t.Origin()
	}
	return Origin{}
}
