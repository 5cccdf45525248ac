package envelope_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
)

// named returns a handler that returns its name as an error.
func named(name string) envelope.Handler {
	return func(context.Context, *envelope.Envelope) error { return errors.New(name) }
}

func routed(typ, key string, headers map[string]any) *envelope.Envelope {
	return &envelope.Envelope{RoutingKey: key, Message: envelope.Message{Type: typ, Headers: headers}}
}

func TestMuxPrecedence(t *testing.T) {
	var mux envelope.Mux
	mux.HandleFallback(named("fallback"))
	mux.HandleRoutingKey("a.*", named("first pattern"))
	mux.HandleRoutingKey("#.b", named("second pattern"))
	mux.HandleRoutingKey("a.exact", named("key"))
	mux.HandleHeader("z", "1", named("first header"))
	mux.HandleHeader("y", "1", named("second header"))
	mux.HandleType("t", named("type"))
	both := map[string]any{"y": "1", "z": "1"}
	for want, e := range map[string]*envelope.Envelope{
		"type":           routed("t", "a.exact", both),
		"first header":   routed("T", "a.exact", both),
		"second header":  routed("", "a.exact", map[string]any{"y": "1", "z": "2"}),
		"key":            routed("other", "a.exact", nil),
		"first pattern":  routed("", "a.b", nil),
		"second pattern": routed("", "a.a.b", nil),
		"fallback":       routed("other", "c", nil),
	} {
		if got := mux.Serve(t.Context(), e); fmt.Sprint(got) != want || e.Verdict().Outcome != envelope.Undecided {
			t.Errorf("got %v and %v, want %s", got, e.Verdict(), want)
		}
	}
}

func TestMuxComparesHeadersAsText(t *testing.T) {
	var mux envelope.Mux
	mux.HandleFallback(named("none"))
	for want, values := range map[string][]any{
		"2":                {"2", []byte("2"), int8(2), uint8(2), int16(2), int32(2), int64(2), 2, 2.0, float32(2), amqp.Decimal{Scale: 1, Value: 20}},
		"1.1":              {"1.1", 1.1, float32(1.1), amqp.Decimal{Scale: 1, Value: 11}},
		"9007199254740993": {int64(9007199254740993)},
		"true":             {true, "true"},
		"":                 {"", []byte{}},
		"none":             {nil, "02", " 2", "True", 2.5, []any{"2"}, map[string]any{}, int64(9007199254740992)},
	} {
		mux.HandleHeader("v", want, named(want))
		defer func() {
			for _, v := range values {
				if got := mux.Serve(context.Background(), routed("", "", map[string]any{"v": v})); got.Error() != want {
					t.Errorf("%T %v went to %q, want %q", v, v, got, want)
				}
			}
		}()
	}
}

func TestMuxTopicPatterns(t *testing.T) {
	for pattern, keys := range map[string]map[string]bool{
		"#":       {"": true, "a": true, "a.b": true},
		"*":       {"": false, "a": true, "a.b": false, "#": true},
		"a.*":     {"a": false, "a.": true, "a.b": true, "a.b.c": false},
		"a.#":     {"a": true, "a.b.c": true, "ab": false},
		"#.a.b":   {"a.a.b": true, "a.b.a.b": true, "a.b.a": false},
		"a.#.*.z": {"a.z": false, "a.z.z": true, "a.b.c.z": true},
		"a*":      {"a*": true, "ab": false},
		"":        {"": true, "a": false},

		strings.Repeat("#.a.", 30) + "b": {strings.Repeat("a.", 127): false},
	} {
		var mux envelope.Mux
		mux.HandleRoutingKey(pattern, named("matched"))
		for key, want := range keys {
			if got := mux.Serve(t.Context(), routed("", key, nil)) != nil; got != want {
				t.Errorf("%q matches %q: %v", pattern, key, got)
			}
		}
	}
}

func TestMuxNamesWhatItCouldNotRoute(t *testing.T) {
	var empty, byType, byAll envelope.Mux
	byType.HandleType("t", named("t"))
	byAll.HandleType("t", named("t"))
	byAll.HandleHeader("v", "1", named("1"))
	byAll.HandleHeader("v", "2", named("2"))
	byAll.HandleRoutingKey("a.*", named("a"))
	for _, c := range []struct {
		mux  *envelope.Mux
		e    *envelope.Envelope
		want string
	}{
		{&empty, routed("", "k", nil), `: routing key "k";`},
		{&byType, routed("new\n\xff", "k", nil), `: unknown type "new\n\xff";`},
		{&byType, routed("", "k", nil), `: no type;`},
		{&byAll, routed("u", "k", map[string]any{"v": 3}), `: unknown type "u", header "v" is "3", routing key "k";`},
		{&byAll, routed("", "", nil), `no header "v"`},
		{&byAll, routed("", "", map[string]any{"v": []any{1}}), `header "v" is a []interface {}`},
		{&byAll, routed("", "", map[string]any{"v": strings.Repeat("x", 100_000)}), `xx"...`},
	} {
		err := c.mux.Serve(t.Context(), c.e)
		v := c.e.Verdict()
		if text := fmt.Sprint(v.Cause); err != nil || v.Outcome != envelope.DeadLettered || !errors.Is(v.Cause, envelope.ErrNoRoute) || !strings.Contains(text, c.want) || len(text) > 300 {
			t.Errorf("got %v and %.400v, want %s", err, text, c.want)
		}
	}
}

func TestMuxRefusesBadRoutes(t *testing.T) {
	h := named("h")
	var mux envelope.Mux
	mux.HandleType("t", h)
	mux.HandleHeader("v", "1", h)
	mux.HandleRoutingKey("a.*", h)
	mux.HandleRoutingKey("a.#", h) // wider than a.*
	mux.HandleRoutingKey("a.b", h)
	mux.HandleFallback(h)
	for want, register := range map[string]func(){
		`HandleType("t"): this route already`:        func() { mux.HandleType("t", h) },
		`HandleType("u"): the handler is nil`:        func() { mux.HandleType("u", nil) },
		`HandleType(""): the type is empty`:          func() { mux.HandleType("", h) },
		`HandleHeader("v", "1"): this route already`: func() { mux.HandleHeader("v", "1", h) },
		`name is empty`: func() { mux.HandleHeader("", "1", h) },
		`HandleRoutingKey("a.b"): this route already`: func() { mux.HandleRoutingKey("a.b", h) },
		`HandleRoutingKey("a.*"): this route already`: func() { mux.HandleRoutingKey("a.*", h) },
		`"a.#" already takes all`:                     func() { mux.HandleRoutingKey("a.*.eu.#", h) },
		`HandleFallback: this route already`:          func() { mux.HandleFallback(h) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %s, want %s", got, want)
				}
			}()
			register()
		}()
	}
}

func TestMuxRegistersWhileItServes(t *testing.T) {
	var mux envelope.Mux
	mux.HandleFallback(func(ctx context.Context, e *envelope.Envelope) error {
		mux.HandleType(e.Type, named(e.Type))
		return mux.Serve(ctx, e)
	})
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			if got := mux.Serve(t.Context(), routed(fmt.Sprint(i), "", nil)); got.Error() != fmt.Sprint(i) {
				t.Errorf("%d went to %v", i, got)
			}
		})
	}
	wg.Wait()
}

func TestMuxDoesNotAllocate(t *testing.T) {
	var mux envelope.Mux
	mux.HandleType("t", named("t"))
	mux.HandleHeader("v", "1", named("1"))
	mux.HandleHeader("w", "1", named("1"))
	mux.HandleRoutingKey("order.#.eu", func(context.Context, *envelope.Envelope) error { return nil })
	e := routed("u", "order.created.eu", map[string]any{"v": "2"})
	if n := testing.AllocsPerRun(100, func() { _ = mux.Serve(context.Background(), e) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func ExampleMux() {
	type welcome struct{ To string }
	var mail envelope.Mux
	mail.HandleType("welcome", envelope.JSON(func(_ context.Context, e *envelope.Envelope, w welcome) error {
		fmt.Println("welcoming", w.To)
		return e.Ack()
	}))

	for _, typ := range []string{"welcome", "invoice"} {
		e := &envelope.Envelope{Message: envelope.Message{Type: typ, Body: []byte(`{"To": "Ada"}`)}}
		_ = mail.Serve(context.Background(), e)
		fmt.Println(e.Verdict().Outcome, e.Verdict().Cause)
	}
	// Output:
	// welcoming Ada
	// acked <nil>
	// dead-lettered envelope: no handler for this message: unknown type "invoice"; add a route or a fallback to the Mux
}

func ExampleMux_HandleRoutingKey() {
	say := func(name string) envelope.Handler {
		return func(_ context.Context, e *envelope.Envelope) error {
			fmt.Println(e.RoutingKey, "->", name)
			return e.Ack()
		}
	}
	var mux envelope.Mux
	mux.HandleRoutingKey("order.*.eu", say("Europe"))
	mux.HandleRoutingKey("order.#", say("other orders"))
	mux.HandleFallback(say("fallback"))

	for _, key := range []string{"order.paid.eu", "order.paid", "user.created"} {
		_ = mux.Serve(context.Background(), &envelope.Envelope{RoutingKey: key})
	}
	// Output:
	// order.paid.eu -> Europe
	// order.paid -> other orders
	// user.created -> fallback
}

func ExampleMux_HandleHeader() {
	var mux envelope.Mux
	mux.HandleHeader("version", "2", func(_ context.Context, e *envelope.Envelope) error {
		fmt.Printf("version 2, sent as %T\n", e.Headers["version"])
		return e.Ack()
	})

	for _, version := range []any{"2", int8(2)} {
		_ = mux.Serve(context.Background(), &envelope.Envelope{Message: envelope.Message{Headers: map[string]any{"version": version}}})
	}
	// Output:
	// version 2, sent as string
	// version 2, sent as int8
}
