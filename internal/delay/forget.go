package delay

import (
	"slices"
	"sync"
	"weak"
)

// A senderSet does not keep its Senders alive, so they need no Close.
type senderSet struct {
	mu  sync.Mutex
	all []weak.Pointer[Sender]
}

func (set *senderSet) add(s *Sender) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.all = append(slices.DeleteFunc(set.all, func(p weak.Pointer[Sender]) bool { return p.Value() == nil }), weak.Make(s))
}

func (set *senderSet) each(f func(*Sender)) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, p := range set.all {
		if s := p.Value(); s != nil {
			f(s)
		}
	}
}

// ForgetQueue drops what the Senders of scheduled messages know about a queue that is no longer
// wanted. If its name is used again, they do not report its exit queue as missing.
func (l *Levels) ForgetQueue(name string) {
	l.schedulers.each(func(s *Sender) { s.forget(Target{Key: name}) })
}
