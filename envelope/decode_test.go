package envelope_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ackq/ackq/envelope"
)

func withBody(body string) *envelope.Envelope {
	return &envelope.Envelope{Message: envelope.Message{Body: []byte(body)}}
}

func TestJSONBodies(t *testing.T) {
	for body, want := range map[string]string{
		`"é"`:                                  "é",
		"\uFEFF\"é\"\r\n":                      "é",
		"\xFF\xFE\"\x00\xE9\x00\"\x00":         "é",
		"\xFE\xFF\x00\"\xD8\x3D\xDE\x00\x00\"": "😀",
		"\xFF\xFE\"":                           "odd number",
		"":                                     "unexpected end",
		"5":                                    "cannot unmarshal number",
		`"a" "b"`:                              "after top-level value",
	} {
		e, got := withBody(body), ""
		err := envelope.JSON(func(_ context.Context, e *envelope.Envelope, s string) error { got = s; return e.Ack() })(context.Background(), e)
		v := e.Verdict()
		if v.Outcome == envelope.DeadLettered && strings.Contains(v.Cause.Error(), want) {
			got = want
		}
		if got != want || err != nil || string(e.Body) != body {
			t.Errorf("%q gave %q, %+v, %v; want %q", body, got, v, err, want)
		}
	}
}

func TestDecodeBatchLeavesOutWhatDoesNotDecode(t *testing.T) {
	failure := errors.New("failure")
	var got []int
	h := envelope.DecodeBatch(envelope.UnmarshalJSON, func(_ context.Context, batch []*envelope.Envelope, bodies []int) error {
		if got = bodies; len(batch) != 2 || string(batch[1].Body) != "3" {
			t.Errorf("the batch has %d", len(batch))
		}
		return failure
	})
	batch := []*envelope.Envelope{withBody("1"), withBody("two"), withBody("3")}
	if err := h(context.Background(), batch); !errors.Is(err, failure) || !slices.Equal(got, []int{1, 3}) || batch[1].Verdict().Outcome != envelope.DeadLettered {
		t.Errorf("got %v and %v", got, err)
	}
	if err := h(context.Background(), []*envelope.Envelope{withBody("")}); err != nil {
		t.Errorf("with nothing left, it returned %v", err)
	}
}

func ExampleJSON() {
	type order struct{ Cents int }
	handle := envelope.JSON(func(_ context.Context, e *envelope.Envelope, o order) error {
		fmt.Println("charging", o.Cents)
		return e.Ack()
	})

	for _, body := range []string{`{"Cents": 250}`, `{"Cents": `} {
		e := &envelope.Envelope{Message: envelope.Message{Body: []byte(body)}}
		_ = handle(context.Background(), e)
		fmt.Println(e.Verdict().Outcome, e.Verdict().Cause)
	}
	// Output:
	// charging 250
	// acked <nil>
	// dead-lettered decode the body: unexpected end of JSON input
}

func ExampleChain() {
	logged := func(name string) envelope.Middleware {
		return func(next envelope.Handler) envelope.Handler {
			return func(ctx context.Context, e *envelope.Envelope) error {
				err := next(ctx, e)
				fmt.Println(name, "saw", e.Verdict().Outcome)
				return err
			}
		}
	}
	handle := envelope.Chain(func(_ context.Context, e *envelope.Envelope) error { return e.Ack() }, logged("outer"), logged("inner"))

	_ = handle(context.Background(), &envelope.Envelope{})
	// Output:
	// inner saw acked
	// outer saw acked
}
