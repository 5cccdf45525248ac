package cloudevent_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/cloudevent"
	"github.com/ackq/ackq/envelope"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func modes() map[string]func(event.Event) (envelope.Message, error) {
	return map[string]func(event.Event) (envelope.Message, error){"binary": cloudevent.Binary, "structured": cloudevent.Structured}
}

// structured returns an event with more members, which start with a comma.
func structured(more string) envelope.Message {
	return envelope.Message{ContentType: event.ApplicationCloudEventsJSON, Body: []byte(`{"specversion":"1.0","id":"7","source":"/shop","type":"paid"` + more + `}`)}
}

func binary(prefix, contentType, body string, more map[string]any) envelope.Message {
	headers := map[string]any{prefix + "specversion": "1.0", prefix + "id": "7", prefix + "source": "/shop", prefix + "type": "paid"}
	maps.Copy(headers, more)
	return envelope.Message{Headers: headers, ContentType: contentType, Body: []byte(body)}
}

func labelled(m envelope.Message, contentType, encoding string) envelope.Message {
	m.ContentType, m.ContentEncoding = contentType, encoding
	return m
}

func gzipped(m envelope.Message) envelope.Message {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write(m.Body)
	_ = w.Close()
	m.Body, m.ContentEncoding = b.Bytes(), "gzip"
	return m
}

func TestAttributesSurviveBothModes(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 123456789, time.FixedZone("", 3600))
	sent := orderPaid()
	sent.SetTime(at)
	sent.SetSubject("café <1>")
	sent.SetDataSchema("https://example.com/order")
	for name, value := range map[string]any{"flag": true, "n": -5, "text": "5", "raw": []byte{0xff, 0}, "at": at.UTC(), "link": &url.URL{Scheme: "urn", Opaque: "a:b"}} {
		sent.SetExtension(name, value)
	}
	want := map[string]any{"flag": true, "n": int32(-5), "text": "5", "raw": "/wA=", "at": types.FormatTime(at), "link": "urn:a:b"}
	for mode, encode := range modes() {
		m, err := encode(sent)
		if err != nil || m.ID != "7" || m.Type != "order.paid" || !m.Timestamp.Equal(at) {
			t.Fatalf("%s: %+v, %v", mode, m, err)
		}
		got, err := cloudevent.FromMessage(m)
		if err != nil || !got.Time().Equal(at) || got.Subject() != sent.Subject() || got.DataSchema() != sent.DataSchema() || !reflect.DeepEqual(got.Extensions(), want) {
			t.Errorf("%s: %v, %v", mode, got, err)
		}
	}
}

func TestDataSurvivesBothModesAndTheSDK(t *testing.T) {
	for _, c := range [][2]string{
		{"application/json", `{"n":9007199254740993,"s":"<a&b>"}`}, {"Application/JSON; charset=UTF-8", `"text"`}, {"", `[1]`}, {"", "not JSON"},
		{"application/json", `1,"id":"other"`}, {"application/json", "\"\xff\""}, {"application/json", `"\ud83d"`}, {"application/json", ""},
		{"application/vnd.shop+json", `{"a":1}`}, {"application/vnd.shop+json", `"{}"`},
		{"text/plain", "café \"\n\x00"}, {"text/plain", `{"a":1}`}, {"application/octet-stream", "\xff\xfe\x00"},
	} {
		for mode, encode := range modes() {
			sent := orderPaid()
			sent.SetDataContentType(c[0])
			sent.DataEncoded = []byte(c[1])
			m, err := encode(sent)
			if err != nil {
				t.Fatalf("%s %q: %v", mode, c, err)
			}
			got, err := cloudevent.FromMessage(m)
			if err != nil || string(got.Data()) != c[1] || got.DataContentType() != c[0] || got.ID() != "7" {
				t.Errorf("%s %q: %v, %v", mode, c, got, err)
			}
			if mode == "structured" && c[0] == strings.ToLower(c[0]) { // the SDK's reader minds the case
				var bySDK event.Event
				if err := json.Unmarshal(m.Body, &bySDK); err != nil || string(bySDK.Data()) != c[1] {
					t.Errorf("the SDK reads %s as %q, %v", m.Body, bySDK.Data(), err)
				}
			}
		}
	}
}

func TestEventsAsOthersSendThem(t *testing.T) {
	const data, latin1 = `{"name":"café","n":9007199254740993}`, "{\"name\":\"caf\xe9\",\"n\":9007199254740993}"
	whole, marked := structured(`,"data":`+data), structured(`,"data":`+data)
	marked.Body = append([]byte("\uFEFF"), marked.Body...)
	asString, _ := json.Marshal(data)
	asBase64, _ := json.Marshal([]byte(data))
	for name, m := range map[string]envelope.Message{
		"colon":          binary("cloudEvents:", "application/json", data, nil),
		"underscore":     binary("cloudEvents_", "", data, map[string]any{"cloudEvents_subject": nil, "id": "other"}),
		"HTTP":           binary("Ce-", "application/json", "\uFEFF"+data, nil),
		"Kafka":          binary("ce_", "", data, map[string]any{"ce_specversion": []byte("1.0"), "ce_type": []byte("paid")}),
		"two prefixes":   binary("ce-", "", data, map[string]any{"cloudEvents:id": "7"}),
		"Knative":        binary("", "", data, map[string]any{"content-type": "application/json", "time": "0001-01-01T00:00:00Z", "x-other": 1, "list": []any{1}}),
		"Spring":         binary("ce-", "application/octet-stream", latin1, map[string]any{"ce-datacontenttype": "application/json;charset=latin1"}),
		"binary gzip":    gzipped(binary("ce-", "application/json; charset=ISO-8859-1", latin1, nil)),
		"parameters":     labelled(whole, "Application/CloudEvents+JSON ; charset=UTF-8", ""),
		"no suffix":      labelled(whole, "application/cloudevents", ""),
		"plain JSON":     labelled(whole, "application/json", ""),
		"no type, gzip":  gzipped(labelled(whole, "", "")),
		"BOM":            marked,
		"latin1":         labelled(structured(`,"data":`+latin1), "application/cloudevents+json;charset=latin1", ""),
		"nulls":          structured(`,"subject":null,"time":null,"datacontenttype":null,"ext":null,"data_base64":null,"data":` + data),
		"base64":         structured(`,"data":null,"data_base64":` + string(asBase64)),
		"+json":          structured(`,"datacontenttype":"application/vnd.shop+json","data":` + data),
		"+json, Go SDK":  structured(`,"datacontenttype":"application/vnd.shop+json","data":` + string(asString)),
		"upper-case":     structured(`,"datacontenttype":"APPLICATION/JSON","data":` + data),
		"inner charset":  structured(`,"datacontenttype":"application/json;charset=latin1","data":` + data),
		"headers and it": binary("cloudEvents:", whole.ContentType, string(whole.Body), nil),
	} {
		var mux envelope.Mux
		var forward event.Event
		mux.HandleType("paid", cloudevent.JSON(func(_ context.Context, e *envelope.Envelope, ev event.Event, got map[string]any) error {
			if forward = ev; ev.ID() != "7" || ev.Source() != "/shop" || !ev.Time().IsZero() || len(ev.Extensions()) > 0 || fmt.Sprint(got) != "map[n:9007199254740993 name:café]" {
				t.Errorf("%s: %v with %v", name, ev, got)
			}
			return e.Ack()
		}))
		e := &envelope.Envelope{Message: m}
		if err := cloudevent.RouteByType(mux.Serve)(t.Context(), e); err != nil || e.Verdict().Outcome != envelope.Acked {
			t.Errorf("%s: %v, %v", name, e.Verdict(), err)
			continue
		}
		for mode, encode := range modes() {
			m, _ := encode(forward)
			if again, err := cloudevent.FromMessage(m); err != nil || string(again.Data()) != data {
				t.Errorf("%s, sent on as %s: %q, %v", name, mode, again.Data(), err)
			}
		}
	}
}

func TestTimes(t *testing.T) {
	want := time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC)
	for _, sent := range []any{want.Local(), "2026-01-02T03:04:00Z", "2026-01-02t03:04:00z", "2026-01-02T04:04+01:00", "2026-01-02 04:04:00.000+0100",
		[]byte("2026-01-02T03:04:00.0000000+00:00")} {
		if ev, err := cloudevent.FromMessage(binary("ce-", "", "", map[string]any{"ce-time": sent})); err != nil || !ev.Time().Equal(want) {
			t.Errorf("%v: %v, %v", sent, ev, err)
		}
	}
}

func TestExtensionsAreNotRounded(t *testing.T) {
	want := map[string]any{"small": int32(5), "big": "9007199254740993", "half": "1.5", "text": "a"}
	for _, m := range []envelope.Message{
		structured(`,"small":5,"big":9007199254740993,"half":1.5,"Text":"a"`),
		binary("ce-", "", "", map[string]any{"ce-small": int8(5), "ce-big": int64(9007199254740993), "ce-half": 1.5, "ce-Text": []byte("a"), "ce-specversion": []byte("1.0")}),
		binary("", "", "", map[string]any{"small": 5.0, "big": int64(9007199254740993), "half": float32(1.5), "text": "a"}),
	} {
		if ev, err := cloudevent.FromMessage(m); err != nil || !reflect.DeepEqual(ev.Extensions(), want) {
			t.Errorf("%#v, %v", ev.Extensions(), err)
		}
	}
}

func TestAnInvalidEventIsDeadLetteredWithItsFault(t *testing.T) {
	header := func(name string, value any) envelope.Message {
		return binary("ce-", "", "", map[string]any{"ce-" + name: value})
	}
	for want, m := range map[string]envelope.Message{
		"no specversion":          header("specversion", nil),
		`"0.3" is not supported`:  header("specversion", "0.3"),
		"specversion: it was sen": header("specversion", 1.0),
		"id: MUST":                header("id", nil),
		`"id": it was sent as`:    header("id", 7),
		"source: REQUIRED":        header("source", ""),
		`"source": parse`:         header("source", "%"+strings.Repeat("z", 100_000)),
		"not valid UTF-8":         header("type", "\xff"),
		"with a zone":             header("time", "2026-01-02T03:04:05"),
		"dataschema":              header("dataschema", "relative"),
		`"my_ext": bad key`:       header("my_ext", "a"),
		`"id" is there twice`:     binary("ce-", "", "", map[string]any{"ce_id": "8"}),
		`content encoding "br"`:   labelled(binary("ce-", "", "x", nil), "", "br"),
		"move it into the data":   structured(`,"ext":{}`),
		"both data and":           structured(`,"data":1,"data_base64":"AA=="`),
		"data_base64: illegal":    structured(`,"data_base64":"!"`),
		"after top-level value":   structured(`} {`),
		"it is a batch":           {ContentType: "Application/CloudEvents-Batch+json; charset=utf-8", Body: []byte("[]")},
		"cloudevents+avro":        {ContentType: "application/cloudevents+avro"},
		"as a JSON object":        {ContentType: event.ApplicationCloudEventsJSON},
	} {
		for _, h := range []envelope.Handler{cloudevent.Handler(nil), cloudevent.RouteByType(nil)} {
			e := &envelope.Envelope{Message: m}
			err := h(t.Context(), e)
			if cause := e.Verdict().Cause; err != nil || !errors.Is(cause, cloudevent.ErrInvalid) || !strings.Contains(cause.Error(), want) || len(cause.Error()) > 400 {
				t.Errorf("got %.500v and %v, want %s", cause, err, want)
			}
		}
	}
}

func TestJSONNeverGivesAnEmptyValue(t *testing.T) {
	for _, m := range []envelope.Message{
		structured(""), structured(`,"data":null`), structured(`,"data":"a"`), binary("ce-", "", "", nil), binary("ce-", "", "null\n", nil), binary("ce-", "text/xml", "<a/>", nil),
	} {
		e := &envelope.Envelope{Message: m}
		if _ = cloudevent.JSON[order](nil)(t.Context(), e); !strings.Contains(fmt.Sprint(e.Verdict().Cause), "data") {
			t.Errorf("%s: %v", m.Body, e.Verdict())
		}
	}
}

func TestAMessageThatIsNoEvent(t *testing.T) {
	for _, m := range []envelope.Message{
		{}, {Body: []byte(`{"type":"a","data":1}`)}, {Body: []byte{0xff}, ContentEncoding: "br"},
		{Headers: map[string]any{"specversion": "3", "ce_marked": true}}, {Headers: map[string]any{"type": "a", "source": "b"}},
	} {
		m.Type = "own"
		e := &envelope.Envelope{Message: m}
		_ = cloudevent.RouteByType(func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })(t.Context(), e)
		if _, err := cloudevent.FromMessage(m); !errors.Is(err, cloudevent.ErrNotEvent) || e.Type != "own" || e.Verdict().Outcome != envelope.Acked {
			t.Errorf("%+v: %v, %v", m, err, e.Verdict())
		}
	}
}

func TestAnInvalidEventIsNotSent(t *testing.T) {
	for want, spoil := range map[string]func(*event.Event){
		"missing Event.Context": func(ev *event.Event) { *ev = event.Event{} },
		"id: MUST":              func(ev *event.Event) { *ev = event.New() },
		"not supported":         func(ev *event.Event) { ev.SetSpecVersion("0.3") },
		"out of range":          func(ev *event.Event) { ev.SetExtension("big", int64(1)<<40) },
		"not valid UTF-8":       func(ev *event.Event) { ev.SetSubject("\xff") },
		"data": func(ev *event.Event) {
			ev.SetExtension("data", "x")                          // for Structured
			ev.SetDataContentType("application/cloudevents+json") // for Binary
		},
	} {
		for mode, encode := range modes() {
			ev := orderPaid()
			spoil(&ev)
			if _, err := encode(ev); !errors.Is(err, cloudevent.ErrInvalid) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %s", mode, err, want)
			}
		}
	}
}

func TestEnvelopeJSONStillDecodesTheSDKsEvent(t *testing.T) {
	for _, m := range []envelope.Message{structured(""), structured(`,"data":{"context":1}`)} {
		e := &envelope.Envelope{Message: m}
		_ = envelope.JSON(func(_ context.Context, e *envelope.Envelope, _ event.Event) error { return e.Ack() })(t.Context(), e)
		if e.Verdict().Outcome != envelope.Acked {
			t.Errorf("%s: %v", m.Body, e.Verdict())
		}
	}
}

// What FromMessage accepts, Structured must send on with the same identity.
func FuzzFromMessage(f *testing.F) {
	f.Add(structured(`,"time":"2026-01-02T03:04:05Z","n":1,"data":{"a":1}`).Body)
	f.Add(structured(`,"datacontenttype":"text/plain;charset=latin1","data_base64":"6Q=="`).Body)
	f.Fuzz(func(t *testing.T, body []byte) {
		ev, err := cloudevent.FromMessage(envelope.Message{Body: body})
		if err != nil {
			return
		}
		m, err := cloudevent.Structured(ev)
		if err != nil {
			return
		}
		if again, err := cloudevent.FromMessage(m); err != nil || again.ID() != ev.ID() || !bytes.Equal(again.Data(), ev.Data()) {
			t.Errorf("%s became %v, %v", body, again, err)
		}
	})
}
