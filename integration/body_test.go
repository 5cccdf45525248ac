package integration_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
)

func gzipped(text string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.Bytes()
}

// onQueueAndStream runs f with a way to start a handler on b.queue, and the name that its dead letters are under.
func onQueueAndStream(t *testing.T, f func(t *testing.T, b *bed, start func(envelope.Handler), owner string)) {
	t.Parallel()
	t.Run("queue", func(t *testing.T) {
		b := newBed(t, "quorum")
		f(t, b, func(h envelope.Handler) { b.run(h) }, b.queue)
	})
	t.Run("stream", func(t *testing.T) {
		c := newCreekOn(newBed(t, "stream"), stream.Options{})
		c.cfg.Group = "g"
		f(t, c.bed, func(h envelope.Handler) {
			r := c.reader()
			go func() { _ = r.Run(c.ctx, h) }()
		}, c.queue+"@g")
	})
}

func TestJSONBodiesAsOthersSendThem(t *testing.T) {
	const latin1 = "{\"Name\":\"caf\xe9\"}"
	read := map[string]amqp.Publishing{
		"charset":     {ContentType: "application/json; charset=iso-8859-1", Body: []byte(latin1)},
		"gzip":        {ContentEncoding: "gzip", Body: gzipped(`{"Name":"café"}`)},
		"Spring":      {ContentEncoding: "gzip:ISO-8859-1", Body: gzipped(latin1)},
		"Celery":      {ContentType: "application/json", ContentEncoding: "utf-8", Body: []byte(`{"Name":"caf\u00e9"}`)},
		"binary":      {ContentEncoding: "binary", Body: []byte(`{"Name":"café"}`)},
		"big integer": {Body: []byte(`{"Name":"café","id":9007199254740993}`)},
	}
	parked := map[string]amqp.Publishing{ // by what the cause says
		"not UTF-8": {Body: []byte(latin1)},
		`"br"`:      {ContentEncoding: "br", Body: []byte{0x0b, 0x80}},
		`"klingon"`: {ContentType: "application/json; charset=klingon", Body: []byte(latin1)},
		`\ud83d`:    {Body: []byte(`{"Name":"\ud83d"}`)},
	}
	onQueueAndStream(t, func(t *testing.T, b *bed, start func(envelope.Handler), owner string) {
		var handled journal[[2]string]
		start(envelope.JSON(func(_ context.Context, e *envelope.Envelope, body map[string]any) error {
			again, _ := json.Marshal(body)
			handled.add([2]string{e.ID, string(again)})
			return e.Ack()
		}))
		for _, messages := range []map[string]amqp.Publishing{read, parked} {
			for id, m := range messages {
				m.MessageId = id
				mq.Publish(t, "", b.queue, m)
			}
		}
		for _, got := range handled.wait(t, len(read)) {
			want := `{"Name":"café"}`
			if got[0] == "big integer" {
				want = string(read[got[0]].Body)
			}
			if _, ok := read[got[0]]; !ok || got[1] != want {
				t.Errorf("%s reached the handler as %s", got[0], got[1])
			}
		}
		if t.Failed() {
			return
		}
		b.holds(owner+".dlq", len(parked))
		dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: owner})
		b.must(err)
		for l, err := range dead.Browse(b.ctx, dlx.Filter{}) {
			if b.must(err); !strings.Contains(l.Error, l.ID) || !bytes.Equal(l.Body, parked[l.ID].Body) {
				t.Errorf("%s was parked as %q with %q", l.ID, l.Body, l.Error)
			}
		}
	})
}
