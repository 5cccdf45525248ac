package ledger

// AwaitsVerdict reports whether tag is a delivery that has no verdict yet.
func (l *Ledger) AwaitsVerdict(tag uint64) bool {
	i := l.search(tag)
	return i < len(l.entries) && l.entries[i].tag == tag && l.entries[i].op == 0
}
