package ledger

import (
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The seed is fixed so that a run can be repeated. Pass -rapid.seed=0 for a new one.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// A model is the broker's side of a channel, and the verdicts that it is owed.
type model struct {
	last    uint64
	unacked map[uint64]Op // the zero Op while there is no verdict
}

// receive applies RabbitMQ's rules, and fails on a frame that would close the
// channel or settle a delivery against its verdict.
func (m *model) receive(t *rapid.T, frames []Frame) {
	for _, f := range frames {
		if _, ok := m.unacked[f.Tag]; !ok {
			t.Fatalf("%+v names a tag that is settled or was never delivered", f)
		}
		if f.Op == 0 || f.Multiple && f.Op != Ack {
			t.Fatalf("%+v is neither a basic.ack nor a basic.reject", f)
		}
		for _, tag := range slices.Sorted(maps.Keys(m.unacked)) {
			if tag == f.Tag || f.Multiple && tag < f.Tag {
				if m.unacked[tag] != f.Op {
					t.Fatalf("%+v settles tag %d, whose verdict is %d", f, tag, m.unacked[tag])
				}
				delete(m.unacked, tag)
			}
		}
	}
}

func (m *model) open() (tags []uint64) {
	for tag, op := range m.unacked {
		if op == 0 {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}

func (m *model) owed() int { return len(m.unacked) - len(m.open()) }

func TestFramesObeyTheBroker(t *testing.T) {
	ops := rapid.SampledFrom([]Op{Ack, Ack, Ack, Requeue, Discard})
	rapid.Check(t, func(t *rapid.T) {
		var l Ledger
		m := model{unacked: map[uint64]Op{}}
		deliver := func() {
			m.last++
			m.unacked[m.last] = 0
			l.Add(m.last)
		}
		settle := func(t *rapid.T, tag uint64) {
			op := ops.Draw(t, "op")
			verdict, held := m.unacked[tag]
			want := held && verdict == 0
			if got := l.Settle(tag, op); got != want {
				t.Fatalf("Settle(%d) = %v, want %v", tag, got, want)
			}
			if want {
				m.unacked[tag] = op
			}
		}
		flush := func(t *rapid.T, spare int) {
			m.receive(t, l.Flush(nil, spare))
			if m.owed() > spare {
				t.Fatalf("Flush(%d) kept %d verdicts", spare, m.owed())
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"deliver": func(t *rapid.T) {
				for range rapid.IntRange(1, 5).Draw(t, "n") {
					deliver()
				}
			},
			"skip": func(t *rapid.T) {
				for range rapid.IntRange(1, 2).Draw(t, "n") {
					m.last++
					m.unacked[m.last] = Requeue // nobody saw it
				}
				deliver()
			},
			"settle some": func(t *rapid.T) {
				for _, tag := range m.open() {
					if rapid.Bool().Draw(t, "this one") {
						settle(t, tag)
					}
				}
			},
			"settle any tag": func(t *rapid.T) { settle(t, rapid.Uint64Range(0, m.last+1).Draw(t, "tag")) },
			"flush":          func(t *rapid.T) { flush(t, rapid.IntRange(0, 6).Draw(t, "spare")) },
			"": func(t *rapid.T) {
				if l.Len() != len(m.unacked) || l.Settled() != m.owed() {
					t.Fatalf("Len and Settled are %d and %d, want %d and %d", l.Len(), l.Settled(), len(m.unacked), m.owed())
				}
			},
		})

		for _, tag := range m.open() {
			settle(t, tag)
		}
		flush(t, 0)
		if l.Len() != 0 {
			t.Fatalf("%d entries outlast the last verdict", l.Len())
		}
	})
}

func TestASettledRunIsOneFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Uint64Range(2, 50).Draw(t, "acked")
		l := delivered(n + rapid.Uint64Range(0, 5).Draw(t, "open"))
		var tags []uint64
		for tag := range n {
			tags = append(tags, tag+1)
		}
		for _, tag := range rapid.Permutation(tags).Draw(t, "order") {
			l.Settle(tag, Ack)
		}
		got := l.Flush(nil, rapid.IntRange(0, 100).Draw(t, "spare"))
		if want := []Frame{{Ack, n, true}}; !slices.Equal(got, want) {
			t.Fatalf("frames are %v, want %v", got, want)
		}
	})
}
