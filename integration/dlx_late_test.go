package integration_test

import (
	"testing"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/proxy"
)

// A quorum queue takes letters back some time after their channel has closed. The
// letters of a channel that closes later must not overtake them.
func TestLettersThatGoBackLateKeepTheirOrder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		letters int // enough for two channels
		hidden  bool
	}{"counted": {10_000, false}, "uncounted": {10, true}} {
		t.Run(name, func(t *testing.T) {
			s := dlxSetup(t, "quorum")
			ids := s.park(c.letters)
			s.through(func(p *proxy.Proxy) {
				p.DelayChannelClose(50 * time.Millisecond)
				p.DenyPassive(func(string) bool { return c.hidden })
			})
			s.wantLetters(dlx.Filter{}, ids)
			s.wantIDs(s.takeIDs(s.dlq, len(ids)), ids)
		})
	}
}
