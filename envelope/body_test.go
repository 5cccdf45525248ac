package envelope_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/ackq/ackq/envelope"
)

func pack[W io.WriteCloser](newWriter func(io.Writer) W, text string) string {
	var b strings.Builder
	w := newWriter(&b)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

// outcome returns what reaches a handler, or "parked: " and the cause.
func outcome[T any](wrap func(func(context.Context, *envelope.Envelope, T) error) envelope.Handler, m envelope.Message) (got string) {
	e := &envelope.Envelope{Message: m}
	_ = wrap(func(_ context.Context, _ *envelope.Envelope, body T) error { got = fmt.Sprint(body); return nil })(context.Background(), e)
	if v := e.Verdict(); v.Outcome == envelope.DeadLettered {
		return "parked: " + v.Cause.Error()
	}
	return got
}

type stringHandler = func(context.Context, *envelope.Envelope, string) error

func decoding(decode func([]byte, any) error) func(stringHandler) envelope.Handler {
	return func(h stringHandler) envelope.Handler { return envelope.Decode(decode, h) }
}

func inBatchOfOne(h stringHandler) envelope.Handler {
	return func(ctx context.Context, e *envelope.Envelope) error {
		return envelope.DecodeBatch(envelope.UnmarshalJSON, func(ctx context.Context, batch []*envelope.Envelope, bodies []string) error {
			return h(ctx, batch[0], bodies[0])
		})(ctx, []*envelope.Envelope{e})
	}
}

func TestWhatAMessageDeclaresIsHonoured(t *testing.T) {
	const latin1, plain = "\"caf\xe9\"", `"café"`
	zipped := pack(gzip.NewWriter, plain)
	for _, c := range []struct{ charset, encoding, body, want, cause string }{
		{charset: "iso-8859-1", body: latin1, want: "café"},
		{charset: `"ISO-8859-1"`, encoding: "UTF-8", body: latin1, want: "café"},
		{charset: "latin1", body: "\"\xc3\xa9\"", want: "Ã©"},
		{charset: "windows-1252", body: "\"\x80\"", want: "€"},
		{charset: "cp1252", body: "\"\x80\"", want: "€"},
		{charset: "ISO8859-1", body: latin1, want: "café"},
		{charset: "sjis", body: "\"\x95\x5c\"", want: "表"},
		{charset: "gb2312", body: "\"\xb1\xed\"", want: "表"},
		{encoding: "Cp1252", body: latin1, want: "café"},
		{charset: "utf-16", body: "\"\x00\xe9\x00\"\x00", want: "é"}, // as .NET writes it
		{charset: "Shift_JIS", body: "\"\x95\x5c\"", want: "表"},
		{charset: "utf-16le", body: "\"\x00a\x00\"\x00", want: "a"},
		{charset: "utf-16be", body: "\x00\"\xff\xfd\x00\"", want: "\uFFFD"},
		{charset: "iso-8859-1", body: "\uFEFF" + plain, want: "café"},
		{charset: "utf-8", body: "\xff\xfe\"\x00\xfd\xff\"\x00", want: "\uFFFD"},
		{charset: "utf8", body: plain, want: "café"},
		{charset: "us-ascii", body: plain, want: "café"},
		{charset: "klingon", body: `"ascii"`, want: "ascii"},
		{encoding: "ISO-8859-1", body: latin1, want: "café"},
		{encoding: "utf-8", body: plain, want: "café"},
		{encoding: "binary", body: plain, want: "café"},
		{encoding: "identity", body: plain, want: "café"},
		{encoding: "application/json", body: plain, want: "café"},
		{encoding: "gzip", body: plain, want: "café"},
		{encoding: "GZIP", body: zipped, want: "café"},
		{encoding: "gzip, UTF-8", body: zipped, want: "café"},
		{encoding: "gzip, deflate", body: pack(zlib.NewWriter, zipped), want: "café"},
		{charset: "iso-8859-1", encoding: "gzip", body: pack(gzip.NewWriter, latin1), want: "café"},
		{body: `"\ud83d\ude00 \\ud83d \ufffd \ud7ff"`, want: "😀 \\ud83d \uFFFD \ud7ff"},

		{body: latin1, cause: "byte 0xe9 at offset 4 is not UTF-8"},
		{body: zipped, cause: "content encoding"},
		{body: `"\ud83d"`, cause: `\ud83d at offset 1`},
		{body: `"\uDE00\ud83d"`, cause: `\uDE00 at offset 1`},
		{body: `"\ud83d\u0041"`, cause: "surrogate"},
		{body: "\xff\xfe\"\x00\x3d\xd8\"\x00", cause: "surrogate"},
		{charset: "klingon", body: latin1, cause: `charset "klingon"`},
		{charset: "iso-2022-kr", body: latin1, cause: `charset "iso-2022-kr"`},
		{charset: "utf-7", body: latin1, cause: `charset "utf-7"`},
		{charset: "windows-1252", body: "\"\x81\"", cause: "not valid in it"},
		{charset: "Shift_JIS", body: "\"\xff\"", cause: "not valid in it"},
		{encoding: "zstd", body: "\x28\xb5\x2f\xfd", cause: `content encoding "zstd"`},
		{encoding: "gzip", body: zipped[:len(zipped)-1], cause: `"gzip": unexpected EOF`},
		{encoding: "gzip", body: strings.Repeat(pack(gzip.NewWriter, strings.Repeat(" ", 1<<20)), 65), cause: "more than 64 MiB"},
	} {
		m := envelope.Message{ContentType: "application/json", ContentEncoding: c.encoding, Body: []byte(c.body)}
		if c.charset != "" {
			m.ContentType += "; charset=" + c.charset
		}
		for _, got := range []string{outcome(envelope.JSON[string], m), outcome(inBatchOfOne, m)} {
			if c.cause == "" && got != c.want || !strings.Contains(got, c.cause) || string(m.Body) != c.body {
				t.Errorf("%q, %q, %.40q gave %q, want %q", m.ContentType, c.encoding, c.body, got, c.want+c.cause)
			}
		}
	}
}

func TestOtherDecoders(t *testing.T) {
	unzips := func(data []byte, v any) error {
		r, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return err
		}
		return json.NewDecoder(r).Decode(v)
	}
	keeps := func(data []byte, v any) error { *v.(*string) = string(data); return nil }
	zipped := func(text string) envelope.Message {
		return envelope.Message{ContentType: "application/json", ContentEncoding: "gzip", Body: []byte(pack(gzip.NewWriter, text))}
	}
	for _, c := range []struct {
		decode func([]byte, any) error
		m      envelope.Message
		want   string
	}{
		{unzips, zipped(`"café"`), "café"},
		{unzips, zipped(`5`), "cannot unmarshal number into Go value of type string)"},
		{json.Unmarshal, zipped(`"café"`), "café"},
		{json.Unmarshal, envelope.Message{ContentType: "application/ld+json;charset=latin1", Body: []byte("\"caf\xe9\"")}, "café"},
		{keeps, envelope.Message{ContentType: "application/x-protobuf;charset=latin1", Body: []byte("\xe9")}, "\xe9"},
	} {
		if got := outcome(decoding(c.decode), c.m); !strings.HasSuffix(got, c.want) {
			t.Errorf("%q gave %q, want %q", c.m.Body, got, c.want)
		}
	}
}

func TestUsualBodiesCostNoMoreAllocations(t *testing.T) {
	type order struct{ Cents int }
	e := &envelope.Envelope{Message: envelope.Message{ContentType: "application/json; charset=UTF-8", ContentEncoding: "UTF-8", Body: []byte(`{"Cents":250}`)}}
	handle := envelope.JSON(func(context.Context, *envelope.Envelope, order) error { return nil })
	want := testing.AllocsPerRun(100, func() { _ = json.Unmarshal(e.Body, new(order)) })
	if got := testing.AllocsPerRun(100, func() { _ = handle(context.Background(), e) }); got > want {
		t.Errorf("%v allocations, and json.Unmarshal has %v", got, want)
	}
}

func ExampleMessage_DecodedBody() {
	m := envelope.Message{ContentType: "text/plain; charset=iso-8859-1", Body: []byte("caf\xe9")}
	text, err := m.DecodedBody()
	fmt.Println(string(text), err)
	// Output: café <nil>
}
