package integration_test

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/cloudevent"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

const (
	eventTime = "2026-01-02T03:04:05.123456789Z"
	eventData = `{"cents":9007199254740993}`
	eventJSON = `{"specversion":"1.0","id":"7","source":"/shop","type":"paid","time":"` + eventTime + `","n":5,"raw":"/wA=","data":` + eventData + `}`
)

// publishBothModes sends the event of eventJSON twice.
func publishBothModes(b *bed) {
	var ev event.Event
	b.must(json.Unmarshal([]byte(eventJSON), &ev))
	ev.SetExtension("raw", []byte{0xff, 0})
	pub, err := publisher.New(b.ctx, b.conn, publisher.Config{})
	b.must(err)
	for _, encode := range []func(event.Event) (envelope.Message, error){cloudevent.Binary, cloudevent.Structured} {
		m, err := encode(ev)
		b.must(err)
		b.must(pub.Publish(b.ctx, b.queue, m))
	}
	b.must(pub.Close(b.ctx))
}

func eventHeaders(prefix string) amqp.Table {
	return amqp.Table{
		prefix + "specversion": "1.0", prefix + "id": "7", prefix + "source": "/shop", prefix + "type": "paid",
		prefix + "time": eventTime, prefix + "n": int8(5), prefix + "raw": []byte{0xff, 0},
	}
}

func TestCloudEventsSurviveARetry(t *testing.T) {
	others := []amqp.Publishing{
		{Headers: eventHeaders("cloudEvents_"), ContentType: "application/json", Body: []byte(eventData)},
		{Headers: eventHeaders("ce-"), ContentEncoding: "gzip", Body: gzipped(eventData)},
		{Headers: eventHeaders(""), Body: []byte(eventData)},
		{ContentType: "application/cloudevents+json; charset=UTF-8", Body: []byte(eventJSON)},
		{ContentType: "application/json", Body: []byte(eventJSON)},
	}
	parked := map[string]amqp.Publishing{ // by what the cause says
		"source: REQUIRED":      {Headers: amqp.Table{"ce-specversion": "1.0", "ce-id": "7", "ce-type": "paid"}, Body: []byte(eventData)},
		"it is a batch":         {ContentType: "application/cloudevents-batch+json", Body: []byte("[" + eventJSON + "]")},
		`unknown type "other"`:  {Body: []byte(strings.Replace(eventJSON, "paid", "other", 1))},
		"use cloudevent.JSON, ": {Body: []byte(strings.Replace(eventJSON, "paid", "plain", 1))},
	}
	type payment struct{ Cents int64 }
	onQueueAndStream(t, func(t *testing.T, b *bed, start func(envelope.Handler), owner string) {
		var handled journal[string]
		var mux envelope.Mux
		mux.HandleType("plain", envelope.JSON(func(_ context.Context, e *envelope.Envelope, _ payment) error { return e.Ack() }))
		mux.HandleType("paid", cloudevent.JSON(func(_ context.Context, e *envelope.Envelope, ev event.Event, p payment) error {
			raw, _ := types.ToBinary(ev.Extensions()["raw"])
			if p.Cents != 9007199254740993 || types.FormatTime(ev.Time()) != eventTime || ev.Extensions()["n"] != int32(5) || string(raw) != "\xff\x00" || len(ev.Extensions()) != 2 {
				t.Errorf("attempt %d got %v", e.Attempt, ev)
			}
			if e.Attempt == 1 {
				return e.RetryAfter(50*time.Millisecond, errBoom)
			}
			handled.add(ev.ID())
			return e.Ack()
		}))
		start(cloudevent.RouteByType(mux.Serve))
		publishBothModes(b)
		mq.Publish(t, "", b.queue, others...)
		for id, m := range parked {
			m.MessageId = id
			mq.Publish(t, "", b.queue, m)
		}

		handled.wait(t, 2+len(others))
		b.holds(owner+".dlq", len(parked))
		dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: owner})
		b.must(err)
		for l, err := range dead.Browse(b.ctx, dlx.Filter{}) {
			b.must(err)
			if sent := parked[l.ID]; !strings.Contains(l.Error, l.ID) || !bytes.Equal(l.Body, sent.Body) || len(l.Headers) != len(sent.Headers) || l.Type != "" {
				t.Errorf("%s was parked as %+v", l.ID, l)
			}
		}
	})
}

func TestAPlainClientReadsCloudEvents(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	mq.Declare(t, b.queue, "classic", nil)
	publishBothModes(b)
	got := mq.Take(t, b.queue, 2)

	want := eventHeaders("cloudEvents:")
	want["cloudEvents:n"], want["cloudEvents:raw"] = int64(5), "/wA="
	for name, value := range want {
		if got[0].Headers[name] != value {
			t.Errorf("%s is %#v", name, got[0].Headers[name])
		}
	}
	if string(got[0].Body) != eventData || got[0].Type != "paid" || got[0].MessageId != "7" {
		t.Errorf("binary: %+v", got[0])
	}
	if string(got[1].Body) != strings.Replace(strings.Replace(eventJSON, `"n":5,"raw":"/wA=",`, "", 1), "}}", `},"n":5,"raw":"/wA="}`, 1) ||
		got[1].Type != "paid" || !strings.HasPrefix(got[1].ContentType, event.ApplicationCloudEventsJSON) {
		t.Errorf("structured: %s as %s", got[1].Body, got[1].ContentType)
	}
}
