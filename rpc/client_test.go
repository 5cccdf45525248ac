package rpc_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/rpc"
)

func (f *fixture) replyQueues() (names []string) {
	for name := range f.broker.Counts() {
		if strings.HasPrefix(name, "ackq.reply.") {
			names = append(names, name)
		}
	}
	return names
}

func TestConcurrentCallsShareOneQueue(t *testing.T) {
	withFixture(t, func(f *fixture) {
		const n = 200
		f.serve(consumer.Config{Workers: 16}, func(ctx context.Context, e *envelope.Envelope) error {
			i, _ := strconv.Atoi(string(e.Body))
			return after(time.Duration(i%7)*time.Millisecond, echo)(ctx, e)
		})
		var calls sync.WaitGroup
		for i := range n {
			calls.Go(func() {
				if got, err := f.call(time.Minute, strconv.Itoa(i)); got != strconv.Itoa(i) || err != nil {
					f.t.Errorf("call %d returned %q, %v", i, got, err)
				}
			})
		}
		calls.Wait()
		f.wantEnd(n, 0, rpc.ServerStats{Replied: n})
		if queues, stats := f.replyQueues(), f.client.Stats(); len(queues) != 1 || stats != (rpc.ClientStats{}) {
			f.t.Errorf("the reply queues are %v, and the client has %+v", queues, stats)
		}
	})
}

func TestALateReplyIsDroppedAndCounted(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, after(2*time.Second, echo))
		_, err := f.call(time.Second, "late")
		f.wantError(err, context.DeadlineExceeded, `no reply to the request for "q"`)
		f.wantEcho()
		f.wantEnd(2, 0, rpc.ServerStats{Replied: 2})
		if stats := f.client.Stats(); stats != (rpc.ClientStats{Late: 1}) {
			f.t.Errorf("the client has %+v", stats)
		}
	})
}

func TestTheFirstMatchingReplyWins(t *testing.T) {
	withFixture(t, func(f *fixture) {
		ch := f.plain(nil)
		requests, err := ch.Consume("q", "", true, false, false, false, nil)
		f.must(err)
		go func() {
			d := <-requests
			for _, reply := range [][2]string{{"", "no ID"}, {"other", "other ID"}, {d.CorrelationId, "hello"}, {d.CorrelationId, "second"}} {
				_ = ch.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: reply[0], Body: []byte(reply[1])})
			}
		}()
		f.wantEcho()
		if synctest.Wait(); f.client.Stats().Late != 3 {
			f.t.Errorf("the client has %+v", f.client.Stats())
		}
	})
}

func TestACallThatCannotBeSentFailsAtOnce(t *testing.T) {
	withFixture(t, func(f *fixture) {
		began := time.Now()
		_, err := f.client.Call(f.ctx, "missing", envelope.Message{})
		f.wantError(err, publisher.ErrUnroutable, "missing")
		for _, m := range []envelope.Message{{ReplyTo: "x"}, {CorrelationID: "x"}, {TTL: 1}, {Headers: map[string]any{"a": f}}} {
			_, err = f.client.Call(f.ctx, "q", m)
			f.wantError(err, publisher.ErrInvalid, "")
		}
		_, err = f.call(-time.Second, "")
		f.wantError(err, context.DeadlineExceeded, "not sent")
		if time.Since(began) > 0 || len(f.messages("q")) > 0 {
			f.t.Errorf("it took %v, and sent %d", time.Since(began), len(f.messages("q")))
		}
	})
}

func TestACallAlwaysHasADeadline(t *testing.T) {
	withFixture(t, func(f *fixture) {
		began, headers := time.Now(), map[string]any{"own": 1}
		_, err := f.client.Call(f.ctx, "q", envelope.Message{Headers: headers})
		if f.wantError(err, context.DeadlineExceeded, ""); time.Since(began) != 30*time.Second || len(headers) != 1 {
			f.t.Errorf("it took %v, and left the headers %v", time.Since(began), headers)
		}
		f.serve(consumer.Config{}, echo)
		_, err = f.call(100*365*24*time.Hour, "beyond the longest TTL")
		f.must(err)
		f.wantEnd(1, 1, rpc.ServerStats{Replied: 1}) // the broker has dead-lettered the first
	})
}

func TestALostReplyQueueInterruptsCalls(t *testing.T) {
	for name, lose := range map[string]func(*fixture){
		"reconnect": func(f *fixture) { f.broker.DropConnections() },
		"deleted": func(f *fixture) {
			f.must(f.clientConn.WithChannel(f.ctx, func(ch *amqp.Channel) error {
				_, err := ch.QueueDelete(f.replyQueues()[0], false, false, false)
				return err
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				result := f.start(time.Hour)
				lose(f)
				f.wantError(<-result, rpc.ErrInterrupted, "")
				f.serve(consumer.Config{}, echo)
				f.wantEcho()
				f.wantEnd(2, 0, rpc.ServerStats{Replied: 1, Gone: 1})
			})
		})
	}
}

func TestACallWaitsForTheConnection(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, echo)
		f.broker.RefuseConnections(true)
		f.broker.DropConnections()
		synctest.Wait()
		_, err := f.call(time.Second, "")
		f.wantError(err, context.DeadlineExceeded, "refused")
		result := f.start(time.Minute)
		f.broker.RefuseConnections(false)
		f.must(<-result)
	})
}

func TestCloseWaitsForCalls(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, after(time.Second, echo))
		result := f.start(time.Minute)
		f.must(f.client.Close(f.ctx))
		f.must(<-result)
		f.must(f.client.Close(f.ctx))
		if f.wantError(<-f.start(time.Minute), rpc.ErrClosed, ""); len(f.replyQueues()) > 0 {
			f.t.Error("the reply queue is still there")
		}
	})
	withFixture(t, func(f *fixture) {
		result := f.start(time.Minute)
		brief, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		f.wantError(f.client.Close(brief), context.DeadlineExceeded, "no reply")
		f.wantError(<-result, rpc.ErrClosed, "")
	})
}

func TestAClosedConnEndsCalls(t *testing.T) {
	withFixture(t, func(f *fixture) {
		result := f.start(time.Minute)
		f.must(f.clientConn.Close())
		for _, err := range []error{<-result, <-f.start(time.Minute)} {
			f.wantError(err, rpc.ErrClosed, "")
			f.wantError(err, broker.ErrClosed, "")
		}
		f.must(f.client.Close(f.ctx))
	})
}

func TestBadArguments(t *testing.T) {
	withFixture(t, func(f *fixture) {
		_, err := rpc.NewClient(f.ctx, nil, rpc.ClientConfig{})
		f.wantError(err, nil, "broker.Dial")
		_, err = rpc.NewClient(f.ctx, f.clientConn, rpc.ClientConfig{Timeout: -1})
		f.wantError(err, nil, "ClientConfig.Timeout")
		_, err = rpc.NewServer(f.ctx, nil, rpc.ServerConfig{})
		f.wantError(err, nil, "broker.Dial")
		_, err = rpc.NewServer(f.ctx, f.serverConn, rpc.ServerConfig{ClockSkew: -1})
		f.wantError(err, nil, "ServerConfig.ClockSkew")
		f.wantError(echo(f.ctx, new(envelope.Envelope)), nil, "Server.Wrap")
	})
}

func TestJSON(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.serve(consumer.Config{}, rpc.JSON(func(_ context.Context, e *envelope.Envelope, n int) (int, error) {
			if e.Attempt == 1 {
				return 0, e.Retry(errBoom)
			}
			return 2 * n, nil
		}))
		if got, err := rpc.CallJSON[int](f.ctx, f.client, "q", 21); got != 42 || err != nil {
			f.t.Errorf("got %d, %v", got, err)
		}
		_, err := rpc.CallJSON[string](f.ctx, f.client, "q", 21)
		f.wantError(err, nil, `read the reply from "q"`)
		_, err = rpc.CallJSON[int](f.ctx, f.client, "q", func() {})
		f.wantError(err, publisher.ErrInvalid, "")
	})
}
