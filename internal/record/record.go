// Package record writes a message as JSON and reads it back without loss, including
// header types and text that is not UTF-8. The outbox and the command's exports use
// it, so it is a stored format, described in docs/formats.md.
package record

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/ackq/ackq/envelope"
)

// A Record is a message and where it was published to.
type Record struct {
	ID              Text  `json:"id,omitempty"`
	Exchange        Text  `json:"exchange,omitempty"`
	RoutingKey      Text  `json:"routing_key,omitempty"`
	ContentType     Text  `json:"content_type,omitempty"`
	ContentEncoding Text  `json:"content_encoding,omitempty"`
	CorrelationID   Text  `json:"correlation_id,omitempty"`
	ReplyTo         Text  `json:"reply_to,omitempty"`
	Type            Text  `json:"type,omitempty"`
	AppID           Text  `json:"app_id,omitempty"`
	UserID          Text  `json:"user_id,omitempty"`
	Timestamp       *Time `json:"timestamp,omitempty"`
	Priority        uint8 `json:"priority,omitempty"`
	TTL             int64 `json:"ttl_ms,omitempty"`
	Transient       bool  `json:"transient,omitempty"`
	Headers         Table `json:"headers,omitempty"`
	Body            Text  `json:"body,omitempty"`
}

// New returns the Record of m, whose headers must be as received or as package
// field encodes them.
func New(exchange, key string, m *envelope.Message) Record {
	r := Record{
		ID: Text(m.ID), Exchange: Text(exchange), RoutingKey: Text(key), ContentType: Text(m.ContentType),
		ContentEncoding: Text(m.ContentEncoding), CorrelationID: Text(m.CorrelationID), ReplyTo: Text(m.ReplyTo),
		Type: Text(m.Type), AppID: Text(m.AppID), UserID: Text(m.UserID), Priority: m.Priority,
		TTL: m.TTL.Milliseconds(), Transient: m.Transient, Headers: m.Headers, Body: Text(m.Body),
	}
	if m.TTL%time.Millisecond > 0 {
		r.TTL++
	}
	if !m.Timestamp.IsZero() {
		t := Time(m.Timestamp)
		r.Timestamp = &t
	}
	return r
}

// Message returns the message in r.
func (r *Record) Message() envelope.Message {
	m := envelope.Message{
		ID: string(r.ID), ContentType: string(r.ContentType), ContentEncoding: string(r.ContentEncoding),
		CorrelationID: string(r.CorrelationID), ReplyTo: string(r.ReplyTo), Type: string(r.Type), AppID: string(r.AppID),
		UserID: string(r.UserID), Priority: r.Priority, Transient: r.Transient, Headers: r.Headers, Body: []byte(r.Body),
		TTL: time.Duration(max(min(r.TTL, 1<<42), -1)) * time.Millisecond, // a value out of range stays out of range, without overflow
	}
	if r.Timestamp != nil {
		m.Timestamp = time.Time(*r.Timestamp)
	}
	return m
}

// A Text is a JSON string if it is UTF-8, and otherwise {"base64": "..."}.
type Text string

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(map[string][]byte{"base64": []byte(t)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var encoded struct{ Base64 []byte }
	if err := json.Unmarshal(data, &encoded); err != nil || encoded.Base64 == nil {
		return fmt.Errorf(`%.40s is neither a string nor {"base64": "..."}`, data)
	}
	*t = Text(encoded.Base64)
	return nil
}

// A Time is in RFC 3339, or a number of seconds if its year does not fit that,
// as when a producer sent milliseconds.
type Time time.Time

// MarshalJSON implements json.Marshaler.
func (t Time) MarshalJSON() ([]byte, error) {
	seconds := time.Time(t).Unix()
	if seconds < 0 || seconds >= 253402300800 { // the year 10000
		return json.Marshal(seconds)
	}
	return time.Unix(seconds, 0).UTC().MarshalJSON()
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Time) UnmarshalJSON(data []byte) error {
	var seconds int64
	if json.Unmarshal(data, &seconds) != nil {
		var parsed time.Time
		if err := parsed.UnmarshalJSON(data); err != nil {
			return err
		}
		seconds = parsed.Unix()
	}
	*t = Time(time.Unix(seconds, 0))
	return nil
}
