package envelope_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"testing"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
)

// FuzzBody checks that a body either reaches the handler or is dead-lettered, that
// it is left as it was, and that compressing it does not change what it means.
func FuzzBody(f *testing.F) {
	f.Add("application/json", "", []byte(`{"name":"é","id":9007199254740993}`))
	f.Add("application/json; charset=windows-1252", "", []byte("{\"name\":\"\xe9\"}"))
	f.Add("text/plain; charset=shift_jis", "", []byte("\"\x83\x5c\x81\""))
	f.Add("", "utf-16le", []byte("\xff\xfe[\x001\x00]\x00"))
	f.Add("", "latin1", []byte("\xef\xbb\xbf\"\xe9\""))
	f.Add("", "gzip:UTF-8", gzipOf([]byte(`"\ud83d"`)))
	f.Add("", "deflate", []byte("x\x9c3\x04\x00\x002\x002"))
	f.Add("application/cloudevents+json", "", []byte(`{"specversion":"1.0","id":"1","source":"s","type":"t","data":{"name":"a"}}`))
	f.Fuzz(func(t *testing.T, contentType, encoding string, body []byte) {
		m := envelope.Message{ContentType: contentType, ContentEncoding: encoding, Body: bytes.Clone(body)}
		handleAs[struct{ Name string }](t, m)
		if value, ok := handleAs[any](t, m); ok {
			written, err := json.Marshal(value)
			again, _ := handleAs[any](t, envelope.Message{Body: written})
			// A large float is written as an integer, so it may come back as a Number.
			if rewritten, _ := json.Marshal(again); err != nil || !bytes.Equal(written, rewritten) {
				t.Errorf("%s came back as %s: %v", written, rewritten, err)
			}
		}
		text, err := m.DecodedBody()
		if !bytes.Equal(m.Body, body) {
			t.Errorf("the body was changed to %q", m.Body)
		}
		m.ContentEncoding, m.Body = encoding+",gzip", gzipOf(body)
		if again, againErr := m.DecodedBody(); (err == nil) != (againErr == nil) || !bytes.Equal(again, text) {
			t.Errorf("it gives %q, %v, and when compressed %q, %v", text, err, again, againErr)
		}
		m = envelope.Message{ContentEncoding: "windows-1252", Body: body}
		if text, err := m.DecodedBody(); err == nil && !utf8.Valid(text) {
			t.Errorf("it is converted to %q", text)
		}
	})
}

func handleAs[T any](t *testing.T, m envelope.Message) (value T, handled bool) {
	e := &envelope.Envelope{Message: m}
	err := envelope.JSON(func(_ context.Context, _ *envelope.Envelope, body T) error {
		value, handled = body, true
		return nil
	})(t.Context(), e)
	if cause := e.Verdict().Cause; err != nil || handled == (cause != nil) {
		t.Errorf("handled: %v, dead-lettered for: %v, error: %v", handled, cause, err)
	}
	return value, handled
}

func gzipOf(data []byte) []byte {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.HuffmanOnly)
	_, _ = w.Write(data)
	_ = w.Close()
	return b.Bytes()
}

// FuzzHeaderNumber checks that an integer is read exactly or not at all, whichever type it was sent as.
func FuzzHeaderNumber(f *testing.F) {
	f.Add("42", int64(4200), 42.0, uint8(2))
	f.Add("9007199254740993", int64(1<<53+1), float64(1<<53), uint8(0))
	f.Add("-9223372036854775809", int64(math.MinInt64), 0.5, uint8(255))
	f.Add("1e2", int64(math.MaxInt64), math.Inf(1), uint8(9))
	f.Fuzz(func(t *testing.T, text string, n int64, x float64, scale uint8) {
		var fromText *big.Rat // nil if it is no number
		if whole, ok := new(big.Int).SetString(text, 10); ok {
			fromText = new(big.Rat).SetInt(whole)
		}
		power := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
		for sent, want := range map[any]*big.Rat{
			text: fromText, n: big.NewRat(n, 1), uint64(n): new(big.Rat).SetUint64(uint64(n)),
			x: new(big.Rat).SetFloat64(x), float32(x): new(big.Rat).SetFloat64(float64(float32(x))),
			amqp.Decimal{Scale: scale, Value: int32(n)}: new(big.Rat).SetFrac(big.NewInt(int64(int32(n))), power),
		} {
			m := envelope.Message{Headers: map[string]any{"h": sent}}
			got, err := m.HeaderInt("h")
			if err == nil && (want == nil || want.Cmp(big.NewRat(got, 1)) != 0) || err != nil && reflect.ValueOf(sent).CanInt() {
				t.Errorf("%T %[1]v is read as %d: %v", sent, got, err)
			}
			if got, err := m.HeaderFloat("h"); err == nil && want != nil && want.IsInt() && want.Cmp(new(big.Rat).SetFloat64(got)) != 0 {
				t.Errorf("%T %[1]v is read as the float %v", sent, got)
			}
		}
	})
}
