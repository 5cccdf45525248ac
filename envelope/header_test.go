package envelope_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
)

func TestHeaderAccessors(t *testing.T) {
	show := func(v any, err error) string {
		if err != nil {
			if !strings.Contains(err.Error(), `"h"`) || errors.Is(err, envelope.ErrNoHeader) {
				t.Errorf("the error is %v", err)
			}
			return "-"
		}
		return fmt.Sprint(v)
	}
	for want, values := range map[string][]any{ // as an int, a float, a string and a bool
		"7 7 - -": {
			int8(7), int16(7), int32(7), int64(7), 7, uint8(7), uint16(7), uint32(7), uint64(7), uint(7), time.Duration(7),
			float32(7), 7.0, amqp.Decimal{Scale: 1, Value: 70},
		},
		"-7 -7 -7 -":                            {"-7", []byte("-7")},
		"- 1.5 - -":                             {1.5, float32(1.5), amqp.Decimal{Scale: 2, Value: 150}},
		"- 1.5 1.5 -":                           {"1.5"},
		"9007199254740993 - - -":                {int64(1<<53 + 1), uint64(1<<53 + 1)},
		"9007199254740993 - 9007199254740993 -": {"9007199254740993"},
		"9223372036854775807 - - -":             {int64(math.MaxInt64)},
		"- - 9223372036854775809 -":             {"9223372036854775809"},
		"- 9.007199254740992e+15 - -":           {float64(1 << 53)},
		"- 1.6777216e+07 - -":                   {float32(1 << 24)},
		"- - - true":                            {true},
		"- - true true":                         {"true"},
		"- - NaN -":                             {"NaN"},
		"- - - -":                               {uint64(math.MaxUint64), []any{1}, time.Now()},
	} {
		for _, v := range values {
			m := envelope.Message{Headers: map[string]any{"h": v}}
			if got := show(m.HeaderInt("h")) + " " + show(m.HeaderFloat("h")) + " " + show(m.HeaderString("h")) + " " + show(m.HeaderBool("h")); got != want {
				t.Errorf("%T %v gave %s, want %s", v, v, got, want)
			}
		}
	}
}

func ExampleMessage_HeaderInt() {
	// Node's amqplib picks the narrowest type that holds a number.
	m := envelope.Message{Headers: map[string]any{"tenant": int8(7), "weight": 1.5}}
	fmt.Println(m.HeaderInt("tenant"))
	fmt.Println(m.HeaderInt("weight"))
	_, err := m.HeaderInt("region")
	fmt.Println(errors.Is(err, envelope.ErrNoHeader))
	// Output:
	// 7 <nil>
	// 0 envelope: header "weight" is not a whole number that fits an int64; it was sent as float64
	// true
}
