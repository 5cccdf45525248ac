package envelope_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/ackq/ackq/envelope"
)

const (
	eventType = "application/cloudevents+json"
	eventText = `{"specversion":"1.0","id":"e1","source":"/shop","type":"paid","tenant":"t","data":{"id":"o1","cents":250,"subject":"s"}}`
)

type paid struct {
	ID    string
	Cents int
}

// causeFor returns why a body is dead-lettered as a T, or "" if it is handled. With no decoder it uses envelope.JSON.
func causeFor[T any](m envelope.Message, decode func([]byte, any) error) string {
	ack := func(_ context.Context, e *envelope.Envelope, _ T) error { return e.Ack() }
	h, e := envelope.JSON(ack), &envelope.Envelope{Message: m}
	if decode != nil {
		h = envelope.Decode(decode, ack)
	}
	if _ = h(context.Background(), e); e.Verdict().Outcome == envelope.Acked {
		return ""
	}
	return fmt.Sprint(e.Verdict().Cause)
}

func TestJSONRefusesAnEventHoweverItIsSent(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write([]byte(eventText))
	_ = w.Close()
	utf16 := strings.Join(strings.Split(eventText, ""), "\x00") + "\x00"
	for name, m := range map[string]envelope.Message{
		"declared":       {ContentType: eventType, Body: []byte(eventText)},
		"no specversion": {ContentType: " Application/CloudEvents+JSON; charset=UTF-8", Body: []byte(`{"data":{"cents":1}}`)},
		"plain JSON":     {ContentType: "application/json", Body: []byte(eventText)},
		"no type":        {Body: []byte(eventText)},
		"BOM":            {Body: []byte("\uFEFF" + eventText)},
		"UTF-16":         {Body: []byte("\xFF\xFE" + utf16)},
		"charset":        {ContentType: "application/json; charset=utf-16le", Body: []byte(utf16)},
		"gzip":           {ContentEncoding: "gzip", Body: zipped.Bytes()},
		"base64":         {Body: []byte(`{"specversion":"1.0","type":"t","data_base64":"e30="}`)},
		"no data":        {Body: []byte(`{"specversion":"1.0","id":"1","source":"/","type":"t"}`)},
	} {
		for _, decode := range []func([]byte, any) error{nil, envelope.UnmarshalJSON} {
			if got := causeFor[paid](m, decode); !strings.Contains(got, "structured CloudEvent") || !strings.Contains(got, "cloudevent.JSON") {
				t.Errorf("%s: %q", name, got)
			}
		}
	}
}

type aliased paid

func (a *aliased) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, (*paid)(a)) }

type unwrapping struct{ p paid }

func (u *unwrapping) UnmarshalJSON(text []byte) error { return unwrap(text, &u.p) }

func unwrap(text []byte, v any) error { return json.Unmarshal(text, &struct{ Data any }{v}) }

type attributes struct{ SpecVersion string }

type selfEmbedding struct {
	*selfEmbedding //nolint:unused // only reflection reads it
	Cents          int
}

func TestJSONTellsAWholeEventFromItsData(t *testing.T) {
	m := envelope.Message{ContentType: eventType, Body: []byte(eventText)}
	type ownData struct {
		Cents int
		Data  any
	}
	type tagged struct {
		Payload paid `json:"data,omitempty"`
		Subject string
		Region  string
	}
	type embedding struct {
		attributes
		Cents int
	}
	type hidden struct {
		Data  paid `json:"-"`
		Cents int
	}
	for i, got := range []string{
		causeFor[*paid](m, nil), causeFor[aliased](m, nil), causeFor[ownData](m, nil), causeFor[hidden](m, nil), causeFor[selfEmbedding](m, nil),
		causeFor[struct{ ID string }](m, nil), causeFor[struct{ ID int }](m, nil), causeFor[[]paid](m, nil), causeFor[int](m, nil),
		causeFor[paid](m, json.Unmarshal),
	} {
		if !strings.Contains(got, "structured CloudEvent") {
			t.Errorf("the type for data %d: %q", i, got)
		}
	}
	for i, got := range []string{
		causeFor[attributes](m, nil), causeFor[*embedding](m, nil), causeFor[struct{ Data paid }](m, nil), causeFor[tagged](m, nil),
		causeFor[struct{ Type, Time, Tenant string }](m, nil), causeFor[struct{}](m, nil),
		causeFor[map[string]any](m, nil), causeFor[any](m, nil), causeFor[json.RawMessage](m, nil),
		causeFor[unwrapping](m, nil), causeFor[paid](m, unwrap),
	} {
		if got != "" {
			t.Errorf("the type for the event %d: %s", i, got)
		}
	}
	if got := causeFor[struct{ Data int }](m, nil); got == "" || strings.Contains(got, "CloudEvent") {
		t.Errorf("an ordinary error became %q", got)
	}
}

func TestJSONRefusesABatchOfEvents(t *testing.T) {
	for _, contentType := range []string{"application/cloudevents-batch+json", ""} {
		m := envelope.Message{ContentType: contentType, Body: []byte("[" + eventText + ",null," + eventText + "]")}
		for i, got := range []string{causeFor[[]paid](m, nil), causeFor[[]*paid](m, nil), causeFor[[1]paid](m, nil), causeFor[paid](m, nil)} {
			if !strings.Contains(got, "batch of CloudEvents") {
				t.Errorf("%d: %q", i, got)
			}
		}
		if got := causeFor[[]attributes](m, nil) + causeFor[[]any](m, nil) + causeFor[[]json.RawMessage](m, nil); got != "" {
			t.Error(got)
		}
	}
}

func TestJSONLeavesWhatOnlyLooksLikeAnEvent(t *testing.T) {
	for _, m := range []envelope.Message{
		{Body: []byte(`{"cents":1,"about":` + eventText + `}`)},
		{Body: []byte(`{"cents":1,"type":"specversion"}`)},
		{Body: []byte(`{"cents":1,"specversion":"3"}`)},
		{Body: []byte(`{"cents":1}`), ContentType: eventType},
	} {
		if got := causeFor[paid](m, nil); got != "" {
			t.Errorf("%s: %s", m.Body, got)
		}
	}
}

func TestDecodeBatchLeavesOutAnEvent(t *testing.T) {
	batch := []*envelope.Envelope{withBody(eventText), withBody(`{"cents":1}`)}
	var got []paid
	_ = envelope.DecodeBatch(json.Unmarshal, func(_ context.Context, _ []*envelope.Envelope, bodies []paid) error {
		got = bodies
		return nil
	})(t.Context(), batch)
	if len(got) != 1 || batch[0].Verdict().Outcome != envelope.DeadLettered {
		t.Errorf("got %v", got)
	}
}

func BenchmarkJSON(b *testing.B) {
	h := envelope.JSON(func(context.Context, *envelope.Envelope, paid) error { return nil })
	e := withBody(`{"id":"o1","cents":250,"items":[` + strings.Repeat(`{"sku":"espresso","size":"small"},`, 6) + `{}]}`)
	e.ContentType = "application/json"
	b.ReportAllocs()
	for b.Loop() {
		_ = h(context.Background(), e)
	}
}

// A withDefault sets a field itself, but knows nothing of events.
type withDefault struct {
	Cents    int
	Currency string
}

func (d *withDefault) UnmarshalJSON(text []byte) error {
	type plain withDefault
	d.Currency = "EUR"
	return json.Unmarshal(text, (*plain)(d))
}

func TestLookalikes(t *testing.T) {
	message := func(text string) envelope.Message { return envelope.Message{Body: []byte(text)} }
	if causeFor[withDefault](message(eventText), nil) == "" {
		t.Error("a default hid that the data was not read")
	}
	if causeFor[struct{ Name, Data string }](message(`{"specversion":"1.0","type":"t","data_base64":"e30="}`), nil) == "" {
		t.Error("a field named Data hid that data_base64 was not read")
	}
	if got := causeFor[struct{ Type, Name, Note string }](message(`{"specversion":"2.3","type":"device","name":"pump"}`), nil); got != "" {
		t.Errorf("an ordinary body was refused: %s", got)
	}
}
