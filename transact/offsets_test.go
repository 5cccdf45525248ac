package transact

import (
	"context"
	"errors"
	"testing"

	"github.com/ackq/ackq/internal/hook"
)

type testFence struct {
	confirm func() error
	read    int64
}

func (f testFence) Confirm(context.Context) error       { return f.confirm() }
func (f testFence) HasRead(_ string, offset int64) bool { return offset <= f.read }

func TestAFencedSaveLowersAPositionOnlyForItsOwner(t *testing.T) {
	lost := errors.New("the lock is lost")
	for name, c := range map[string]struct {
		save, read int64
		lock       error
		meanwhile  int64 // what a new owner stores just after the lock is confirmed
		want       string
		fails      bool
	}{
		"up":                        {save: 7, lock: lost, want: "7"},
		"a rewind":                  {save: 3, want: "3"},
		"down with no lock":         {save: 3, lock: lost, want: "5", fails: true},
		"down, and the lock passes": {save: 3, meanwhile: 9, want: "9", fails: true},
		"behind its own handler":    {save: 3, read: 5, want: "5"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			save := func(ctx context.Context, position int64) error {
				return s.Offsets().Save(ctx, "g", map[string]int64{"s": position})
			}
			wantError(t, save(t.Context(), 5), nil)
			fence := testFence{read: c.read, confirm: func() error {
				if c.meanwhile > 0 {
					wantError(t, save(t.Context(), c.meanwhile), nil)
				}
				return c.lock
			}}
			if err := save(hook.WithFence(t.Context(), fence), c.save); (err != nil) != c.fails {
				t.Errorf("Save returned %v", err)
			}
			wantColumn(t, s.native(), "SELECT settled FROM ackq_offsets", c.want)
		})
	}
}
