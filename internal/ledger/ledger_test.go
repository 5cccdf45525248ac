package ledger

import (
	"slices"
	"testing"
)

func delivered(n uint64) *Ledger {
	l := new(Ledger)
	for tag := range n {
		l.Add(tag + 1)
	}
	return l
}

func TestFlush(t *testing.T) {
	const open Op = 0
	for _, tc := range []struct {
		name     string
		verdicts []Op // on tags 1, 2, ...
		spare    int
		want     []Frame
	}{
		{"nothing settled", []Op{open, open}, 0, nil},
		{"one ack", []Op{Ack, open}, 0, []Frame{{Ack, 1, false}}},
		{"a run", []Op{Ack, Ack, Ack, open}, 0, []Frame{{Ack, 3, true}}},
		{"rejects go first", []Op{Ack, Requeue, Discard, Ack}, 0, []Frame{{Requeue, 2, false}, {Discard, 3, false}, {Ack, 4, true}}},
		{"a run that ends in a reject", []Op{Ack, Ack, Requeue}, 0, []Frame{{Requeue, 3, false}, {Ack, 2, true}}},
		{"above a gap", []Op{open, Ack, Ack}, 0, []Frame{{Ack, 2, false}, {Ack, 3, false}}},
		{"above a gap, spared", []Op{Ack, open, Ack, Ack}, 2, []Frame{{Ack, 1, false}}},
		{"above a gap, too many to spare", []Op{open, Ack, Ack}, 1, []Frame{{Ack, 2, false}, {Ack, 3, false}}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l := delivered(uint64(len(tc.verdicts)))
			for i, op := range tc.verdicts {
				if op != open {
					l.Settle(uint64(i+1), op)
				}
			}
			if got := l.Flush(nil, tc.spare); !slices.Equal(got, tc.want) {
				t.Errorf("frames are %v, want %v", got, tc.want)
			}
		})
	}
}

func TestFlushAppends(t *testing.T) {
	l := delivered(1)
	l.Settle(1, Ack)
	want := []Frame{{Discard, 9, false}, {Ack, 1, false}}
	if got := l.Flush([]Frame{want[0]}, 0); !slices.Equal(got, want) {
		t.Errorf("frames are %v, want %v", got, want)
	}
}

func TestOneSlowDeliveryDoesNotGrowTheLedger(t *testing.T) {
	const spare = 8
	l := delivered(1)
	for tag := uint64(2); tag < 100_000; tag++ {
		l.Add(tag)
		l.Settle(tag, Ack)
		l.Flush(nil, spare)
	}
	if l.Len() > 1+spare || cap(l.entries) > 4*spare {
		t.Errorf("it holds %d entries, with room for %d", l.Len(), cap(l.entries))
	}
}

func TestAStampedDeliveryIsOpenUntilItsVerdict(t *testing.T) {
	l := delivered(1)
	if l.SetArrival(1); !l.AwaitsVerdict(1) || l.AwaitsVerdict(2) {
		t.Errorf("open: %v for the delivery, and %v for an unknown tag", l.AwaitsVerdict(1), l.AwaitsVerdict(2))
	}
	if !l.Settle(1, Ack) || l.AwaitsVerdict(1) {
		t.Error("it took no verdict, or is still open")
	}
}
