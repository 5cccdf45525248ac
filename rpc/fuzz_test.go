package rpc

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ackq/ackq/envelope"
)

// FuzzHeaders checks the failure in a reply and the deadline in a request, whichever type they were sent as.
func FuzzHeaders(f *testing.F) {
	f.Add("card declined", time.Now().UnixMilli(), int64(time.Second))
	f.Add("1700000000000", int64(math.MaxInt64), int64(time.Hour))
	f.Add("", int64(math.MinInt64), int64(0))
	f.Add("\xff"+strings.Repeat("é", maxErrorText), int64(0), int64(1))
	f.Fuzz(func(t *testing.T, text string, ms, ttl int64) {
		for _, sent := range []any{text, []byte(text), ms, float64(ms)} {
			m := &envelope.Message{ReplyTo: "r", TTL: time.Duration(max(ttl, 0)), Headers: map[string]any{errorHeader: sent, deadlineHeader: sent}}
			var got, again *RemoteError
			if !errors.As(remoteError(m), &got) || got.Text == "" || len(got.Text) > maxErrorText || !utf8.ValidString(got.Text) {
				t.Fatalf("%#v is read as %q", sent, got)
			}
			if reply := failureReply(got.Text); !errors.As(remoteError(&reply), &again) || *again != *got {
				t.Errorf("%q came back as %q", got, again)
			}
			d := deadlineOf(m, 0, 0)
			if m.TTL > 0 && (d.at.IsZero() || d.at.After(time.Now().Add(m.TTL))) {
				t.Errorf("%#v with a TTL of %v gives the deadline %v", sent, m.TTL, d.at)
			}
			if stated, err := m.HeaderInt(deadlineHeader); !d.estimated && !d.at.IsZero() && (err != nil || d.at.UnixMilli() != stated) {
				t.Errorf("%#v gives the deadline %v", sent, d.at)
			}
		}
	})
}
