package wire

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"testing"
)

func sample() *Properties {
	nested := Table{}.With("k", Array(Int(-1), Bool(true), Table{}.With("s", String("x")).Value()))
	return &Properties{ContentType: "text/plain", Headers: nested, DeliveryMode: 2, Expiration: "5", Timestamp: 7, AppID: "app"}
}

// FuzzFrame checks that whatever parses is written back as it came, and that
// whatever does not is refused without a panic.
func FuzzFrame(f *testing.F) {
	f.Add(Frame{FrameHeader, 1, sample().Header(3)}.Bytes())
	f.Add(Frame{FrameHeader, 1, new(Properties).Header(0)}.Bytes())
	f.Add(Frame{FrameMethod, 0, ConnectionStart.Ok().Begin().Table(sample().Headers)}.Bytes())
	f.Add(Frame{Type: FrameHeartbeat}.Bytes())
	f.Add([]byte{FrameBody, 0, 1, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, input []byte) {
		frame, err := ReadFrame(bytes.NewReader(input), 4096)
		if err != nil {
			return
		}
		if !bytes.HasPrefix(input, frame.Bytes()) {
			t.Fatalf("%x was read as %+v", input, frame)
		}
		d := NewDecoder(frame.Payload)
		if m, table := d.Method(), d.Table(); d.End() == nil && !bytes.Equal(m.Begin().Table(table), frame.Payload) {
			t.Fatalf("the table in %x was read as %v", frame.Payload, table)
		}
		p, size, err := ReadHeader(frame.Payload)
		if err != nil || size > math.MaxInt32 {
			return
		}
		again, sizeAgain, err := ReadHeader(p.Header(int(size)))
		if again.sent = p.sent; err != nil || size != sizeAgain || !reflect.DeepEqual(p, again) {
			t.Fatalf("%+v came back as %+v: %v", p, again, err)
		}
	})
}

func TestEveryTruncationIsMalformed(t *testing.T) {
	whole := sample().Header(1)
	for n := range len(whole) {
		if _, _, err := ReadHeader(whole[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("the first %d bytes gave %v", n, err)
		}
	}
}

func TestNestedValuesAreChecked(t *testing.T) {
	for name, bad := range map[string]Value{
		"NaN":          {'d', Buffer{}.LongLong(math.Float64bits(math.NaN()))},
		"unknown type": {'?', nil},
		"short":        {'A', []byte{'l', 0}},
	} {
		d := NewDecoder(Buffer{}.Table(Table{}.With("a", Array(Array(bad)))))
		if d.Table(); !errors.Is(d.End(), ErrMalformed) {
			t.Errorf("%s was accepted", name)
		}
	}
}
