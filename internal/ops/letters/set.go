package letters

import (
	"bytes"
	"slices"
)

// A Set is certain letters, and no others. It takes 28 bytes for each. The zero value is empty.
// It is not safe for concurrent use.
//
// Letters with the same Ref differ in nothing, so a Set only counts those.
type Set struct {
	members []member
	sorted  bool
	size    int
}

type member struct {
	ref  Ref
	take int32

	// leave counts the identical letters that were seen and not chosen. They are passed over first, so
	// that they stay even if someone else has removed the chosen ones.
	leave int32
}

// Add adds one letter.
func (s *Set) Add(ref Ref) {
	s.members, s.sorted = append(s.members, member{ref: ref, take: 1}), false
	s.size++
}

// Len returns the number of letters.
func (s *Set) Len() int { return s.size }

// find returns the place of ref in members.
func (s *Set) find(ref Ref) (int, bool) {
	if !s.sorted {
		s.sort()
	}
	return slices.BinarySearchFunc(s.members, ref, func(m member, ref Ref) int { return bytes.Compare(m.ref[:], ref[:]) })
}

// sort also merges the members that have the same Ref.
func (s *Set) sort() {
	slices.SortFunc(s.members, func(a, b member) int { return bytes.Compare(a.ref[:], b.ref[:]) })
	merged := s.members[:0]
	for _, m := range s.members {
		if last := len(merged) - 1; last >= 0 && merged[last].ref == m.ref {
			merged[last].take += m.take
		} else {
			merged = append(merged, m)
		}
	}
	s.members, s.sorted = merged, true
}

// leave notes a letter that was seen and not chosen. Call it after the last Add.
func (s *Set) leave(ref Ref) {
	if i, ok := s.find(ref); ok {
		s.members[i].leave++
	}
}

// leaveAs makes s leave the letters that whole leaves. whole may be nil.
func (s *Set) leaveAs(whole *Set) {
	if whole == nil {
		return
	}
	for _, m := range whole.members {
		if m.leave == 0 {
			continue
		} else if i, ok := s.find(m.ref); ok {
			s.members[i].leave = m.leave
		}
	}
}

// matcher returns a function for one pass over the queue. It reports whether the next letter is in s.
func (s *Set) matcher() func(Ref) bool {
	seen := make([]int32, len(s.members)) // sorting never adds any
	return func(ref Ref) bool {
		i, ok := s.find(ref)
		if !ok {
			return false
		}
		seen[i]++
		m := s.members[i]
		return m.leave < seen[i] && seen[i] <= m.leave+m.take
	}
}
