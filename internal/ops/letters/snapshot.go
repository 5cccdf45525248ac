package letters

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"sync"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/chans"
)

const (
	// A Snapshot ends at either limit.
	maxSnapshotLetters = 2_000_000
	maxSnapshotBytes   = 2 << 30

	maxTypes = 100
)

// ErrFull means that a Snapshot has only the oldest letters.
var ErrFull = fmt.Errorf("a reading ends at %d million letters or %d GiB; deal with these, and then read the rest", maxSnapshotLetters/1_000_000, maxSnapshotBytes>>30)

// A Snapshot is a copy of the letters, which can be searched without the broker, also while it is
// being filled. It is safe for concurrent use. The zero value is empty.
//
// The letters are in temporary files. Its memory is the groups, and one bit for each letter.
type Snapshot struct {
	index, data Spool
	taking      sync.Mutex // held during Take

	mu      sync.Mutex
	size    int
	removed big.Int // a bit for each letter that Take has returned
	taken   int
	groups  Groups
	types   map[string]bool
	closed  chan struct{} // see closing
}

func (s *Snapshot) add(l *dlx.Letter, all fields, ref, shown Ref) error {
	searched, differs := searchedBody(l)
	if !differs {
		searched = nil
	}
	added := entry{
		ref: ref, shown: shown, failedAt: l.FailedAt, offset: s.data.Size(), unreadable: l.Unreadable,
		fieldsSize: len(all), bodySize: len(l.Body), searchedSize: len(searched),
	}
	for _, part := range [...][]byte{all, l.Body, searched} {
		if _, err := s.data.Write(part); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	added.group = s.groups.Add(l)
	if _, err := s.index.Write(added.appendTo(make([]byte, 0, entrySize))); err != nil {
		return err
	}
	if s.size++; s.types == nil {
		s.types = map[string]bool{}
	}
	if l.Type != "" && len(s.types) < maxTypes {
		s.types[l.Type] = true
	}
	return nil
}

// Len returns how many letters s has, apart from those that Take has returned.
func (s *Snapshot) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size - s.taken
}

// Bytes returns the size of its files.
func (s *Snapshot) Bytes() int64 { return s.index.Size() + s.data.Size() }

// Types returns the first 100 message types that s has seen, sorted.
func (s *Snapshot) Types() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.types))
}

// Close frees the files. Other methods then fail with os.ErrClosed.
func (s *Snapshot) Close() {
	closed := s.closing()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !chans.IsClosed(closed) {
		close(closed)
	}
	s.index.Close()
	s.data.Close()
}

// closing returns the channel that Close closes.
func (s *Snapshot) closing() chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed == nil {
		s.closed = make(chan struct{})
	}
	return s.closed
}
