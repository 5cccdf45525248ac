package letters

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/record"
)

// A Ref names a letter by all that it holds, including the record of its failure. So it is the same
// in every process, and letters share one only if nothing tells them apart.
type Ref [16]byte

func (r Ref) String() string { return hex.EncodeToString(r[:]) }

// RefOf returns the Ref of l.
func RefOf(l *dlx.Letter) Ref {
	_, ref := new(encoder).encode(l)
	return ref
}

// fields are all of a letter but its body, each with its length before it. A Filter can
// test them without decoding, and a Snapshot stores them. They never outlast the process.
type fields []byte

// An encoder reuses its memory from one letter to the next.
type encoder struct {
	buffer, headers fields
	hash            hash.Hash
}

// encode returns the fields of l, which are valid until the next call, and its Ref.
func (e *encoder) encode(l *dlx.Letter) (fields, Ref) {
	f := e.buffer[:0].text(l.UserID).number(int64(l.TTL)) // a renewal changes these two
	lasting := len(f)
	f = f.text(string(l.Reason)).text(l.Type).text(l.ID).text(l.RoutingKey).text(l.Error).bytes(e.encodeHeaders(l.Headers))
	for _, text := range otherTexts(l) {
		f = f.text(*text)
	}
	f = f.time(l.FailedAt).time(l.Timestamp).number(l.Offset).number(int64(l.Attempts)).number(int64(l.Priority)).flag(l.Transient).flag(l.Unreadable)
	if e.buffer = f; e.hash == nil {
		e.hash = sha256.New()
	}
	e.hash.Reset()
	e.hash.Write(f[lasting:])
	e.hash.Write(l.Body)
	var sum [sha256.Size]byte
	return f, Ref(e.hash.Sum(sum[:0]))
}

func otherTexts(l *dlx.Letter) [9]*string {
	return [...]*string{&l.Queue, &l.Stream, &l.Exchange, &l.OriginalUserID, &l.ContentType, &l.ContentEncoding, &l.CorrelationID, &l.ReplyTo, &l.AppID}
}

// encodeHeaders writes the name and the text of each header and, unless it is a string, its exact value as JSON.
func (e *encoder) encodeHeaders(headers map[string]any) fields {
	if e.headers = e.headers[:0]; len(headers) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		var exact []byte
		if _, plain := headers[name].(string); !plain {
			// Only a redaction can leave a value that has no such form. Its text then stands for it.
			exact, _ = record.New("", "", &envelope.Message{Headers: map[string]any{"": headers[name]}}).Headers.MarshalJSON()
		}
		e.headers = e.headers.text(name).text(HeaderText(headers[name])).bytes(exact)
	}
	return e.headers
}

func (f fields) number(n int64) fields { return binary.AppendVarint(f, n) }
func (f fields) text(s string) fields  { return append(f.number(int64(len(s))), s...) }
func (f fields) bytes(b []byte) fields { return append(f.number(int64(len(b))), b...) }

func (f fields) time(t time.Time) fields { return f.number(t.Unix()).number(int64(t.Nanosecond())) }

func (f fields) flag(set bool) fields {
	if set {
		return f.number(1)
	}
	return f.number(0)
}

func (f *fields) nextNumber() int64 {
	n, size := binary.Varint(*f)
	*f = (*f)[size:]
	return n
}

func (f *fields) nextBytes() []byte {
	n := f.nextNumber()
	b := (*f)[:n]
	*f = (*f)[n:]
	return b
}

func (f *fields) nextTime() time.Time { return time.Unix(f.nextNumber(), f.nextNumber()).UTC() }

// searched are the fields that a Filter tests.
type searched struct {
	reason, kind, id, key, error []byte
	headers                      fields
}

// nextSearched reads f from its start. It also returns the two fields that come before those.
func (f *fields) nextSearched() (s searched, userID []byte, ttl int64) {
	userID, ttl = f.nextBytes(), f.nextNumber()
	return searched{f.nextBytes(), f.nextBytes(), f.nextBytes(), f.nextBytes(), f.nextBytes(), f.nextBytes()}, userID, ttl
}

type headerField struct{ name, text, exact []byte }

func (s *searched) eachHeader() iter.Seq[headerField] {
	return func(yield func(headerField) bool) {
		for f := s.headers; len(f) > 0; {
			if !yield(headerField{f.nextBytes(), f.nextBytes(), f.nextBytes()}) {
				return
			}
		}
	}
}

// decode returns the letter, without its body.
func (f fields) decode() (*dlx.Letter, error) {
	s, userID, ttl := f.nextSearched()
	l := &dlx.Letter{
		Message: envelope.Message{ID: string(s.id), Type: string(s.kind), UserID: string(userID), TTL: time.Duration(ttl)},
		Reason:  dlx.Reason(s.reason), RoutingKey: string(s.key), Error: string(s.error),
	}
	for _, text := range otherTexts(l) {
		*text = string(f.nextBytes())
	}
	l.FailedAt, l.Timestamp, l.Offset, l.Attempts = f.nextTime(), f.nextTime(), f.nextNumber(), int(f.nextNumber())
	l.Priority, l.Transient, l.Unreadable = uint8(f.nextNumber()), f.nextNumber() == 1, f.nextNumber() == 1
	for h := range s.eachHeader() {
		if l.Headers == nil {
			l.Headers = map[string]any{}
		}
		if l.Headers[string(h.name)] = string(h.text); len(h.exact) > 0 {
			var r record.Record
			if err := json.Unmarshal(h.exact, &r.Headers); err != nil {
				return nil, fmt.Errorf("header %q: %w", h.name, err)
			}
			l.Headers[string(h.name)] = r.Message().Headers[""]
		}
	}
	return l, nil
}
