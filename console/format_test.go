package console

import (
	"testing"
	"time"

	"github.com/ackq/ackq/internal/ops/queues"
)

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{number(999), "999"}, {number(1234567), "1,234,567"}, {number(-123), "-123"}, {plural(2, "retry"), "2 retries"}, {plural(1, "letter"), "1 letter"},
		{size(1023), "1023 B"}, {size(1536), "1.5 KiB"}, {size(16 << 20), "16 MiB"},
		{ranges([]int{0, 1, 2, 5, 7, 8}), "0–2, 5, 7–8"}, {ago(time.Now().Add(-110 * time.Minute)), "2 h ago"}, {ago(time.Now().Add(55 * time.Hour)), "in 2 days"},
		{timeField("2027-01-31T10:00:00+01:00"), "2027-01-31T09:00:00"}, {timeField(""), ""},
		{headerFilter("a = b"), "a=b"}, {headerFilter("a: b=c"), "a=b=c"}, {headerFilter("a=b: c"), "a=b: c"}, {headerFilter("a:b"), "a:b"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestAChartHasAGapWhereNothingIsKnown(t *testing.T) {
	var q queues.Queue
	for i, n := range []int{0, 10, -1, 5, 5} {
		s := queues.Sample{At: time.Unix(int64(15*i), 0)}
		if n >= 0 {
			s.Ready = &n
		}
		q.History = append(q.History, s)
	}
	if c := newChart("ready", q); c.Line != "M0 100 75 0 h0M225 50 300 50 h0" || c.Highest != 10 || c.Span != "1 min" {
		t.Errorf("%+v", c)
	}
}
