package letters

import (
	"bytes"
	"math/big"
	"math/bits"
	"slices"
	"sync"
)

const readAhead = 256 << 10

// A Query selects letters of a Snapshot.
type Query struct {
	Filter

	// Numbers, unless it is nil, selects only the letters with these Numbers.
	Numbers []int

	// End, unless it is 0, leaves out what the Snapshot has read after the Result with that End.
	End int
}

// A Row is a letter of a Snapshot.
type Row struct {
	Letter
	Number   int // in the Snapshot
	BodySize int
	Cause    string // the ID
	Redacted bool
}

// A Result is what a Query selects.
type Result struct {
	Count      int
	Unreadable int // of the Count; see dlx.Letter
	Groups     *Groups
	Rows       []Row // with no bodies
	End        int   // see Query
}

// Search counts and groups the letters that q selects, and returns up to limit of them, after the first skip.
func (s *Snapshot) Search(q Query, skip, limit int) (Result, error) {
	w := s.newWalk(q)
	r := Result{Groups: w.groups, End: w.end}
	err := w.each(func(number int, e *entry, selected bool) error {
		if !selected {
			return nil
		}
		w.groups.all[e.group].add(1, e.failedAt, e.failedAt)
		if e.unreadable {
			r.Unreadable++
		}
		if r.Count++; r.Count <= skip || len(r.Rows) == limit {
			return nil
		}
		row, err := w.row(number, e)
		r.Rows = append(r.Rows, row)
		return err
	})
	return r, err
}

// Each calls visit for each letter that q selects, with its body.
func (s *Snapshot) Each(q Query, visit func(Row) error) error {
	w := s.newWalk(q)
	return w.each(func(number int, e *entry, selected bool) error {
		if !selected {
			return nil
		}
		row, err := w.row(number, e)
		if err != nil {
			return err
		}
		body, err := w.data.at(e.offset+int64(e.fieldsSize), e.bodySize)
		if err != nil {
			return err
		}
		row.Body = bytes.Clone(body)
		return visit(row)
	})
}

// Take returns the letters that q selects, for a Change, and removes them from s. So two calls never
// return the same letter. undo puts them back.
func (s *Snapshot) Take(q Query) (_ *Set, undo func(), _ error) {
	s.taking.Lock()
	defer s.taking.Unlock()
	w, set := s.newWalk(q), new(Set)
	words := make([]big.Word, w.end/bits.UintSize+1)
	if err := w.each(func(number int, e *entry, selected bool) error {
		if selected {
			set.Add(e.ref)
			words[number/bits.UintSize] |= 1 << (number % bits.UintSize)
		}
		return nil
	}); err != nil {
		return nil, nil, err
	}
	chosen := new(big.Int).SetBits(words)
	toggle := func(taken int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.removed.Xor(&s.removed, chosen)
		s.taken += taken
	}
	toggle(set.Len())
	undo = sync.OnceFunc(func() { toggle(-set.Len()) })
	if err := s.newWalk(Query{}).each(func(_ int, e *entry, _ bool) error { set.leave(e.ref); return nil }); err != nil {
		undo()
		return nil, nil, err
	}
	return set, undo, nil
}

// A walk goes over the letters that a Snapshot had at one time.
type walk struct {
	Query
	end         int
	removed     big.Int
	groups      *Groups
	index, data cursor
}

func (s *Snapshot) newWalk(q Query) *walk {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &walk{Query: q, end: s.size, groups: s.groups.emptied(), index: cursor{spool: &s.index, ahead: readAhead}, data: cursor{spool: &s.data, ahead: readAhead}}
	if w.removed.Set(&s.removed); q.End > 0 {
		w.end = min(w.end, q.End)
	}
	if q.Numbers != nil {
		w.Numbers = append([]int{}, q.Numbers...)
		slices.Sort(w.Numbers)
	}
	return w
}

// each calls visit for each letter that was not removed. e is valid until it returns.
func (w *walk) each(visit func(number int, e *entry, selected bool) error) error {
	var e entry
	for number := range w.end {
		if w.removed.Bit(number) == 1 {
			continue
		}
		b, err := w.index.at(int64(number)*int64(entrySize), entrySize)
		if err != nil {
			return err
		}
		e.decode(b)
		selected, err := w.selects(number, &e)
		if err == nil {
			err = visit(number, &e, selected)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// selects reads the data only if the index cannot decide.
func (w *walk) selects(number int, e *entry) (bool, error) {
	if _, listed := slices.BinarySearch(w.Numbers, number); w.Numbers != nil && !listed {
		return false, nil
	} else if w.Cause != "" && w.groups.all[e.group].ID != w.Cause || !w.matchesTime(e.failedAt) || !w.matchesRef(e.shown) {
		return false, nil
	}
	if w.needsFields() {
		if all, err := w.data.at(e.offset, e.fieldsSize); err != nil || !w.matchesFields(all) {
			return false, err
		}
	}
	if w.Body == "" {
		return true, nil
	}
	body, err := w.data.at(e.searched())
	return contains(body, w.Body), err
}

func (w *walk) row(number int, e *entry) (Row, error) {
	all, err := w.data.at(e.offset, e.fieldsSize)
	if err != nil {
		return Row{}, err
	}
	l, err := fields(all).decode()
	return Row{Letter: Letter{l, e.shown}, Number: number, BodySize: e.bodySize, Cause: w.groups.all[e.group].ID, Redacted: e.shown != e.ref}, err
}
