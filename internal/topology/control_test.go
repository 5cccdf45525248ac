package topology

import (
	"strings"
	"testing"
	"unicode"

	"github.com/ackq/ackq/internal/field"
)

func TestControlNames(t *testing.T) {
	if got, want := ControlOf("q"), (Control{"q.ackq.", "q.ackq.paused", "q.ackq.running", "q.ackq.workers"}); got != want {
		t.Errorf("got %+v", got)
	}
	if got := ControlOf("prüfung").Paused; got != "pr.39d8b3b103f229c4.ackq.paused" {
		t.Errorf("got %q", got)
	}
	seen := map[string]bool{}
	for _, name := range []string{"日本", "中国", strings.Repeat("q", 200), strings.Repeat("q", 201), strings.Repeat("q", 255), strings.Repeat("é", 127)} {
		inbox := ControlOf(name).Inbox(strings.Repeat("i", 16))
		if seen[inbox] || len(inbox) > field.MaxName || strings.ContainsFunc(inbox, func(r rune) bool { return r > unicode.MaxASCII }) {
			t.Errorf("%q has the inbox %q", name, inbox)
		}
		seen[inbox] = true
	}
}
